"""What a log says was found, planned, allocated and done."""

from .rule import Role, rules

_SIZE = r"(?P<size>\d+(?:\.\d+)?) (?P<unit>[KMG]i?B)"
_DEVICE = r"[a-z][a-z0-9_]{1,30}?(?:\[[^\]]{1,100}\]|\([^)]{0,100}\))?"
_LIBRARY = r"(?P<library>CUDA|ROCm|HIP|Vulkan|Metal|MTL|SYCL|OpenCL|CANN|MUSA)"
_LINE_START = r"^(?:[\w.-]{1,60} \| )?"  # perhaps after a container's name
_ROOM = (
    r'(?:.{0,80}?memory\.available="?\[?(?P<available>\d[^"\]]{0,200}))?'
    r'(?:.{0,80}?required\.full="(?P<required>[^"]{1,20}))?(?:.{0,120}?required\.kv="(?P<kv>[^"]{1,20}))?'
)
_PLAN = r".{0,120}?layers\.requested=-?\d+ layers\.model=(?P<total>\d+) layers\.offload=(?P<layers>\d+)" + _ROOM

_DEVICES = {
    "server": r"Listening on \S{1,60} \(version",
    "gpu": rf"""
        "inference compute".{{0,120}}?library=(?!cpu)(?P<library>\w+)
        found [1-9]\d* {_LIBRARY} devices
        using device {_LIBRARY}\d* \(
        - {_LIBRARY}\d* : [^\n]{{1,120}}MiB free
        ggml_metal_\w+: (?:found device|GPU name)
        ggml_opencl: (?:selecting|selected|default) device
        ggml_vulkan: (?:0 =|Using) \w
        will fit in available VRAM
        gpu has too little memory to allocate any layers
        CUDA Compute Capability detected
        msg="gpu memory" id=
    """,
    "no-gpu": r"""
        no compatible GPUs were discovered
        no GPU detected
        "inference compute".{0,60}?library=cpu
        No NVIDIA(?:/AMD)? GPU detected
    """,
    "devices-overridden": r"""
        user overrode visible devices
        skipping available library at user
    """,
    "devices-configured": r"""
        (?:CUDA|HIP|ROCR)_VISIBLE_DEVICES:[\w-]+
        OLLAMA_LLM_LIBRARY:(?!cpu)\w+
    """,
    "cpu-runners": r'Dynamic LLM libraries"? (?:runners=)?"?\[(?: cpu\w*)+\]',
    "no-usable-gpu": r"no usable GPU found",
    "gpu-backend": rf"loaded {_LIBRARY} backend",
    "backend-failed": r"""
        ggml_backend_load_best: failed to (?:load|find)
        load_backend: failed to (?:load|find|initialize)
        compatible=\[\]
        failed to load (?:ggml )?backend
        failed to initialize backend from
        failed to find ggml_backend_init
        msg=system CPU\.0\.LLAMAFILE=1 compiler=
    """,
    "backends": rf"""
        msg="?\bsystem\b(?! memory)(?P<list>.{{0,1500}})
        system[_\s]\binfo: (?=n_threads = \d+ [(/]|AVX|CPU)(?P<list>.{{0,1500}})
        {_LINE_START}(?P<list>AVX = \d.{{0,300}}?)BLAS = 0
    """,
    "threads": r"""
        n_threads = (?P<used>\d+)(?: \(n_threads_batch = -?\d+\))? / (?P<cores>\d+)
        n_threads = (?P<used>\d+), n_threads_batch = -?\d+, total_threads = (?P<cores>\d+)
        threadpool init, n_threads = (?P<used>\d+)
        \s--threads (?P<used>\d+)
        NumThreads:(?P<used>\d+)
    """,
    "cores": r"""
        cpu\.max\W{1,4}(?P<quota>\d+)\s+(?P<period>\d+)
        \bnproc\W{1,4}(?P<cores>\d+)
    """,
}

