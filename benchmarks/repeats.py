"""Work that a notebook does again: a long document, a long conversation, and Run All."""

import contextlib
import os
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from pydoc_data.topics import topics
from unittest import mock

import jupyter_llm as llm
from benchmarks.contenders import LlamaServer, Ollama, Ours, interleaved, ratio, timed
from benchmarks.workloads import workloads

DOCUMENT_TOKENS = 3000
TURNS = ["Write a long story about a lighthouse.", "Now a long one about a fox.", "Describe a city at length."]
WITH_AND_WITHOUT = {"flash attention": "on", "no flash attention": "off"}


def document(path):
    """Real prose that every Python has: a part of its language reference."""
    model = llm.load(path, gpu="cpu")
    tokens = model.tokenize(" ".join(topics["specialnames"].split()))[:DOCUMENT_TOKENS]
    model.unload()
    return b"".join(token.bytes for token in tokens).decode(errors="ignore")


def said(text):
    return [{"role": "user", "content": text}]


def print_document(path, arguments):
    """Each contender has read the document before, in an earlier process. Loading is not timed."""
    text, seconds = document(path), defaultdict(list)

    def ours(stack, question):
        model = llm.load(path, gpu="cpu", threads=arguments.threads, prompt_cache="1GiB")
        stack.callback(model.unload)
        return timed(lambda: model.chat(f"{text}\n\n{question}", temperature=0, max_tokens=1).text)[0]

    def peer(kind, executable):
        def first_token(stack, question):
            server = kind(stack, path, arguments.threads, executable, *kind.SETTINGS[0])
            server.use_context(4096)
            server.ask(said("Hello"), 1, {})
            return timed(server.ask, said(f"{text}\n\n{question}"), 1, {})[0]

        return first_token

    runs = {Ours.name: ours}
    for kind, executable in ((LlamaServer, arguments.llama_server), (Ollama, arguments.ollama)):
        if executable:
            runs[kind.name] = peer(kind, executable)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, JUPYTER_LLM_CACHE_DIR=cache):
        with contextlib.ExitStack() as stack:
            ours(stack, "Sum this up.")
        for number in range(arguments.rounds):
            for name in interleaved(runs, number):
                with contextlib.ExitStack() as stack:
                    seconds[name].append(runs[name](stack, f"What does part {number} say?"))
    mine = seconds.pop(Ours.name)
    print(f"\nFirst token on a {DOCUMENT_TOKENS:,}-token document, in a new worker: {statistics.median(mine):.2f} s")
    for name, theirs in seconds.items():
        print(f"  {name}: {statistics.median(theirs):.1f} s, {ratio(theirs, mine)}")


def print_long_turn(path, arguments):
    """A new question and 64 tokens of answer, with the conversation so far in the cache."""
    history = [*said(f"Read this:\n\n{document(path)}"), {"role": "assistant", "content": "I have read it."}]
    rates = defaultdict(list)
    with contextlib.ExitStack() as stack:
        model = llm.load(path, gpu="cpu", threads=arguments.threads)
        stack.callback(model.unload)
        runs = {Ours.name: lambda chat, most: model.chat(chat, temperature=0, max_tokens=most).usage.completion_tokens}
        for setting, flag in WITH_AND_WITHOUT.items() if arguments.llama_server else ():
            flags = ["-np", "1", "-fa", flag]
            server = LlamaServer(stack, path, arguments.threads, arguments.llama_server, setting, flags)
            runs[f"llama-server, {setting}"] = lambda chat, most, server=server: server.ask(chat, most, {})[1]
        for run in runs.values():
            run([*history, *said("Hello")], 1)
        for number in range(arguments.rounds):
            for name in interleaved(runs, number):
                seconds, tokens = timed(runs[name], [*history, *said(TURNS[number % len(TURNS)])], 64)
                rates[name].append(tokens / seconds)
    mine = rates.pop(Ours.name)
    print(f"\nA turn {DOCUMENT_TOKENS:,} tokens into a conversation: {statistics.median(mine):.1f} tokens/s")
    for name, theirs in rates.items():
        print(f"  {name}: {statistics.median(theirs):.1f} tokens/s, {ratio(mine, theirs)}")


def print_run_all(path, arguments):
    """Ten turns of a conversation and a map of 64 rows, and the same cells again after a restart."""
    first, second = [], []
    with contextlib.ExitStack() as stack:
        kernel = Ours(stack, path, arguments.threads)
        for number in range(arguments.rounds):
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "answers.jsonl")
            rows = workloads(300 + number)["labels"].prompts
            cells = [f"%%chat --max-tokens 1000 --stop .\nTell me fact {number}{n} about the sea." for n in range(10)]
            cells.append("%%llm_map table --out labels --choices positive,negative,neutral\n{{text}}")
            for seconds in (first, second):
                kernel.restart()
                kernel.cell(f"%config LLMMagics.checkpoint = {str(file)!r}")
                kernel.cell(f"import pandas\ntable = pandas.DataFrame({{'text': {rows!r}}})")
                seconds.append(sum(timed(kernel.cell, code)[0] for code in cells))
    times = f"{statistics.median(first):.1f} s, and then {statistics.median(second):.2f} s"
    print(f"\nRun All, with ten chats and a map: {times}, {ratio(first, second)}")
