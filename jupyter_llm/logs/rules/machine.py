"""Signs of causes in the machine, the engine's installation and its build."""

from .exits import signal, windows_status
from .rule import Role, rules

_DISCRETE = r"GeForce|RTX|Quadro|Tesla|Radeon(?:\(TM\))? (?:RX|PRO|AI PRO)(?! Vega)|Arc(?:\(TM\))? (?:Pro )?[AB]\d\d"


def _cuda_error(codes: str) -> str:
    return rf"""
        cuInit err: (?:{codes})\b
        cudaSetDevice err: (?:{codes})\b
        init failure: (?:{codes})\b
        CUDA error:? (?:{codes})\b
    """


_DISCOVERY = {
    "driver-too-old": _cuda_error("35|36")
    + r"""
        API call is not supported in the installed CUDA driver
        driver version is insufficient
        (?:NVIDIA|CUDA) driver (?:\S+ )?(?:is )?too old
        (?<!AMD\s)driver is too old
        your nvidia driver is too old or missing
        unsatisfied condition: cuda>=
        symbol lookup for cuCtxCreate_v3 failed
    """,
    "driver-too-old/other": r"""
        AMD driver is too old
        Vulkan 1\.2 required
        ErrorIncompatibleDriver
        does not support 16-bit storage
        IncompatibleDriverError
    """,
    "driver-library-mismatch": _cuda_error("803")
    + r"""
        unsupported display driver / cuda driver combination
        driver/library version mismatch
        version mismatch between driver and cuda driver library
        nvml vram init failure: 18\b
    """,
    "driver-library-mismatch/newer": _cuda_error("804") + r"forward compatibility was attempted",
    "cuda-init-unknown-error/other": _cuda_error("3") + r"failed to initialize CUDA: initialization error",
    "cuda-init-unknown-error": _cuda_error("999")
    + r"""
        failed to initialize CUDA: unknown error
        (?:cuda|nvidia) driver library .{0,60}?: 999
        unknown error initializing cuda driver library
        failed to get (?:primary )?device context 999
        nvml vram init failure: 999
    """,
    "gpu-arch-unsupported": r"""
        CUDA GPU is too old(?!\W{1,2} Compute Capability detected: 1\.0)
        skipping CUDA device.{0,40}?compute capability not in compiled
        Unsupported GPU Family
    """,
    "amd-gfx-unsupported": r"""
        amdgpu is not supported
        no rocblas support for gfx target
        amdgpu too old
        amdgpu \[\d+\] (?:\w+ is not supported by|too old)
    """,
    "amd-kfd-permission": r"""
        /dev/kfd\W{0,3}(?:read-write\W{0,3})?permission denied
        amdgpu devices detected but permission problems
        /dev/dri/renderD\d+\W{1,3}permission denied
        kfd driver not loaded
        failed to check permission on /dev/kfd
        permissions not set up properly
    """,
    "gpu-discovery-timeout": r"""
        failed to finish discovery before timeout
        GPU discovery (?:watchdog )?timed out
        discovery: timed out waiting for server startup
    """,
    "gpu-not-visible": _cuda_error("100")
    + r"""
        no nvidia devices detected
        no (?:CUDA|ROCm)-capable device
        (?:CUDA|HIP|ROCR)_VISIBLE_DEVICES[:=]"?(?:-1|NoDevFiles|none)
        nvidia-smi command failed
        NVIDIA-SMI has failed because it couldn't communicate
        could not select device driver
        ggml_vulkan: No devices found
        No device of requested type
        ggml_opencl: (?:platform IDs not available|could (?:not )?find any|no (?:platform|device) matching)
        ggml_webgpu: Failed to get (?:an adapter|a device)
        CUDA driver is a stub library
        nvml vram init failure: 9\b
        CUDA not detected:
        NvRmMemInitNvmap failed(?! with Permission)
        nvidia-container-cli: initialization error
        invalid runtime name: nvidia
        failed to discover GPU vendor from CDI
        unresolvable CDI devices
        adding custom device \W{1,2}/dev/(?:kfd|dri)
    """,
    "gpu-not-visible/jetson": r"NvRmMemInitNvmap failed with Permission denied",
    "backend-not-loaded/init": r"""
        cuInit err: (?!(?:3|35|36|100|80[234]|999)\b)\d
        (?:library|cudart|nvcuda) init failure: (?!(?:3|35|36|100|80[234]|999)\b)\d
        failed to initialize (?:CUDA|ROCm|CANN|MUSA): \
            (?!CUDA driver|unknown|no |system |forward|API call|initialization error)[\w(]
        failure during (?:llama-server )?GPU discovery(?!.{0,600}(?:before timeout|timed out|context canceled))
        filtering device which didn't fully initialize
        ErrorInitializationFailed
        Failed to load dynamic library \S{0,200}(?:cuda|rocm)
        (?:CuBLAS|Vulkan|CLBlast|hipBLAS) library file not found
        unable to verify rocm library
        no suitable rocm found
        failed to lookup supported GFX types
        unable to start runner with compatible gpu
        amdgpu detected, but no compatible rocm library found
        failed to get device context (?!(?:2|46|800|999)\b)\d
        failed call to hipGetDeviceCount
        amdgpu \[\d+\] reports zero total memory
        unable to locate gpu dependency libraries
        nvml vram init failure: (?!(?:9|18|999)\b)\d
    """,
    "backend-not-loaded/fabric": _cuda_error("802") + r"system not yet initialized",
    # No card that CUDA still reports is that old.
    "shared-library-load-failed/stale": r"CUDA GPU is too old\W{1,2} Compute Capability detected: 1\.0",
    "cpu-missing-instructions": r"CPU does not have (?:AVX|minimum vector extensions)",
    "backend-not-loaded/software": r"ggml_vulkan: Warning: Device type is CPU",
}