_LOADS = {
    "plan": rf"""
        offload to (?P<library>\w+?)\W{_PLAN}
        msg=offload (?:library=(?P<library>\w+?)(?=\s|layers))?{_PLAN}
        offload to (?P<library>\w+?)\W.{{0,30}}?layers\.requested=-?\d+ layers\.real=(?P<layers>\d+){_ROOM}
    """,
    "projector": r'projector\.weights="(?P<weights>[^"]{1,20})" projector\.graph="(?P<graph>[^"]{1,20})',
    "no-layer-fits": r"insufficient VRAM to load any model layers",
    "runner": r'starting (?:llama[\s-]server|runner)" cmd="(?P<command>[^"]{0,400}?--model[^"]{0,2500})',
    "load-request": r"Operation:commit (?P<request>[^}]{0,2500})",
    "opened": r"""
        Dumping metadata keys
        load_model: loading model
    """,
    "layers-wanted": r"""
        n_gpu_layers=(?:-1|[1-9])
        (?<!,\s)n_gpu_layers = (?:-1|[1-9])
        \s-ngl (?:-1|[1-9]|all)
        \s--(?:n-)?gpu-layers (?:-1|[1-9]|all)
    """,
    "layers-named": r"""
        "model layers"=\d+ requested=(?P<layers>\d+)
        layers\.requested=(?P<layers>\d+)
        with num_gpu = (?P<layers>\d+)
        n_gpu_layers already set by user to (?P<layers>\d+)
    """,
    "layer": r"layer (?P<layer>\d+) assigned to device (?P<device>[A-Za-z]+\d*)",
    "offloaded": r"offloaded (?P<layers>\d+)/(?P<total>\d+) layers",
    "buffer": rf"""
        : (?P<device>{_DEVICE}) (?P<use>model|KV|RS|compute|output|rotation|input|DSV4 \w+ state|) buffer size = {_SIZE}
        msg="(?P<use>model weights|kv cache|compute graph)" (?:buffer|device|backend)=(?P<device>\w+?)(?=\s|size)\
            .{{0,40}}?\bsize="{_SIZE}
        (?P<use>)(?:total )?(?P<device>VRAM) used: {_SIZE}
    """,
    "cache-layer": r"layer (?P<layer>\d+): dev = ",
    "cache": rf"(?P<recurrent>recurrent)?: size = {_SIZE} \( (?P<cells>\d+) cells",
    "window": r"creating SWA KV cache",
    "context-built": r"""
        graph splits\b(?: \(measure\))?[\s:=]+\d
        compute buffer total size =
    """,
    "warming-up": r"""
        warming up the model
        Starting model warm up
    """,
    "started": rf"""
        (?:runner|llama-server) started in (?P<seconds>\d+(?:\.\d+)?) seconds
        (?:main|srv|llama_server):? model loaded
        \] model loaded \|
        "message":"model loaded"
        (?<!http\s)server is listening on http
        llama_server: listening on
        Load (?:Text )?Model OK: True
        INFO Loaded "[^"]{{1,300}}" in [\d.]+ seconds
        Available chat formats from metadata
        Using (?:gguf chat template|fallback chat format|chat bos_token)
        generate: n_ctx = \d
        main: interactive mode on
        sampler seed: \d
        new slot,? n_ctx
        initializing,? (?:slots, )?n_slots =
        INFO Loaded (?:the model )?in [\d.]+ seconds
        Model load complete
        {_LINE_START}AVX = \d \| AVX
    """,
    "served": r"""
        \beval time =
        \| 200 \|[^|]{1,30}\|[^|]{1,80}\| POST "/(?:api/(?:chat|generate|embed)|v1/)
        request: POST /\S{0,40}(?:completions?|embeddings?|rerank) \S{1,50} 200
        "POST /v1/\S{1,40} HTTP/1\.1" 200
        Output generated in [\d.]+ seconds \((?!0\.00)
        CtxLimit: \d+/\d+, Amt:
        Generated prediction:
        CtxLimit: \d+/\d+, Process:
        Finished streaming response
        First token generated
        stop processing: n_
        \| \btg128\b \| \d+\.\d+
        \| \bpp512\b \| \d+\.\d+
        \| n_decoded = \d
    """,
    "answering": r"""
        \| processing task
        prompt processing(?: progress)?, n_
        \| n_decoded = \d+, tg
        slot is processing task
        Processing Prompt (?:\[\w+\] )?\(
        msg="completion request"
    """,
    "stood-down": r"""
        all slots are idle
        cancel task, id
        slot released
        cleaning up before exit
        due to client closing the connection
        context for request finished
        Deactivated successfully
    """,
    "pulled": r"downloading \w+ in 1 \d+ B part",  # a model's smallest files come last
    "busy": r"\| 503 \| [\d.]+ (?:[µμun]s|ms) \|[^|]{0,80}\| POST",
}

