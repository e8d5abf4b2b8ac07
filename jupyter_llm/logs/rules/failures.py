"""Lines that say that something failed without saying why, and lines that only sound so."""

from .exits import signal, windows_status
from .rule import Role, rules

# Each says more about an unexplained failure than those after it.
FAILURES = {
    "log-unexplained/build": r"""
        Failed (?:building wheel for|to build \W?)llama.cpp.python
        CMake (?:Error|build failed|configuration failed)
        ninja: build stopped
        make\b(?:\[\d+\])?: \*\*\*
        Building wheel for llama.cpp.python [^\n]{0,30}did not run
    """,
    "log-unexplained/assertion": r"""
        (?:GGML|LLAMA)_ASSERT
        Assertion \W[^\n]{1,200} failed
        \.(?:c|cpp|cu|m):\d+: fatal error
    """,
    "log-unexplained/heap": r"""
        \bfree\(\): (?:invalid|double|corrupted|unaligned|too many)
        \bmalloc\(\): (?:invalid|corrupted|unaligned|memory corruption|unsorted|smallbin|mismatching)
        \brealloc\(\): invalid
        \bmunmap_chunk\(\): invalid
        \bmalloc_consolidate\(\):
        double free or corruption
        corrupted (?:size vs|double-linked list|top size)
        stack smashing detected
        buffer overflow detected
        Fatal glibc error
        \bmalloc\b: (?:\*\*\*|Heap corruption|Incorrect checksum|Double free)
        AddressSanitizer:
    """
    + windows_status(0xC0000374),
    "log-unexplained/access": r"""
        Speicherzugriffsfehler
        Erreur de segmentation
        (?:Violaci.n|Fallo) de \bsegmento\b
        Errore di segmentazione
        \bsegfault\b at [0-9a-f]
        general protection fault
        Segmentation (?:fault|violation)
        access violation
        EXC_BAD_ACCESS
    """
    + signal(11, "SEGV")
    + windows_status(0xC0000005),
    "log-unexplained/abort": r"""
        Aborted \(core dumped\)
        ^Aborted$
        signal: aborted
        Abort trap
        zsh: abort
        terminate called
        libc\+\+abi: terminating
        Exit code: 6\b
        IOT instruction
        pure virtual method called
        requested the Runtime to terminate it
        \bggml_abort\b(?: \(|\+0x)
        in ggml_print_backtrace
        Abort was called at
        \b18446744072635812000\b
    """
    + signal(6, "ABRT")
    + windows_status(0xC0000409)
    + windows_status(0xE06D7363),
    "log-unexplained/crash": r"""
        panic\b(?::| serving| recovered)
        core dumped
        Floating point exception
        exit (?:status|code)\W{1,3}0x[ce][0-9a-f]{7}
        Exception 0x[ce][0-9a-f]{7}
        Exit code: (?:1844674407\d+|null)
        crashed without additional information
        runner has unexpectedly stopped
        goroutine \d+ (?:gp=\S+ m=\d+ mp=\S+ )?\[(?:running|syscall)
        dumped core
        signal arrived during cgo execution
        The model has crashed
        Trace/BPT trap
        Exit code: 133\b
        zsh: trace trap
        has stopped working
        quit unexpectedly
        Faulting (?:application|module) name
        terminated abruptly
        CrashLoopBackOff
        Back-off restarting failed container
        \bExited\b \((?!0\)|130\)|137\)|143\))\d+\)
    """
    + windows_status(0xC00000FD),
    "log-unexplained/kernel": r"""
        kernel (?:for [^\n]{1,200})?(?:appears to have died|crashed|died|has died)
        KernelRestarter: restart
        AsyncIOLoopKernelRestarter: restart
        DeadKernelError
        Your session crashed(?! after using all)
    """,
    "log-unexplained/outside": r"""
        CANCELLED AT \S+ (?:DUE TO|\*\*\*)
        job killed: walltime
        TERM_RUNLIMIT
        WORKER TIMEOUT \(
        Liveness probe failed
        CPU time limit exceeded
        Watchdog timeout \(
        ^Terminated\b(?:: 15)?$
        zsh: terminated
        ^Hangup$
    """,
    "log-unexplained/stopped": r"""
        error loading (?:the )?(?:model|llama server)
        (?:failed|unable) to load (?:the |draft )?model
        Could not load (?:text )?model
        Load (?:Text )?Model OK: False
        failed to (?:create|initialize) (?:the |llama_?)?context
        model failed to load
        msg="(?:Load|NewLlamaServer) failed
        msg="failed to create server
        (?:runner|server) (?:process )?(?:has )?terminated
        process no longer running
        error was encountered while running the model
        (?:CUDA|ROCm) error
        failed to decode
        llama_decode returned -
        exiting due to
        Main process exited, code=(?!exited, status=0|killed, status=(?:15|2)/)
        exited with (?:exit )?(?:code|status)[:=]? (?!0\b|130\b|143\b)-?\d
        Process finished with exit code (?!0\b|130\b|143\b)-?\d
        \brunner\b failed: \w
        exited before becoming healthy
        Could not load Llama model from path
        failed to start a llama runner
        Failed to execute script
        not enough space in the (?:scratch|context's) \bmemory\b
        Failed to predict at\b
        token repeat limit reached
        msg="server crash \d
        Active: failed \(Result
    """,
    # Unlike those above, these need not end a load.
    "log-unexplained": r"""
        level=ERROR\b
        "level":"ERR(?:OR)?"
        \d\.\d\d\.\d{3}\.\d{3} E\s
        \[error\](?: \S)?
        (?:^|\d\s|-\s)\bERROR\s\s
        (?:^|\s)\bERR \[
        \s-\s\bERROR\b - \S
        (?<![\w-])error(?: \d+)?:(?:\s|$)
        \bwhat\(\):
        Traceback \(most recent call last
        fatal error
        Fatal Python error
        unhandled exception
        got (?:another )?exception
        send_error:
        (?<=[a-z])Error:\s
        AssertionError$
        \{ "error": (?:\{|"\w)
        \berror [A-Z]{1,3}\d{4}:
        \[PYI-\d+:ERROR
    """,
    "log-unexplained/request": r"""
        \| 5(?!03)\d\d \|[^|]{1,30}\|[^|]{1,80}\| POST
        request: POST \S{1,80} \S{1,50} 500\b
        Internal Server Error
        status code: 500
    """,
}

