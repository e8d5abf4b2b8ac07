"""What share of the engines' own error messages the doctor recognises.

    python -m benchmarks.errors --llama-cpp-python SOURCE --ollama SOURCE [--list]

Messages are read from the files that load and run models, their placeholders are filled, and each is given to the
doctor alone, as its program prints it. Each distinct message counts once, however rare it is.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import jupyter_llm as llm

STRING = r'"(?:[^"\\\n]|\\.)*"'
C_FORMAT = rf"(?P<text>{STRING}(?:\s*(?:{STRING}|PRI\w+))*)"
# Each way to report an error, with what the program prints before the message.
C_CALLS = {
    rf"(?:LLAMA_LOG_ERROR|GGML_LOG_ERROR|LOG_ERR)\(\s*{C_FORMAT}": "",
    rf"(?:SRV_ERR|COM_ERR)\(\s*(?:\"%s\",\s*)?{C_FORMAT}": "0.00.100.000 E srv  run: ",
    rf"throw std::runtime_error\(\s*(?:(?:string_)?format\(\s*)?{C_FORMAT}": "what():  ",
    rf"send_error\([\w.*>-]+,\s*(?:string_format\(\s*)?{C_FORMAT}": "srv    send_error: task id = 1, error: ",
}
GO_CALLS = {
    rf"(?:fmt\.Errorf|errors\.New)\((?P<text>{STRING})": "Error: ",
    rf"slog\.Error\((?P<text>{STRING})": "time=2026-01-01T10:00:00.000Z level=ERROR source=server.go:1 msg=",
}
PYTHON_CALLS = {rf"raise \w+Error\(\s*f?(?P<text>{STRING})": "ValueError: "}
LLAMA_CPP = [
    "src/llama.cpp", "src/llama-model*.cpp", "src/llama-context.cpp", "src/llama-kv-cache*.cpp", "src/llama-mmap.cpp",
    "src/llama-memory*.cpp", "src/llama-vocab.cpp", "src/llama-adapter.cpp", "src/llama-batch.cpp",
    "src/llama-grammar.cpp", "ggml/src/gguf.cpp", "ggml/src/ggml-alloc.c", "ggml/src/ggml-backend*.cpp",
    "common/common.cpp", "common/download.cpp", "tools/server/server.cpp", "tools/server/server-context.cpp",
    "tools/server/server-http.cpp",
]  # fmt: skip
BACKENDS = ["ggml/src/ggml-*/ggml-*.c*", "ggml/src/ggml-*/ggml-*.m"]
OLLAMA = ["llm/*.go", "discover/*.go", "runner/*/*.go", "server/sched.go", "server/download.go", "server/images.go"]
OUTCOMES = ("cause named", "cause guessed", "shown as unexplained", "not shown", "called healthy")


def filled(literal):
    text = "".join(part[1:-1] if part.startswith('"') else "d" for part in re.findall(rf"{STRING}|PRI\w+", literal))
    text = re.sub(r"^(\\n)*%s(?=:)", "llama_function", text)
    text = re.sub(r"%[-+#\d.*]*(?:ll|l|z|h)?[duixXfgp]", "7", text)
    text = re.sub(r"%[-+#\d.*]*[svwqTc]|\{[^{}]*\}", "x", text)
    return text.replace("\\n", " ").replace('\\"', '"').replace("\\'", "'").strip()


def messages(root, patterns, calls, fewest_words=2):
    found = {}
    for path in sorted(path for pattern in patterns for path in root.glob(pattern) if "_test" not in path.name):
        source = path.read_text(errors="replace")
        for call, prefix in calls.items():
            for match in re.finditer(call, source):
                text = filled(match["text"])
                if len(re.findall(r"[A-Za-z]{2,}", text.removeprefix("llama_function"))) >= fewest_words:
                    found.setdefault(text, prefix + text)
    return list(found.values())


def outcome(line):
    report = llm.doctor(log=f"{line}\n")
    if report.verdict == "explained":
        return "cause guessed" if "is a guess" in report.findings[0].summary else "cause named"
    if any(found.severity != "info" for found in report.findings):
        return "shown as unexplained"
    return "called healthy" if report.verdict == "healthy" else "not shown"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-cpp-python", type=Path, required=True, help="Its unpacked source distribution.")
    parser.add_argument("--ollama", type=Path, required=True, help="A checkout of Ollama.")
    parser.add_argument("--list", action="store_true", help="Print each message whose cause is not named.")
    arguments = parser.parse_args()
    engine = arguments.llama_cpp_python / "vendor/llama.cpp"
    groups = {
        "llama.cpp and its server": messages(engine, LLAMA_CPP, C_CALLS),
        "llama.cpp's backends": messages(engine, BACKENDS, C_CALLS),
        "Ollama": messages(arguments.ollama, OLLAMA, GO_CALLS),
        "llama-cpp-python": messages(
            arguments.llama_cpp_python, ["llama_cpp/llama.py", "llama_cpp/_*.py"], PYTHON_CALLS
        ),
    }
    print(f"| Source | Messages | {' | '.join(map(str.capitalize, OUTCOMES))} |\n{'|---' * 7}|")
    for name, lines in groups.items():
        outcomes = {line: outcome(line) for line in lines}
        counts = Counter(outcomes.values())
        print(f"| {name} | {len(lines)} | {' | '.join(f'{counts[kind] / len(lines):.0%}' for kind in OUTCOMES)} |")
        if arguments.list:
            print(*(f"{kind}: {line}" for line, kind in outcomes.items() if kind != "cause named"), sep="\n")


if __name__ == "__main__":
    main()
