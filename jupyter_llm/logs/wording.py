"""How Ollama, llama.cpp and llama-cpp-python word each fact. A change of wording touches only this file.

A rule is tried only on records that hold one of its trigger words. Patterns ignore case, and a space in one
matches any amount of space, none included, as wrapped lines lose and gain it. Named groups become the fact's
values; a trailing digit in a group's name is dropped, so alternatives can share a name.
"""

from __future__ import annotations

from typing import NamedTuple


class Rule(NamedTuple):
    kind: str  # a finding id for a tell-tale line, or else what the line states
    triggers: str
    pattern: str


_SIZE = r"(?P<size>\d+(?:\.\d+)?) (?P<unit>[KMG]i?B)"
_DEVICE = r"[a-z][a-z0-9_]{1,30}?(?:\[[^\]]{1,100}\])?"

STATEMENTS = [
    Rule("server", "listening", r"Listening on \S{1,60} \(version"),
    Rule(
        "gpu",
        "inference",
        r'"inference compute".{0,120}?library=(?!cpu)(?P<library>\w+)(?:.{0,120}?(?:name'
        r'|description)="(?P<name>[^"]{1,80})")?',
    ),
    Rule("gpu", "found", r"found [1-9]\d* (?P<library>CUDA|ROCm|Vulkan|SYCL) devices"),
    Rule(
        "gpu",
        "using metal",
        r"using device (?P<library>CUDA|ROCm|Vulkan|Metal|MTL|SYCL)\d* \((?P<name>[^)]{1,80})"
        r"|ggml_metal\w*: (?:found device|GPU name)",
    ),
    Rule(
        "no-gpu",
        "discovered detected inference",
        r'no compatible GPUs were discovered|no GPU detected|"inference compute".{0,60}?library=cpu',
    ),
    Rule(
        "gpu",
        "insufficient little",
        r"insufficient VRAM to load any model layers|gpu has too little memory to allocate any layers",
    ),
    Rule("no-usable-gpu", "usable", r"no usable GPU found"),
    Rule("gpu-backend", "backend", r"loaded (?:CUDA|ROCm|HIP|Vulkan|Metal|SYCL) backend"),
    Rule(
        "backend-failed",
        "backend compatible",
        r"(?:ggml_backend_load\w*|load_backend): failed to (?:load|find)|compatible=\[\]"
        r"|failed to load (?:ggml )?backend",
    ),
    Rule("backends", "system", r'(?:msg=system|msg="system info"|system_info:)(?P<list>.{0,1500})'),
    Rule(
        "plan",
        "offload",
        r"(?:offload to (?P<library1>\w+?)\W|msg=offload (?:library=(?P<library2>\w+?)(?=\s"
        r"|layers))?).{0,30}?layers\.requested=(?P<requested>-?\d+) "
        r"(?:layers\.model=(?P<total>\d+) layers\.offload=(?P<layers>\d+)"
        r"|layers\.real=(?P<layers2>\d+))(?:.{0,80}?memory\.available=(?P<available>\"[^\"]{1,200}\""
        r"|\[[^\]]{0,200}\]))?(?:.{0,80}?required\.full=\""
        r"(?P<required>[^\"]{1,20}))?(?:.{0,120}?required\.kv=\""
        r"(?P<kv>[^\"]{1,20}))?(?:.{0,700}?projector\.weights=\"(?P<projector>[^\"]{1,20}))?",
    ),
    Rule(
        "runner", "starting", r'starting (?:llama[ -]server|runner)" cmd="(?P<command>[^"]{0,400}?--model[^"]{0,2500})'
    ),
    Rule("load-request", "operation", r"Operation:commit (?P<request>[^}]{0,2500})"),
    Rule("opened", "dumping", r"Dumping metadata keys"),
    Rule("layers-wanted", "ngl layers", r"(?:n_gpu_layers ?= ?|\s-ngl |\s--(?:n-)?gpu-layers )(?:-1|[1-9]|all)"),
    Rule("layer", "assigned", r"layer (?P<layer>\d+) assigned to device (?P<device>[A-Za-z]+\d*)"),
    Rule("offloaded", "offloaded", r"offloaded (?P<layers>\d+)/(?P<total>\d+) layers"),
    Rule(
        "buffer",
        "buffer",
        rf": (?P<device>{_DEVICE}) (?P<use>model|KV|RS|compute|output|rotation|input|DSV4 \w+ state"
        rf"|) buffer size = {_SIZE}",
    ),
    Rule(
        "buffer",
        "weights kv graph",
        r'msg="(?P<use>model weights|kv cache|compute graph)" (?:buffer|device|backend)=(?P<device>\w+?)(?=\s'
        rf'|size).{{0,40}}?size="{_SIZE}',
    ),
    Rule("buffer", "vram", rf"(?P<use>)(?:total )?(?P<device>VRAM) used: {_SIZE}"),
    Rule("cache-layer", "dev", r"layer (?P<layer>\d+): dev = "),
    Rule("cache", "cells", rf"(?P<recurrent>recurrent)?: size = {_SIZE} \( (?P<cells>\d+) cells"),
    Rule("window", "swa", r"creating SWA KV cache"),
    Rule(
        "threads",
        "threads",
        r"n_threads = (?P<used>\d+)(?: \(n_threads_batch = -?\d+\) / "
        r"|, n_threads_batch = -?\d+, total_threads = | / )(?P<cores>\d+)",
    ),
    Rule("cores", "cpu nproc", r"cpu\.max\W{1,4}(?P<quota>\d+)\s+(?P<period>\d+)|\bnproc\W{1,4}(?P<cores>\d+)"),
    Rule(
        "started",
        "started loaded eval",
        r"runner started in (?P<seconds>\d+(?:\.\d+)?) seconds|(?:main|srv|llama_server): model loaded|\beval time = ",
    ),
    Rule("retrying", "retrying backoff", r"retrying without pipeline parallelism|applying backoff"),
    Rule("busy", "503", r"\| 503 \| [\d.]+ (?:[µμun]s|ms) \|[^|]{0,80}\| POST"),
    Rule(
        "allocation-failed",
        "cudamalloc hipmalloc alloc erroroutofdevicememory allocation",
        r"(?:cuda|hip)Malloc failed|ErrorOutOfDeviceMemory|Device memory allocation of size \d+ failed"
        r"|failed to allocate (?!CPU|\w+_Host)[a-z]+\d* buffer of size",
    ),
    Rule(
        "host-allocation-failed",
        "cpu insufficient posix",
        r"(?:failed|unable) to allocate CPU\w* buffer|ggml_backend_cpu_buffer_type_alloc_buffer: failed"
        r"|ggml_aligned_malloc: insufficient memory",
    ),
    Rule("weights-failed", "unable", r"unable to allocate (?!CPU)\w{1,20} buffer"),
    Rule(
        "context-failed",
        "allocate error",
        r"failed to allocate (?:buffer for (?:kv|rs) cache|compute (?:pp |tg )?buffers|graph)|(?:CUDA"
        r"|ROCm) error(?: \d+ at \S+)?: out of memory",
    ),
    Rule(
        "failure",
        "failure error failed panic fatal exited sigsegv sigabrt assert fault aborted terminated traceback",
        r"driver library init failure|error loading (?:model|llama server)|failed to (?:load model"
        r"|create (?:llama_)?context"
        r"|initialize (?:CUDA|the context))|panic:|fatal error|SIGSEGV|SIGABRT|Segmentation fault|GGML_ASSERT"
        r"|(?:CUDA|ROCm) error|runner (?:process has )?terminated"
        r"|Main process exited, code=(?!exited, status=0)|exiting due to|Traceback \(most"
        r"|level=ERROR(?!.{0,200}context canceled)",
    ),
]

