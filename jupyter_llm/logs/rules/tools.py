"""Which tool wrote a log. A tool's log holds the lines of those that it wraps, so the earliest here wins."""

from .rule import Role, rules

_VERSION = r"(?P<version>\d+\.\d+(?:\.\d+)?)"

SIGNATURES = {
    "jupyter-llm": r"""
        jupyter-llm: loaded
        jupyter_llm[/\\]worker
    """,
    "LM Studio": rf"""
        LM[\s-]\bStudio\b(?:\W{{1,12}}{_VERSION})?(?![\w-]|[/\\]+models)
        \.lmstudio[/\\]+\bextensions
        LMSInternal
        lmstudio-llama-cpp
        Error Data: n/a
        Error rendering prompt with jinja template
        Try a different model and/or config
        Please check settings and try loading the model again
        crashed without additional information
        Trying to keep the first \d+ tokens
        No LM Runtime found
        Model loading (?:was stopped|aborted) due to insufficient system resources
        🥲 Failed to load
    """,
    "KoboldCpp": rf"""
        KoboldCpp - Version {_VERSION}
        koboldcpp(?![/\\-])
        Load (?:Text )?Model OK:
        Could not load text model
        CtxLimit: \d+/
    """,
    "text-generation-webui": r"""
        text-generation-webui
        installer_files[/\\]+\benv
        llamacpp_model\.py
        Error loading the model with llama\.cpp
        Using gpu_layers=\S+ \| ctx_size=
        Starting Text generation web UI
    """,
    "Ollama": rf"""
        Listening on \S{{1,60}} \(version {_VERSION}
        ollama version(?: is)? {_VERSION}
        source=\w+\.go:\d+ msg=
        \d \w+\.go:\d+:\s
        \[GIN\]
        ^ollama\b\S{{0,20}} \|
        ollama (?:run|pull|serve|create)\b
        ollama\b[/\\]+(?:ollama|llm|ml|runners|cuda_v\d+|rocm|(?:lib)?ggml)\b
        ollama\.(?:exe|_types|ai)\b
        llama runner
        panic: unable to (?:create llama context|load model)
        llama-server process has terminated
        model runner has unexpectedly stopped
        an error was encountered while running the model
        pull(?:ing| model) manifest
        model requires more system memory
        memory layout cannot be allocated
        try pulling it first
        your version of Ollama
        ensure path elements are traversable
        listen tcp \S{{1,60}} bind:
    """,
    "llama-cpp-python": rf"""
        llama[_-]\bcpp\b[_-]python\b(?:\W{{1,4}}{_VERSION})?
        llama_cpp[/\\.]
        (?:import|from|named) \W?llama_cpp\b
        \bLlama\( \w
        Llama\.generate:
        Failed to load model from file:
        Failed to create llama_context
        Model path does not exist
        exceed context window of
        llama_decode returned
        Using (?:gguf chat template|fallback chat format)
    """,
    "llama.cpp": r"""
        \bbuild: (?P<version>\d{3,6}) \([0-9a-f]{6}
        \bbuild_info: b?(?P<version>\d{3,6})-[0-9a-f]{6}
        \bbuild = (?P<version>\d{3,6}) \(
        \bversion: (?P<version>\d{3,6}) \([0-9a-f]{6}
        llama-(?:server|cli|bench|quantize|embedding|mtmd-cli|perplexity)\b
        (?<!\w)main: (?:loading|load the|exiting|server is|error|HTTP|seed|llama|build)
        \bsrv \w+(?:\(\))?:
        \bslot \w+: id
        common_init_(?:from_params|result)
        llama_init_from_gpt_params
        --gpu-layers option will be ignored
        error while handling argument
        error: (?:invalid|unknown) argument:
    """,
    # Other tools open Ollama's files too.
    "Ollama/mention": r"\bollama\b",
}

RULES = rules(Role.SIGNATURE, SIGNATURES)