_COMPLAINTS = ("failed", "failure", "error", "unable to", "out of memory", "permission denied")
_OPENINGS = r"""
    ^Failed to\b
    ^Error [a-z]{2,20}ing\b
    ^[a-z]{2,20} \bfailed\b[:.]
"""
_MILD_COMPLAINTS = (
    "cannot", "could not", "couldn't", "can't", "invalid", "unsupported", "not supported", "does not support",
    "mismatch", "incompatible", "inconsistent", "not enough", "too many", "exceeds", "must be", "must have",
    "No such file", "not found",
)  # fmt: skip
_REQUEST = r'\|[^|]{1,30}\|[^|]{1,80}\| (?:POST|OPTIONS) "/(?:api/(?:chat|generate|embed)|v1/)'
_REFUSALS = {
    "model-path-unopenable/unknown": rf"\| 404 {_REQUEST}",
    "remote-refused/origin": rf"\| 403 {_REQUEST}",
    "log-unexplained/request": rf"\[GIN\] [^|]{{1,40}}\| 4(?:00|13|22) {_REQUEST}",
}

_HARMLESS = r"""
    llm server (?:error|not responding)
    failed to (?:mlock|VirtualLock|munlock|munmap)
    cannot decode batches with this context
    CUDA graph update failed
    Killing process \d+
    Failed to (?:open|read from) /proc/meminfo
    /proc/meminfo reading failed
    cudaMemGetInfo failed
    failed to register [\d.]+ MiB of pinned
    failed to get free memory
    (?:posix_[fm]advise|PrefetchVirtualMemory)\b[^\n]{0,60} failed
    failed to set (?:process|thread) (?:priority|affinity)
    cannot be used with preferred buffer type
    cannot meet free memory target
    failed to fit params to free device memory
    this (?:warning )?is normal during memory fitting
    skipping kernel_\w+
    default\.metallib not found
    tensor API is not supported
    special tokens definition
    retrying with smaller batch size
    HEAD (?:failed|invalid http status)
    no remote preset found
    Couldn't find \W[^\n]{1,300}\bid_ed25519\b
    Failed to (?:load|initialize) MLX
    MLX dynamic library not available
    failed to hydrate
    model recommendations
    level=ERROR.{0,250}?context canceled
    failed to (?:get|set) console mode
    failed to check for update
    failure checking for update
    failed to start ollama app
    GPU discovery
    unable to cleanup stale tmpdir
    NativeCommandError
    Exception ignored in
    (?:AttributeError: \S{1,40} )?object has no attribute \W(?:sampler|_?model|_stack|ctx)\W
    pip's dependency resolver does not currently
    Performing Test \w+
    -- Looking for
    -- Could NOT find (?:OpenMP|Git|OpenSSL)
    not marked as EOG
    (?<!at:\s)key (?:with type )?not found(?! in model)
    ccache not found
    was not control-type
    cache_reuse is not supported
    speculative decoding (?:is )?not supported
    failed to (?:load prompt from cache|truncate tokens with position)
    cuda driver library failed to get device context 2\b
    Failed to infer a tool call example
    Failed to generate tool call example
    KeyboardInterrupt
    : note:
    dlerr:
    gpu\.go:\d+: (?:Unable to load|\w+ not detected)
    MLX: Failed to load symbol
    (?:\[error\] )?\[LM Studio\] \
        (?:GPU Configuration|Live GPU|Model load size|Strict GPU|Resolved GPU|Not using full context)
    (?:\[ERROR\] )?Unexpected endpoint or method\. \(GET /(?!(?:v1/)?(?:models|chat))
    IPv6 Socket Failed to Bind
    Could not find (?:Embedded|KoboldAI Lite)
    (?:Error|failed) (?:cleaning up|deleting) orphaned
    unable to refresh free memory
    get_memory_info: \[warning\]
    ext_intel_free_memory is not supported
    load_all_data: (?:device|buffer type|no device|using)
    rocblaslt error: (?:Cannot read|Could not load)
    ptrace: Operation not permitted
    Continuing without source file
    KV cache shifting is not supported
    Token streaming was interrupted
"""

