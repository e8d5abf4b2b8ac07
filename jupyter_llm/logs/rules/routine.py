"""What the tools print in ordinary work. A logger's message is routine if `routine_words.txt` has all of its words.

These are plain regular expressions, one to a line, in which case matters.
"""

# What carried a line: journald, a container's name, a time.
CARRIERS = r"""
    \S{1,12} +\d\d? \d\d:\d\d:\d\d(?:\.\d+)? \S+
    [\w.@-]{1,60}\[\d+\]:
    [\w.-]{1,60} +\|(?= )
    \[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*\]?
    \d\d:\d\d:\d\d[\d.,-]*
    \[ ?\d{4,5}\]
"""

# How a logger's line starts. An error's level is not among them.
LOGGERS = r"""
    time=\S+ level=(?:TRACE|DEBUG\S*|INFO|WARN) (?:source=\S+ )?msg=
    \w+\.go:\d+: (?:INFO )?
    (?:\d+\.\d\d\.\d{3}\.\d{3} [TDIW] +)?(?:srv|slot|que|res|cmn|spec) +[\w()~]+:(?: operator\(\):)?
    \d+\.\d\d\.\d{3}\.\d{3} [TDIW] +(?:[\w~]+:)?
    (?:INFO|VERB|DEBUG) \[ *\w+\]
    \[(?:INFO|DEBUG)\] ?(?:\[[^\]]*\])*
    ~?(?:llama|llm|ggml|gguf|load|print|common|system|alloc|sched|graph|clip|mtmd|state|set|init|attach)_\w+:
    (?:main|load|init|build|decode|encode|generate|update|reasoning-budget) ?:
"""

# These list a model's properties, in words that are the model's own.
LISTINGS = ("print_info:", "llm_load_print_meta:", "llama_model_loader: - ", "load: control token", "load:   - ")

# Routine, though some of their words are alarming elsewhere.
PHRASES = r"""
    stop processing
    stopped by (?:EOS|limit)
    stopping word
    cancel task
    cleaning up before exit
    (?:stopping|stopped) llama server
    (?:waiting for )?llama(?: |-)server (?:stopped|to exit)
    stopping (?:llama-server|mlx runner subprocess)
    runner terminated and removed from list(?:, blocking)?
    attempt 0 failed: .*retrying in
    runner with (?:non-)?zero duration has gone idle
    shutting down (?:scheduler \w+ loop|runner)
    aborting (?:completion|embeddings?) request due to client closing the connection
    ignoring unload event with no pending requests
    no(?:t)? (?:unload|need to wait for VRAM recovery|implementations specified for speculative decoding)
    gpu VRAM usage didn't recover within timeout
    [Ii]nterrupted by user
    (?:slot )?context shift
    erasing old context checkpoint
    erased invalidated context checkpoint
    too close to an earlier one
    purging slot
    security: [^"]*
    see http
    \w+ kwarg: not supported by template
    matches expectation of
    \| +(?:memory breakdown|- ).*
    Chat format: .*
    example_format: .*
    (?:sampler|samplers) (?:chain|params):.*
    (?:encoding|decoding|processing) (?:image|audio)\b.*
    (?:Prompt processing|Accumulated \d+ tokens|Running (?:chat )?completion|Streaming response|Received request).*
    Client disconnected\. Stopping generation.*
"""

# Whole lines that have no logger's mark.
LINES = r"""
    [\s.=*#'`~+|{}\[\],>-]*
    \^C
    (?:[\d.]+ D )?que +\w+: terminate
    \[GIN\] [^|]*\| *(?:[123]\d\d|404|499) \|[^|]*\|[^|]*\| *[A-Z]+ +"[^"]*"
    \[GIN-debug\] .*
    INFO: +\S+ - "[A-Z]+ [^"]*" (?:[123]\d\d|404)[\w ]*
    INFO: +(?:(?:Started|Finished) server process|Waiting for application|Application \w+ complete|Uvicorn running).*
    INFO: +Shutting down
    (?:Start|Stopp)(?:ed|ing) [\w.@ -]*[Ss]ervice\.*
    [\w.@-]+\.service: (?:Deactivated successfully|Succeeded|Consumed \d.*)\.?
    [\w.@-]+\.service: Main process exited, code=(?:exited, status=0/SUCCESS|killed, status=(?:15/TERM|2/INT))
    (?:Process finished|[\w.-]+ exited) with (?:exit )?code 0
    (?:CPU|CUDA|ROCm|Metal|MTL|Vulkan|SYCL) : \w+ = \d.*
    \w+ += [\w.-]+(?:[,|] \w+ += [\w.-]+)*[ ,|]*
    (?:(?:prompt )?eval|total|load|sampl(?:e|ing)) time += .*
    (?:total|load|(?:prompt )?eval) (?:duration|count|rate): +\d.*
    (?:draft acceptance(?: rate)?|graphs reused) += .*
    statistics \w+: #calls.*
    \[ Prompt: [\d.,]+ t/s \| Generation: [\d.,]+ t/s \]
    (?:Exiting\.\.\.|Log end|Interrupted by user|\[end of text\])
    (?:sampler (?:chain|params)|sampling(?: order)?|system_info):.*
    (?:== Running in interactive mode\. ==|- (?:Press|To return|If you want|Not using system|Using system) .*)
    Llama\.generate: .*(?:prefix-match hit|cache (?:hit|miss)).*
    Llama\.(?:_create_completion|save_state): (?:cache|saving|got|allocated|copied) .*
    Model metadata: \{.*
    \{['"](?:id|model|object|choices)['"]: .*
    "(?!error")\w+": .*
    .*(?:\{%|%\}|\{\{|\}\}|<\|\w+\|>).*
    \{"(?:tid|timestamp)":[^{]*"level":"(?:INFO|VERB)".*
    (?:Processing Prompt|Generating)(?: \[\w+\])? \(\d+ / \d+ tokens\).*
    (?:Embedded (?:Kobold|API|SDUI)|Starting (?:Kobold|OpenAI|llama\.cpp)|Please connect to custom|Enabled APIs).*
    (?:Active|Inactive) Modules: .*
    (?:Input|Output): .*
    \((?:EOS token|Stop sequence|Special Stop Token) [tT]riggered.*
    INFO +(?:LOADER|TRUNCATION LENGTH|INSTRUCTION TEMPLATE): .*
    \| [^|]+(?:\|[^|]*){4,}
    (?:\S*[$#>] ?)?ollama (?:ps|list|--version|-v)
    ollama version is \S+
    NAME +ID +SIZE +.*
    \S+ +[0-9a-f]{12} +[\d.]+ [KMG]B +(?:100% GPU|\d+ \w+ ago).*
"""
