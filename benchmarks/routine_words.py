"""Prints the words of the engines' routine messages, for `jupyter_llm/logs/rules/routine_words.txt`.

    python -m benchmarks.routine_words SOURCE...

Each source is a checkout of Ollama, or llama-cpp-python's unpacked source distribution. A message is routine if it is
logged below the level of a warning, and none of its words is alarming.
"""

import re
import sys
import textwrap
from pathlib import Path

from benchmarks.errors import C_FORMAT, STRING, messages
from jupyter_llm.logs.parse.routine import words_of

C_CALLS = {
    rf"\b(?:[A-Z]{{3}}_(?:INF|DBG|TRC)|(?:LLAMA_|GGML_)?LOG_(?:INFO|DEBUG|VERBOSE|TEE))\((?:[\w*]+, )?"
    rf'(?:"%s(?:\\n)?",\s*)?\s*{C_FORMAT}': ""
}
GO_CALLS = {rf"(?:slog\.(?:Info|Debug)|logutil\.Trace)\((?:fmt\.Sprintf\()?(?P<text>{STRING})": ""}
LLAMA_CPP = [
    "*/server/server*.cpp", "tools/main/main.cpp", "examples/main/main.cpp", "tools/completion/completion.cpp",
    "tools/mtmd/mtmd*.cpp", "common/common.cpp", "common/sampling.cpp", "common/speculative.cpp",
    "common/reasoning*.cpp", "llama.cpp", "src/llama.cpp", "src/llama-context.cpp", "src/llama-kv-cache*.cpp",
    "src/llama-sampl*.cpp", "ggml/src/ggml-alloc.c", "ggml/src/ggml-metal/ggml-metal-*.*",
]  # fmt: skip
OLLAMA = ["server/*.go", "llm/*.go", "discover/*.go", "gpu/*.go", "runner/**/*.go", "ml/**/*.go", "x/mlxrunner/*.go"]
ALARMING = re.compile(
    r"no|not|non|never|cannot|couldn|doesn|didn|won|unable|without|too|out|down|gone|lost|missing|bad|wrong|low|dead"
    r"|(?:fail|err|warn|abort|crash|kill|die|stop|exit|quit|terminat|shut|clos|interrupt|signal|disconnect|restart"
    r"|hang|hung|stall|stuck|timeout|timed|invalid|unknown|unexpected|unsupported|unavailable|insufficient|exceed"
    r"|corrupt|broke|refus|reject|denied|panic|fatal|fault|overflow|oom|exception|incompatib|mismatch|retry|drop"
    r"|exhaust|unhealthy|unrecogni|malformed|problem|bug|declin|ended|pressure|lack)\w*"
)


def main():
    found = []
    for source in map(Path, sys.argv[1:]):
        found += messages(source / "vendor/llama.cpp", LLAMA_CPP, C_CALLS, fewest_words=1)
        found += messages(source, OLLAMA, GO_CALLS, fewest_words=1)
    routine = [words for words in map(words_of, found) if not any(map(ALARMING.fullmatch, words))]
    print(textwrap.fill(" ".join(sorted({word for words in routine for word in words})), 120))


if __name__ == "__main__":
    main()