# Said while looking for GPUs, where one library or card may fail and another then work.
DISCOVERY = [
    Rule(
        "driver-too-old",
        "insufficient old 35 supported",
        r"(?:cudaSetDevice err|init failure): 35\b|API call is not supported in the installed CUDA driver"
        r"|driver version is insufficient|(?:NVIDIA|CUDA) driver (?:\S+ )?(?:is )?too old|driver is too old",
    ),
    Rule(
        "driver-library-mismatch",
        "unsupported mismatch 803 804 forward",
        r"unsupported display driver / cuda driver combination|driver/library version mismatch|(?:cuInit err"
        r"|init failure|cudaSetDevice err): 80[34]|forward compatibility was attempted",
    ),
    Rule(
        "cuda-init-unknown-error",
        "999 unknown",
        r"(?:cuInit err|init failure|cudaSetDevice err|CUDA error|driver library init\w*):? 999"
        r"|failed to initialize CUDA: unknown error|(?:cuda|nvidia) driver library .{0,60}?: 999",
    ),
    Rule(
        "gpu-arch-unsupported",
        "old compiled",
        r"CUDA GPU is too old|skipping CUDA device.{0,40}?compute capability not in compiled",
    ),
    Rule(
        "amd-gfx-unsupported",
        "amdgpu rocblas",
        r"amdgpu is not supported|no rocblas support for gfx target|amdgpu too old",
    ),
    Rule(
        "amd-kfd-permission",
        "kfd permission",
        r"/dev/kfd\W{0,3}(?:read-write\W{0,3})?permission denied|amdgpu devices detected but permission problems",
    ),
    Rule(
        "gpu-discovery-timeout",
        "discovery",
        r"failed to finish discovery before timeout|GPU discovery (?:watchdog )?timed out",
    ),
    Rule(
        "gpu-not-visible",
        "detected 100 devices",
        r"no nvidia devices detected|no (?:CUDA|ROCm)-capable device|(?:cuInit err|init failure"
        r"|cudaSetDevice err): 100\b|CUDA_VISIBLE_DEVICES[:=]\"?(?:-1|NoDevFiles|none)",
    ),
    Rule("cpu-missing-instructions", "avx minimum", r"CPU does not have (?:AVX|minimum vector extensions)"),
]