_LOW_LEVEL = r"""
    level=(?:TRACE|DEBUG\S{0,3}|INFO|WARN)\
        (?!.{0,60}msg="(?:Load failed|NewLlamaServer failed|failed to create server|server crash))\
        (?!.{0,60}msg="[\w\s-]{0,20}no longer running)\
        (?: [\w."\s]{1,40}?=(?:"(?:[^"\\]|\\.){0,4000}"|"[^\n]*|\[[^\]\n]*\]|\S*)){1,80}
    \d\.\d\d\.\d{3}\.\d{3} D\s[^\n]*
    \d\.\d\d\.\d{3}\.\d{3} I\s(?!srv log_server_r)[^\n]*
    \d\.\d\d\.\d{3}\.\d{3} W\s(?![^\n]{0,30}exception)[^\n]*
    \bwarning: [^\n]*
"""

_IGNORED = r"""
    Failed to allocate (?:[\d.]+ Mi?B of )?pinned memory(?!: (?:no CUDA|no ROCm|CUDA driver|unknown error))[^\n]*
    loader: - kv \d+:[^\n]{0,130}
    \bprompt="(?:[^"\\]|\\.)*
    "prompt": "(?:[^"\\]|\\.)*
    "content": "(?:[^"\\]|\\.)*
    Model metadata: \{[^\n]*
"""

# To a call's closing bracket, as a paste may have joined the next line to it.
_ARGUMENTS = r"\((?:[^()\n]|\([^()\n]{0,200}\)){0,400}"
_CODE = rf"""
    raise_exception{_ARGUMENTS}
    (?:^|\s)\braise [\w.]+{_ARGUMENTS}
    (?:logger|logging)\.error{_ARGUMENTS}
"""


def _after_a_name(words: tuple[str, ...]) -> str:
    """These words after a function's or a program's name, unlike the same words in a model's answer."""
    return "\n".join(rf"[a-z)\]]:\s[^\n]{{0,200}}?\b{each}\b(?!=)" for each in words)


RULES = [
    *rules(Role.FAILURE, FAILURES),
    *rules(Role.COMPLAINT, {"log-unexplained": _after_a_name(_COMPLAINTS) + _OPENINGS, **_REFUSALS}),
    *rules(Role.MILD_COMPLAINT, {"log-unexplained": _after_a_name(_MILD_COMPLAINTS)}),
    *rules(Role.HARMLESS, {"": _HARMLESS}),
    *rules(Role.LOW_LEVEL, {"": _LOW_LEVEL}),
    *rules(Role.IGNORED, {"": _IGNORED + _CODE}),
]
