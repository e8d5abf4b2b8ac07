"""Signs of causes in starting a server, loading a model and answering."""

from .exits import signal, windows_status
from .rule import Role, rules

_ROUND_DURATION = r"(?:(?:[1-5]|10|15|20|30)m0s|(?:1|4|9|14|29)m59s|1h0m0s|[36]0\.0\d*s|[25]9\.9\d*s)"

_TELL_TALES = {
    "port-in-use": r"""
        listen tcp \S{0,60}?:(?P<port>\d+): bind: (?:address already in use|Only one usage)
        (?<!bind:\s)address already in use
        (?<!bind:\s)Only one usage of each socket address
        couldn't bind (?:HTTP server socket|to server socket)(?:.{0,60}port[:=] (?P<port>\d+))?
        port is already allocated
        EADDRINUSE
        Cannot find empty port in range
    """,
    "port-in-use/forbidden": r"""
        listen tcp \S{0,60}?:(?P<port>\d+): bind: (?:An attempt was made|permission denied|cannot assign|The requested)
        ^bind: (?:An attempt was made|cannot assign)
        listen tcp: (?:lookup|address)
        listen EACCES
    """,
    "system-ram-insufficient": r"""
        requires more system memory \((?P<needed>[^)]{1,20})\) than is available \((?P<limit>[^)]{1,20})\)
        oom-kill
        OOMKilled(?!\W{1,4}false)
        Out of memory: Killed process
        killed by the OOM killer
        model request too large for system
        model is too large for system memory
        requested model is too large for this system
        mmap failed: (?:Cannot allocate memory|Out of memory)
        paging file is too small
        Model loading (?:was stopped|aborted) due to insufficient system resources
        Unable to allocate [\d.]+ [GMT]iB for an array
        Killed signal terminated program
        Not enough resources to load the model
        crashed after using all available RAM
        notebook tried to allocate more memory than is available
        \d oom_kill events?
        Exceeded (?:job|step) memory limit
        TERM_MEMLIMIT
        node was low on resource: memory
        systemd-oomd killed
        \bearlyoom\b[^\n]{0,40}sending SIG
    """,
    "kv-quant-needs-flash-attn": r"""
        cache quantization requires flash\W?_?attn
        quantized V cache (?:was requested, but this )?requires Flash
        quantkv requires --flashattention
    """,
    "load-timeout": r"""
        timed out waiting for llama.?(?:runner|server) to start(?!.{0,40}(?:context cancel|process has terminated))
    """,
    "client-cancelled-load": r"""
        timed out waiting for llama.?(?:runner|server) to start.{0,40}context cancel
        client connection closed before \S+ finished loading
        msg="Load failed"[^\n]{0,400}error="context canceled
        error loading llama server" error="context canceled
    """,
    "gpu-device-lost": r"""
        ErrorDeviceLost
        DeviceLostError
        (?:VK|UR_RESULT|ZE_RESULT)_ERROR_DEVICE_LOST
        (?:vulkan|webgpu): device (?:lost|fault)
        cancelled because the context is lost
        the launch timed out and was terminated
        GPU has fallen off the bus
        GPU is lost
        reason :GPU Hang
        amdgpu: GPU reset begin
        ring \S{1,20} timeout, signaled
        kIOGPUCommandBufferCallbackErrorHang
        kIOGPUCommandBufferCallbackErrorTimeout
        kIOGPUCommandBufferCallbackErrorInnocentVictim
        kIOGPUCommandBufferCallbackErrorImpactingInteractivity
        uncorrectable ECC error
    """,
    "context-overflow": r"""
        Requested tokens \((?P<needed>\d+)\) exceed context window of (?P<limit>\d+)
        (?:\((?P<needed>\d+) tokens\) )?exceeds the (?:available )?context (?:size|length)(?: \((?P<limit>\d+))?
        prompt is too long \((?P<needed>\d+) tokens, max (?P<limit>\d+)
        (?:\((?P<needed>\d+) tokens\) is )?larger than the max context size(?: \((?P<limit>\d+))?
        exceeds maximum context length
        Trying to keep the first (?P<needed>\d+) tokens(?:.{0,120}?only (?P<limit>\d+))?
        tokens to keep from the initial prompt is greater than the context length
        Cannot truncate prompt with n_keep \((?P<needed>\d+)\) >= n_ctx \((?P<limit>\d+)
        maximum context length is (?P<limit>\d+) tokens
        Context size has been exceeded
        Reached context length of (?P<limit>\d+)
        exceed_context_size_error
        entire prompt removed by truncation
        keep exceeds context
        does not support K-shift
        Number of tokens \((?P<needed>\d+)\) exceeded maximum context length \((?P<limit>\d+)
        "n_prompt_tokens": (?P<needed>\d+), "n_ctx": (?P<limit>\d+)
        The input is too long for the available context length
    """,
    "context-overflow/batch": r"""
        (?:\((?P<needed>\d+) tokens\) (?:is|are) )?too large to process\W{1,3}increase the physical batch size
        Requested tokens \((?P<needed>\d+)\) exceed batch size of (?P<limit>\d+)
        n_tokens = (?P<needed>\d+) > n_ubatch = (?P<limit>\d+)
        requires n_ubatch >= n_tokens
        n_tokens_all <= cparams\.n_batch
        n_tokens <= n_batch
        must fit in (?:one|a single) (?:physical )?\bbatch\b
    """,
    "chat-template-failed": r"""
        Error rendering prompt with jinja template
        Jinja Exception:
        jinja2\.exceptions\.\w+:
        While executing \w+ at line \d+, column
        please consider disabling jinja
        Unable to generate parser for this template
        the supplied chat template is not supported
        this custom template is not supported
        Failed to apply (?:the )?chat template
        chat (?:template )?prompt error" error="template
        template: :\d+(?::\d+)?: (?:executing|function|unexpected|undefined)
        Conversation roles must alternate
        Failed to parse Jinja template
    """,
    "chat-template-failed/jinja": r"param requires --jinja flag",
    "queue-full": r"maximum pending requests exceeded",
    "remote-refused/origin": r"Unexpected endpoint or method\. \(OPTIONS",
    "remote-refused/path": r"""
        Unexpected endpoint or method\. \((?:POST|GET /(?:models|chat))
        request: POST \S{1,80} \S{1,50} 404\b
    """,
}