_TOOK = r"eval time = (?P<ms>\d+\.\d+) ms / (?P<tokens>\d+)"
_TIMES = {
    "cache-missed": r"forcing full prompt re-processing",
    "prompt-read": rf"\bprompt\b {_TOOK}",
    "answer-written": rf"(?<!prompt\s)\b{_TOOK}",
}

_ALLOCATIONS = {
    "recovering": r"""
        retrying without pipeline parallelism
        applying backoff
        and retrying once
        retrying with projector CPU offload
        retrying with smaller batch size
        tensor API is not supported
        llama runner stopped successfully
    """,
    "allocation-failed": r"""
        (?:cuda|hip|musa|aclrt)Malloc failed
        ErrorOutOfDeviceMemory
        VK_ERROR_OUT_OF_DEVICE_MEMORY
        Device memory allocation of size \d+ failed
        Requested buffer size exceeds device (?:memory allocation|buffer size) limit
        failed to allocate (?!CPU|\w+_Host)[a-z]+\d*(?:\[[^\]]{1,100}\])? buffer of size
        error: failed to allocate buffer, size =
        failed to allocate Metal buffer
        (?:can't|cannot) (?:allocate|malloc) \d+ Bytes (?:of )?memory on device
        UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
        failed to allocate [\d.]+ MiB \(err=
        CL_MEM_OBJECT_ALLOCATION_FAILURE
        reported out-of-memory during startup(?!.{0,200}(?:cpu_buffer|CPU buffer))
        OutOfDeviceMemoryError
        is larger than buffer maximum of
        amdgpu: Failed to allocate a buffer
    """,
    "host-allocation-failed": r"""
        (?:failed|unable) to allocate (?:CPU\w*|\w+_Host) buffer
        ggml_backend_cpu_buffer_type_alloc_buffer: failed
        ggml_aligned_malloc: insufficient memory
        (?:can't|cannot) allocate \d+ Bytes of memory (?:on|for) host
        ErrorOutOfHostMemory
        PI_ERROR_OUT_OF_HOST_MEMORY
        UR_RESULT_ERROR_OUT_OF_HOST_MEMORY
    """,
    "weights-failed": r"""
        unable to allocate (?!CPU|\w+_Host)\w{1,20}(?:\[[^\]]{1,100}\])? buffer
        memory layout cannot be allocated with num_gpu
        unable to load full model on GPU
        error loading model: failed to allocate buffer
    """,
    "context-failed": r"""
        failed to allocate (?:buffer for (?:kv|rs) cache|compute (?:pp |tg )?buffers|graph)
        ggml_gallocr_reserve_n\w*: failed to allocate
        llama_kv_cache_init\(\) failed for self-attention cache
        failed to reserve graph
    """,
    "gpu-exhausted": r"""
        (?:CUDA|ROCm|HIP|MUSA) error(?: \d+ at \S+)?: out of memory
        kIOGPUCommandBufferCallbackErrorOutOfMemory
        CUBLAS_STATUS_ALLOC_FAILED
        error: the resource allocation failed
        CUDA out of memory\. Tried
        runtime OOM detected
        CUDA error 2 at\b
        hipErrorOutOfMemory
        HIP out of memory\. Tried
        Not enough memory for command submission
        PI_ERROR_OUT_OF_RESOURCES
        UR_RESULT_ERROR_OUT_OF_RESOURCES
        CL_OUT_OF_RESOURCES
        \[metal::malloc\] (?:Attempting|Resource limit)
        Command buffer execution failed: Insufficient Memory
    """,
}

RULES = rules(Role.STATEMENT, _DEVICES | _LOADS | _TIMES | _ALLOCATIONS)