_TELL_TALES = {
    "driver-too-old": r"""
        unsupported toolchain
        cudaErrorUnsupportedPtxVersion
        CUDA error 222 at\b
        CUDA error(?: \d+ at \S+)?: device kernel image is invalid
        PTX JIT (?:compilation failed|compiler library not found)
    """,
    "container-lost-gpu": r"""
        failed to get (?:primary )?device context 800
        Failed to initialize NVML: Unknown Error
    """,
    "gpu-arch-unsupported": r"""
        (?<!ROCm\serror:\s)no kernel image is available
        has no device code compatible with CUDA arch
        CUBLAS_STATUS_ARCH_MISMATCH
        requires an architectural feature absent from the device
        CUDA error(?: \d+ at \S+)?: (?:invalid device function|named symbol not found)
        ggml was not compiled with any CUDA arch
        compiled without support for the current GPU architecture
        Shared memory size too small for matrix multiplication
        CUDA error (?:98|209) at\b
    """,
    "amd-gfx-unsupported": r"""
        Cannot read \S{0,300}\bTensileLibrary\b
        rocBLAS error: (?:Could not load|Cannot read)
        rocBLAS error: Could not initialize Tensile(?! host: No devices found)
        No compatible code objects found for
        hipErrorNoBinaryForGpu
        hipErrorInvalidDeviceFunction
        (?:ROCm|HIP) error: (?:invalid device function|no kernel image is available|device kernel image is invalid)
        HSA_STATUS_ERROR_INVALID_ISA
        has no device code compatible with HIP arch
    """,
    "amd-kfd-permission/likely": r"Could not initialize Tensile host: No devices found",
    "gpu-dropped-as-integrated": rf'dropping integrated GPU.{{0,200}}?description="[^"]{{0,30}}(?:{_DISCRETE})',
    "gpu-busy": r"""
        device(?:s are|\(s\) is/are) busy or unavailable
        failed to get device context 46\b
    """,
    "metal-init-failed": r"failed to initialize (?:the )?Metal (?:library|backend)",
    "cpu-missing-instructions": r"""
        (?<!an\s)illegal (?:hardware )?instruction(?! was encountered)
        signal: illegal$
        Invalid CPU architecture
        EXCEPTION_ILLEGAL_INSTRUCTION
    """
    + signal(4, "ILL")
    + windows_status(0xC000001D),
    "cpu-only-build": r"""
        not compiled with GPU offload support
        (?<!cpp\swas\s)compiled without (?:support for GPU offload|CUDA|cuBLAS)
    """,
    "shared-library-load-failed/driver": r"""
        Failed to load shared library[^\n]{0,400}libcuda\.so\.1: cannot open
        error while loading shared libraries: libcuda\.so\.1
    """,
    "shared-library-load-failed": r"""
        Failed to load shared library(?! \W{1,3}_lib)[^\n]{0,400}
        error while loading shared libraries[^\n]{0,200}
        Shared library with base name \S+ not found
        no backends are loaded
        no CPU backend found
    """,
    "build-no-compiler": r"""
        CMAKE_(?:C|CXX)_COMPILER not set
        No CMAKE_(?:C|CXX)_COMPILER could be found
        Could not find (?:the )?compiler (?:set|specified) in (?:the )?environment variable (?:CC|CXX)\b
        Microsoft Visual C\+\+ [\d.]+ or greater is required
        could not find any instance of Visual Studio
        xcrun: error: invalid active developer path
        scikit-build could not get a working generator
        \bcc1\b: error while loading shared libraries
        \bcc1plus\b\W{1,2}(?: error while loading|execvp|No such)
    """,
    "build-cuda-toolkit": r"""
        CUDA Toolkit not found
        No CUDA toolset found
        No CMAKE_CUDA_COMPILER could be found
        Could not find \W?\bnvcc\b
        Unsupported gpu architecture.{0,20}
        unsupported (?:GNU|Microsoft Visual Studio) version
    """,
}