_WARNINGS = {
    "kv-quant-needs-flash-attn": r"""
        quantized kv cache requested but flash attention disabled
        OLLAMA_FLASH_ATTENTION must be enabled to use a quantized
    """,
    "context-overflow": r"""
        truncating input prompt(?:" limit=(?P<limit>\d+) prompt=(?P<needed>\d+))?
        truncating input messages
        input truncated(?:, | \| [^\n]{0,80}?)n_ctx = (?P<limit>\d+)(?:.{0,80}?n_prompt_tokens = (?P<needed>\d+))?
        input truncated \|
        max_context_length=(?P<needed>\d+) exceeds allocated context size of (?P<limit>\d+)
        stop processing: [^\n]{0,40}truncated = 1
        stopped due to running out of context capacity
        context full and context shift is disabled
    """,
    "missing-pretokenizer": r"missing (?:or unrecognized )?pre-tokenizer type",
    "chat-template-fallback": r"""
        failed to parse chat template
        chat template parsing error
        Using fallback chat format(?!: None)
        chat template (?:that )?comes with this model is not yet supported
        model is missing a chat template
    """,
    "double-bos": r"""
        prompt also starts with a BOS token
        duplicate leading
    """,
    "parallel-unsupported": r"(?:does not|doesn't) (?:currently )?support parallel requests",
    "gpu-layers-not-requested/library": r"OLLAMA_LLM_LIBRARY:cpu",
    "gpu-layers-not-requested/backend": r"GPU layers is set, but a GPU backend was not selected",
    "tool-call-malformed": r"""
        no reverse mapping found for function name
        tool call parsing failed
    """,
    "vram-oom-context/tight": r"current allocated size is greater than the recommended max working set",
}

_NOTES = {
    "context-beyond-training": r"possible training context overflow",
    "option-not-applied": r"""
        invalid option provided" option=\w+
        flash attention enabled but not supported by (?:gpu|model)
        kv cache type not supported by model
        unsupported OLLAMA_KV_CACHE_TYPE
    """,
}