TELL_TALES = [
    Rule("driver-too-old", "toolchain", r"unsupported toolchain"),
    Rule(
        "container-lost-gpu",
        "context nvml",
        r"failed to get device context 800|Failed to initialize NVML: Unknown Error",
    ),
    Rule(
        "gpu-arch-unsupported",
        "kernel compatible",
        r"no kernel image is available|has no device code compatible with CUDA arch",
    ),
    Rule(
        "amd-gfx-unsupported",
        "tensilelibrary hiperrornobinaryforgpu",
        r"Cannot read \S{0,200}TensileLibrary|hipErrorNoBinaryForGpu",
    ),
    Rule(
        "cpu-missing-instructions",
        "illegal sigill 0xc000001d ill 1073741795",
        r"illegal (?:hardware )?instruction(?! was encountered)|SIGILL|0xc000001d|-1073741795|status=4/ILL",
    ),
    Rule(
        "cpu-only-build",
        "compiled",
        r"not compiled with GPU offload support|compiled without (?:support for GPU offload|CUDA|cuBLAS)",
    ),
    Rule(
        "shared-library-load-failed",
        "shared glibc glibcxx",
        r"Failed to load shared library.{0,400}|error while loading shared libraries.{0,200}"
        r"|Shared library with base name \S+ not found",
    ),
    Rule(
        "build-no-compiler",
        "compiler",
        r"CMAKE_(?:C|CXX)_COMPILER not set|No CMAKE_(?:C|CXX)_COMPILER could be found"
        r"|Could not find (?:the )?compiler (?:set|specified) in (?:the )?environment variable (?:CC|CXX)\b",
    ),
    Rule(
        "build-cuda-toolkit",
        "cuda nvcc unsupported",
        r"CUDA Toolkit not found|No CUDA toolset found|No CMAKE_CUDA_COMPILER could be found"
        r"|Could not find \W?nvcc|Unsupported gpu architecture.{0,20}"
        r"|unsupported (?:GNU|Microsoft Visual Studio) version",
    ),
    Rule(
        "engine-too-old-for-model",
        "unknown wrong invalid supported newer",
        r"unknown model architecture|wrong number of tensors|invalid ggml type|unknown pre-tokenizer type"
        r"|not supported by your version of Ollama|requires a newer version of Ollama",
    ),
    Rule("lfs-pointer", "magic", r"invalid magic (?:characters:? \W?vers|number 73726576)"),
    Rule(
        "not-a-gguf",
        "magic",
        r"invalid magic(?! (?:characters:? \W?vers|number 73726576))|invalid file magic"
        r"|unknown \(magic, version\)|bad magic|failed to read magic",
    ),
    Rule(
        "truncated-file",
        "bounds unexpectedly read",
        r"not within the file bounds|unexpectedly reached end of file|gguf_init\w*: failed to read (?:tensor"
        r"|key-value)",
    ),
    Rule("split-part-missing", "split", r"failed to load GGUF split|invalid split (?:count|file)|illegal split file"),
    Rule(
        "missing-tensors",
        "missing corrupted found",
        r"model missing blk\.0 layer size|missing tensor \W?\w+\.|corrupted model: \d+ tensors expected"
        r"|(?:check_tensor_dims|create_tensor): tensor \S{1,100} not found",
    ),
    Rule(
        "invalid-metadata",
        "hyperparameters shape",
        r"error loading model hyperparameters|tensor \S{1,100} has wrong shape",
    ),
    Rule(
        "not-a-model", "clip", r"CLIP cannot be used as main model|(?:unknown|unsupported) model architecture: \W?clip"
    ),
    Rule(
        "model-path-unopenable",
        "open exist",
        r"failed to open GGUF file|gguf_init_from_file: failed to open|Model path does not exist"
        r"|error loading model: failed to open",
    ),
    Rule(
        "system-ram-insufficient",
        "memory oom large",
        r"requires more system memory(?! than is currently available, evicting).{0,80}|oom-kill"
        r"|Out of memory: Killed process|killed by the OOM killer"
        r"|model request too large for system|mmap failed: Cannot allocate memory",
    ),
    Rule(
        "kv-quant-needs-flash-attn",
        "flash",
        r"cache quantization requires flash.?attn|quantized kv cache requested but flash attention disabled"
        r"|quantized V cache (?:was requested, but this )?requires Flash",
    ),
    Rule("load-timeout", "timed", r"timed out waiting for llama.?(?:runner|server) to start(?!.{0,40}context cancel)"),
    Rule(
        "client-cancelled-load",
        "timed closed aborting",
        r"timed out waiting for llama.?(?:runner|server) to start.{0,40}context cancel"
        r"|client connection closed before \S+ finished loading",
    ),
    Rule(
        "context-overflow",
        "truncating exceed exceeds truncated long larger",
        r"truncating input (?:prompt|messages).{0,80}|exceed context window.{0,20}"
        r"|exceeds the (?:available )?context (?:size|length)|input truncated, n_ctx|prompt is too long \("
        r"|larger than the max context size|exceeds maximum context length",
    ),
    Rule("missing-pretokenizer", "tokenizer", r"missing (?:or unrecognized )?pre-tokenizer type"),
    Rule(
        "chat-template-fallback",
        "template fallback",
        r"failed to parse chat template|chat template parsing error|Using fallback chat format"
        r"|chat template that comes with this model is not yet supported|model is missing a chat template",
    ),
    Rule("double-bos", "bos duplicate", r"prompt also starts with a BOS token|duplicate leading"),
    Rule("queue-full", "pending", r"maximum pending requests exceeded"),
    Rule("parallel-unsupported", "parallel support", r"(?:does not|doesn't) (?:currently )?support parallel requests"),
]