_NOTES = {
    "gpu-dropped-as-integrated/true": rf"dropping integrated GPU(?!.{{0,230}}?(?:{_DISCRETE}))",
    "amd-gfx-unsupported": r"""
        unsupported Radeon iGPU detected
        no compatible amdgpu devices detected
    """,
}

_HINTS = {
    "shared-library-load-failed": r"""
        cannot open shared object file
        version \W[\w.]{1,40}' not found
        undefined symbol:
        Symbol not found: _
        Library not loaded:
        incompatible architecture \(have
        Could not find module \W[^\n]{1,400}\.dll
        DLL load failed
        Failed to load dynlib/dll
        \.dll (?:was )?not found
        \.dylib not found
        \.so(?:\.\d+)* not found
        WinError (?:126|127|193|1114)\b
        function \W(?:llama|ggml|mtmd)_\w+' not found
        Unable to load dynamic (?:server )?library
        No module named \W?llama_cpp
        Could not import llama-cpp-python
        Failed to load LLM engine from path
        No LM Runtime found
        couldn't locate any backends to use
        exit (?:status|code):? 127\b
        add_dll_directory.{0,400}WinError [23]\b
        dlopen\([^\n]{1,300}\): (?:tried|no suitable)
        procedure entry point [^\n]{1,200} could not be located
        ImportError: [^\n]{0,200}\bllama_cpp\b
        dlsym\([^\n]{1,100}\): symbol not found
        Error relocating [^\n]{1,300}symbol not found
        invalid ELF header
        wrong ELF class
        status=127/
        WinError [23]\][^\n]{0,200}GPU Computing Toolkit
        module \Wllama_cpp[\w.]*\W has no attribute
        NoneType\W object has no attribute \WLlama\W
    """
    + "".join(map(windows_status, (0xC0000135, 0xC0000139, 0xC000007B, 0xC0000142))),
    "shared-library-load-failed/runtime": r"""
        in llama_backend_init.{0,300}access violation reading 0x0{8}
        \.llama_backend_init\(\).{0,100}access violation
        OMP: Error #15
    """,
    "engine-not-runnable": r"""
        fork/exec [^\n]{1,300}(?:permission denied|no such file|exec format|Access is denied|blocked|virus|cannot find)
        cannot execute binary file
        cannot execute: required file not found
        failed to map segment from shared object
        llama-server\b\W{0,2}(?:binary|is)? not (?:found|installed)
        no suitable llama servers found
        unable to lookup executable path
        Application Control policy has blocked
        error starting (?:runner|llama-server|the external llama server):
        Failed at step EXEC
        status=203/EXEC
        Failed to (?:execute|locate executable) /
        \bollama\b\W{1,4}(?:(?:command )?not found|No such file)
        ollama\W{1,3}is not recognized as
        may have noexec set
        expected payloads not included in this build
        no servers found for
        not listed in available servers
        could not (?:find|locate) ollama app
        unable to start ollama app
        unable to initialize llm (?:runners|library)
        failed to reinitialize payloads
        Bad CPU type in executable
        Exec format error
        spawn \S{1,300} (?:ENOENT|EACCES|UNKNOWN)\b
        status=217/USER
    """
    + windows_status(0xC0000022),
    # Metal also tries out optional features by compiling them.
    "metal-init-failed": r"""
        MTLLibraryErrorDomain
        ggml_metal_\w+: (?:error: )?(?:failed to (?:create|compile|build)|error compiling|load pipeline error)
        failed to (?:compile pipeline|create pipeline state): base =
        kernel not found in any metal library
        failed to create Metal library
        ggml_metal_init\(\) failed
        ggml-(?:metal\.metal|common\.h)\W{1,3}(?:file not found|couldn.t be opened)
        Unable to reach MTLCompilerService
        picking default device: [^\n]{0,60}\s(?:signal arrived|SIGABRT|SIGSEGV)
        program_source:\d+:\d+: (?:fatal )?error
    """,
    "gpu-not-visible/index": r"""
        invalid value for main_gpu
        invalid device(?::| ordinal| number| \d)
        Invalid (?:Vulkan )?device index
        device_index:\d+ is out of range
        LLAMA_SPLIT_MODE_TENSOR needs
        selected platform \S{1,80} does not have any devices
        main_gpu_id < g_all_sycl_device_count
    """,
    "backend-not-loaded/init": r"""
        failed to initialize (?!CPU)\w+ backend
        \bwhat\(\): (?:Unsupported device|Device not found)
        can not find preferred GPU platform
        ggml-hex: [^\n]{0,60}failed to (?:open|start|reserve new) session
    """,
    "build-no-compiler": r"""
        CMakeTest(?:C|CXX)Compiler\.cmake
        Check for working (?:C|CXX) compiler: [^\n]{1,300} - broken
        unable to find a build program corresponding to
        No such file or directory: \W(?:ninja|cmake|gcc|g\+\+|cc)\W
        (?:cmake|make|gcc|g\+\+|cc|c\+\+): (?:command )?not found
        Running\W{1,20}nmake\W{1,20}failed
        The (?:C|CXX) compiler identification is unknown
        command \W[^\n]{0,60}(?:gcc|cc|g\+\+|cl\.exe)\W failed: (?:No such|None)
        Could not create named generator
    """,
    "build-no-compiler/unfit": r"""
        fatal error: \W?(?:filesystem|stdatomic\.h|charconv|cstdio|cstdint|array|mutex)\b
        unrecognized command.line option \W-[mf]
        unsupported (?:option|argument) \W(?:-m|native)
        no such instruction: \Wv
        inlining failed in call to \W?always_inline
        libgomp\.so\.1, needed by
        undefined reference to \W(?:GOMP_|omp_|std::filesystem)
        CMake [\d.]+ or higher is required
        does not support (?:the )?(?:C\+\+|CXX)(?:11|17)
        requires the language dialect
        Target \S+ requires[^\n]{0,60}compile feature
        unknown (?:target CPU|value \Wnative\W for -m)
        bad value \S{1,30} for \W?-m(?:arch|cpu|tune)
        compiler does not support \W-m
        \berror\b[^\n]{0,12}: \W\w+\W: is not a member of \Wstd
        error: implicit declaration of function \W(?:v|_mm)
        error: \W\w+\W (?:is not a member of|in namespace) \Wstd
    """,
    "build-cuda-toolkit": r"""
        nvcc fatal
        nvcc: (?:command )?not found
        The CUDA compiler identification is unknown
        CMakeCUDACompilerId\.cu
        Failed to detect a default CUDA architecture
        CUDA_ARCHITECTURES (?:is empty|is set to|must be)
        (?:cuda_runtime|cublas_v2|cuda)\.h\W{1,3}No such file
        Could NOT find CUDAToolkit
        libcuda\.so\.1, needed by
        CUDA::\w+ but the target was not found
        CMakeTestCUDACompiler
        Check for working CUDA compiler: [^\n]{1,300} - broken
        error MSB3721[^\n]{0,200}\bnvcc\b
        ptxas (?:fatal|error)
        parameter packs not expanded with
        exception specification is incompatible with that of previous function
        identifier \W(?:CUBLAS|CUDA|cuda|cublas|__builtin_ia32|_Float)\w+\W is undefined
        cannot find -l(?:cuda|cublas|culibos)
        undefined reference to \Wcu(?:da|blas|Mem|Device|Get)
    """,
    "build-sdk-missing": r"""
        Could NOT find (?:Vulkan|BLAS|CURL|OpenCL)\b
        Could not find a package configuration file provided by "(?:hip|rocblas|hipblas|IntelSYCL|MKL)
        does not contain the HIP runtime
        fatal error: \W?(?:vulkan/|hip/|hipblas|CL/|curl/|sycl/|cblas|omp\.h)
        \bglslc\b\W{1,3}(?:command )?not found
        Could NOT find PkgConfig
        cannot find -l(?!cuda|cublas|culibos)\w
    """,
    "no-prebuilt-engine": r"""
        \.whl is not a supported wheel on this platform
        No matching distribution found for llama.cpp.python
        HTTP error 404 while getting [^\n]{0,300}\.whl
    """,
    "no-prebuilt-engine/damaged": r"Wheel \Wllama.cpp[^\n]{1,400} is invalid",
    "invalid-argument/cmake": r"(?:LLAMA|GGML)_\w+ is deprecated(?: and will be removed in the future)?\W{1,9}Use GGML",
    "cannot-write/long-path": r"""
        Windows Long Path support
        No such file or directory: \W[a-z]:[^\n]{1,200}\bvendor\b\W{1,2}llama\.cpp
    """,
    "shared-library-load-failed/mixed": r"""
        GGML_ASSERT\(tensor->op == GGML_OP_UNARY
        GGML_ASSERT\(prev != ggml_uncaught_exception
        incompatible API version \(backend
        has different size in shared object
    """,
    "shared-library-load-failed/package": r"""
        No module named \W(?!llama_cpp\b)
        (?:requires|must install) the [\w-]+ \bpackage\b
        cannot import name \W\w+\W from
        Torch not compiled with CUDA
    """,
    "process-limit-reached": r"""
        pthread_create failed
        Thread creation failed
        too many open files
        can't start new thread
    """,
}

_SUSPECTS = {
    "shared-library-load-failed/mixed": r"potentially incompatible library detected",
    "vram-oom-context": r"""
        failed to fit params to free device memory
        predicted usage exceeds VRAM
        greater than the recommended max working set size
    """,
    "build-no-compiler/unfit": r"compiler identification is GNU [4-7]\.",
}

RULES = [
    *rules(Role.SUSPECT, _SUSPECTS),
    *rules(Role.DISCOVERY, _DISCOVERY),
    *rules(Role.TELL_TALE, _TELL_TALES),
    *rules(Role.NOTE, _NOTES),
    *rules(Role.HINT, _HINTS),
]