_HINTS = {
    "port-in-use": r"Port (?P<port>\d+) already appears to be in use",
    "vram-oom-context/metal": r"""
        command buffer \d+ failed with status 5(?!.{0,40}(?:Internal Error|Caused GPU|Invalid Resource))
    """,
    "vram-oom-context": r"""
        CUBLAS_STATUS_NOT_INITIALIZED
        CUDA error: the library was not initialized
        failed to allocate (?:buffer for (?:lora adapter|control vector)|compute graph)
        ggml-hex: [^\n]{0,80}(?:exceeds max_vmem|out of IOVA|mapping failed)
    """,
    "system-ram-insufficient": r"""
        std::bad_alloc
        bad allocation
        MemoryError
        Cannot allocate memory
        runtime: out of memory
        fatal error: out of memory
        (?:CreateFileMappingA|MapViewOfFile) failed
        failed to allocate (?:a )?[\d.]+(?: |-)(?:MB|bytes?)\b
        (?:mem_buffer|ctx->mem_buffer) != NULL
        failed to (?:allocate|commit) memory for model
        memory layout cannot be allocated
        unable to allocate backend buffer
        failed to (?:create|initialize) ggml context
        error: vm_allocate failed
        failed to reserve initial output buffer
        could not reserve space for batch
        VirtualAlloc of \d+ bytes failed
        OutOfHostMemoryError
    """
    + windows_status(0xC0000017)
    + windows_status(0xC000012D),
    "system-ram-insufficient/killed": r"""
        signal: killed
        (?:^|\d\s|:\s)\bKilled\b(?:$|\s\s|\s[./]|\sllama|\spython)
        status=9/KILL
        exit(?:ed)?(?: with)?(?: exit)? (?:code|status)\W{1,3}\b137\b
        \bcode[:=]? -9\b
        SIGKILL
        zsh: killed
        Killed: 9\b
        \bExited\b \(137\)
    """,
    "truncated-file/mapped": r"\bBus error\b" + signal(7, "BUS") + windows_status(0xC0000006),
    "context-overflow": r"""
        failed to find (?:a memory slot|(?:a )?KV cache slot|free space in the KV cache|a slot for)
        could not find a kv cache slot
        llama_decode returned 1\b
        context shift is disabled
        KV cache is full
        Restored prompt does not fit in the slot context
        could not broadcast input array from shape
        llama_tokenize\w*: too many tokens
        not enough cells in kv cache$
        failed to find (?:\d+ )?available cells in kv cache
        context shift cannot be used
        Tokenization failed: input text too large
        Check your context buffer sizes
        failed to decode, ret = 1\b
    """,
    "backend-op-unsupported/cache": r"GGML_ASSERT[^\n]{0,100}ggml_blck_size\((?:\w+\.)?type_[kv]\)",
    "backend-op-unsupported": r"""
        op not supported
        unsupported op\b
        op = \S+ not implemented
        Unsupported (?:operation in graph|quantized type)
        operation with unsupported (?:\w+ )?(?:types?|variant)
        unsupported type combination
        pre-allocated tensor [^\n]{0,120} that cannot run the operation
        failed to find a compatible buffer type
        does not support split buffers
        Asserting on type \d
        CUBLAS_STATUS_NOT_SUPPORTED
        the requested functionality is not supported
        ErrorExtensionNotPresent
        ErrorFeatureNotPresent
        fattn\S{0,12}\.cuh?:\d+: fatal error
        no suitable buffer type found
        unsupported FaCodePath
        Required aspect \w+ is not supported
        is not supported on NPU
    """,
    "compute-failed": r"""
        (?:CUDA|ROCm|HIP|MUSA|CANN|SYCL) error(?: \d+ at \S+)?: \w
        cuBLAS error \d
        CUBLAS_STATUS_\w+
        Memory access fault by GPU
        HSA_STATUS_ERROR
        HW Exception by GPU
        Native API failed
        (?:PI|UR_RESULT)_ERROR_\w+
        ggml_vulkan: (?:error|Compute pipeline creation failed)
        vk::\w+::\w+: Error
        ggml_opencl: [^\n]{0,200}error
        OpenCL error creating program
        command buffer \d+ failed with status
        backend is in error state
        Failed to launch kernel
        CHECK_TRY_ERROR
        Exception caught at file
        ggml_cuda_compute_forward: \w+ failed
        ncclCommInit\w+ failed
        NCCL error
        No kernel named \w
        \bError OP [a-z_]+$
        neo/shared/source
        failed to compute (?:graph|K-shift)
        ggml_backend_sched_graph_compute_async failed
        clEnqueue\w+ failed with error
        ggml_vulkan: waitForFences error
        The program was built for \d+ devices
        ncclGetUniqueId failed
        llama_decode returned -3\b
        failed to decode, ret = -3\b
        error: Compute error
    """,
    "compute-failed/nan": r"""
        json: unsupported value: (?:NaN|[+-]Inf)
        logits sum to NaN
        Assertion [^\n]{0,40}\bisnan\b
        \[\d+\]-?\bnan\b,
        found \bnan\b (?:for|in|value)
        \bnan\b detected in
        embedding contains NaN
    """,
    "rpc-unreachable": r"""
        Remote RPC server crashed
        RPC server version mismatch
        ggml-rpc\.cpp:\d+: (?:Failed to connect|GGML_ASSERT\(status)
    """,
    "rpc-unavailable": r"failed to find RPC (?:backend|add)",
    "saved-state-unusable": r"""
        error loading (?:state|session file|sequence state file)
        failed to restore (?:kv cache|sequence state)
        wrong (?:sequence state magic|model arch:)
        token count in (?:session|sequence state) file
        mismatched (?:layer count|\w+ (?:type|(?:row|element|embedding) size))
        Unable to restore slot
        invalid slot save file
        Failed to set llama state data
        incompatible (?:\w transposition|key rotation|value rotation)
        not enough cells in kv cache to restore
        did not read all of the session file
        \bstate\b (?:magic|version|mode|flags|size|metadata|tensor metadata|stream count|layer (?:count|id)) mismatch
        n_stream mismatch
        Invalid tokens in slot save file
    """,
    "constraint-unsupported": r"""
        (?:failed to parse|error parsing|invalid|unsupported) grammar
        Failed to initialize (?:samplers|grammar)
        JSON schema conversion failed
        invalid JSON schema in format
        invalid format: [^\n]{0,200}valid JSON Schema
        Undefined rule identifier
        exceeds sane defaults
        grammar does not contain a
        grammar (?:recursion depth limit|rules are chained)
        left recursion detected
        format must be empty or
        \bjson_schema\b[^\n]{0,60}(?:must be|is required|invalid)
    """,
    "constraint-failed": r"Unexpected empty grammar stack",
    "tool-call-malformed": r"""
        error parsing tool call
        Failed to parse tool call
        returned invalid tool call arguments
        Failed to parse input at pos
        Invalid diff: now finding less tool calls
    """,
    "chat-template-failed": r"""
        at row \d+, column \d+
        Invalid chat handler:
        llama-server (?:apply-)?template error
        \bTemplateError\b
        Error: System role not supported
        Error: Only user and assistant roles
    """,
    "unsupported": r"""
        does not support (?:tools|thinking|embeddings|chat|generate|completion|insert|vision|images|audio|reranking)
        (?:image|audio) input is not supported
        received image but vision model not loaded
        missing data required for image input
        must be created with embedding=True
        logprobs is not supported for models created
        Pooling type \Wnone\W is not OAI compatible
        does not support logits computation
        loras are not yet implemented
        only supports one image
        supports only one lora adapter
        only one adapter is currently supported
        embedding models do not support
        image generation models are not currently supported
        think value \S+ is not supported
        without text generation
        Cannot run multiple aLoRAs
        Model is not (?:an? )?(?:embedding|llm)\b
        model does not support operation
    """,
    "no-model-loaded": r"""
        No models? (?:is )?loaded\W{1,3}(?:Please load|Select one)
        Error: Model is unloaded
        No tokenizer is loaded
        model (?:or kcpps )?file was selected\. Exiting
    """,
    "remote-refused/key": r"""
        Invalid API Key
        Error: 401 Unauthorized
    """,
    "invalid-argument/media": r"""
        Failed to load image or audio file
        failed to decode image
        image: unknown format
        illegal base64 data
        unsupported image format
        received zero length image
        error processing image
        invalid image (?:index|input)
        'url' field must be a base64
    """,
    "invalid-argument/kv": r"""
        cache type \w+ with block size \d+ does not divide
        does not support different K \S{1,20} and V
        Unsupported cache type
        FP8 cache is not supported for
    """,
    "invalid-argument": r"""
        error: (?:invalid|unknown) (?:argument:|parameter|value for)
        error while handling (?:argument|environment variable)
        error: unrecognized arguments
        error: argument -
        error: --model (?:or -hf )?is required
        flag provided but not defined
        Error: unknown (?:flag|command|parameter)
        invalid model (?:name|reference)
        command must be one of "from"
        no FROM line
        unexpected keyword argument
        (?:malformed|for) KV override
        Format of CPU range is invalid
        n_seq_max must be <=
        cannot both be zero
        requires flash_attn to be enabled
        kv size must be at least as large as batch size
        Attempt to split tensors that exceed
        neither \Wfrom\W or \Wfiles\W was specified
        role must be one of "system"
        path or modelfile are required
        EMBED is no longer supported
        (?:Start|End) index out of bounds!
        Unsupported attempt to override \S+ type
        Unknown value type for
        static assets path not found
        Try using a bigger --parallel
        you may need to use the -kvu flag
        must have at least one kv cache entry per parallel
        kcpp config file invalid or not found
        error: invalid (?:option|choice)
        Llama\.__init__\(\) missing \d required
        no display name and no
    """,
    "remote-unreachable": r"""
        could not connect to (?:a running )?ollama
        Failed to connect to Ollama
        ollama server not responding
        (?::|port=)\b11434\b[^\n]{0,300}(?:refused|Max retries exceeded)
        ECONNREFUSED \S{1,40}:(?:11434|1234|8080|5001)
        (?:Unable to|Cannot|Could not) connect to (?:local |the )?(?:Ollama|LM Studio)\b
        timed out waiting for server to start
        \bConnectError\b: [^\n]{0,80}(?:refused|All connection attempts failed)
        APIConnectionError: Connection error
    """,
    "queue-full": r"""
        no slots available after
        server busy, please try again
        no available cache slots
        Server is busy; please try again
    """,
    "load-timeout": r"(?:server|model|runner) (?:failed to|did not) (?:start|load|become ready) within",
    "client-timed-out": rf"""
        \| (?:500|499) \| {_ROUND_DURATION} \|[^|]{{1,80}}\| POST
        \bReadTimeout\b(?::|$)
        \bAPITimeoutError\b:
        Headers Timeout Error
    """,
    "invalid-argument/request": r"""
        json\.exception\.(?:parse_error|type_error|out_of_range)
        json: cannot unmarshal \w+ into Go (?:struct field \w*Request|value of type api)
        missing request body
        Prompt contains invalid tokens
        invalid token\[\d+\] =
        Invalid slot ID
        no input provided
        top_logprobs must be between
        raw mode does not support
        \W(?:messages|input|prompt)\W (?:field )?is required
        Error: model is required
        Cannot have 2 or more assistant messages
        Assistant response prefill is incompatible
        invalid message (?:format|content type)
        Invalid tool_choice
        Failed to parse messages
    """,
    "compute-failed/bare": r"(?:CUDA|ROCm|SYCL) error\b",
    "remote-refused/path": r"""
        404 page not found
        "code": 404, "message": "File Not Found
    """,
    "remote-refused/limit": r"429 Too Many Requests",
    "remote-unreachable/proxy": r"something went wrong, please see the ollama server logs",
}

RULES = [
    *rules(Role.TELL_TALE, _TELL_TALES),
    *rules(Role.WARNING, _WARNINGS),
    *rules(Role.NOTE, _NOTES),
    *rules(Role.HINT, _HINTS),
]
