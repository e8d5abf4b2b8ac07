"""What the host costs beside a fast card, and what more cards add. The cards are simulated, so no figure is a GPU's.

python run.py python -m benchmarks.hollow --llama-server PATH
"""

import argparse
import contextlib
import os
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jupyter_llm as llm
from benchmarks.contenders import LlamaServer, interleaved, ratio, timed
from tests.support import simulated_gpus
from tests.support.engine_source import engine_source
from tests.support.simulated_gpus import hollow_model

TOKENS = 200
SAMPLED = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
SCHEMA = {
    "type": "object",
    "properties": {"mood": {"enum": ["good", "bad"]}, "title": {"type": "string"}, "summary": {"type": "string"}},
    "required": ["mood", "title", "summary"],
    "additionalProperties": False,
}
WORK = {
    "One answer, sampled": (1, SAMPLED),
    "16 answers, greedy": (16, {"temperature": 0}),
    "16 answers, sampled": (16, SAMPLED),
    "16 answers, sampled under a schema": (16, SAMPLED | {"schema": SCHEMA}),
}


def ours(model, prompts, options):
    replies = [model.chat(prompt, max_tokens=TOKENS, think=False, **options) for prompt in prompts]
    return sum(reply.usage.completion_tokens for reply in replies)


def theirs(server, prompts, options):
    """Raw completions, as its chat parser refuses the noise that a hollow card writes."""
    body = {"n_predict": TOKENS, "response_fields": ["tokens_predicted"]}
    body |= {"json_schema" if name == "schema" else name: value for name, value in options.items()}
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda prompt: server.post("/completion", body | {"prompt": prompt}), prompts)
        return sum(reply["tokens_predicted"] for reply in replies)


def print_sampling(path, executable, rounds):
    rates = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        model = llm.load(path, gpu=0, ctx=8192)
        stack.callback(model.unload)
        runs = {"jupyter-llm": lambda *work: ours(model, *work)}
        if executable:
            servers = {slots: start_server(stack, path, executable, slots) for slots in (1, 16)}
            runs["llama-server"] = lambda prompts, options: theirs(servers[len(prompts)], prompts, options)
        for run in runs.values():
            run(["Warm up."], SAMPLED | {"schema": SCHEMA})
        for number in range(rounds):
            for title, (answers, options) in WORK.items():
                prompts = [f"{number} {title}: story {n}." for n in range(answers)]
                for name in interleaved(runs, number):
                    seconds, tokens = timed(runs[name], prompts, options)
                    rates[title][name].append(tokens / seconds)
    print("| Tokens/s | jupyter-llm | llama-server | Ratio | Of our greedy rate |\n|---|---|---|---|---|")
    for title, (answers, _) in WORK.items():
        mine, peer = rates[title]["jupyter-llm"], rates[title]["llama-server"]
        against_peer = f"{statistics.median(peer):,.0f} | {ratio(mine, peer)}" if peer else " | "
        against_greedy = ratio(mine, rates["16 answers, greedy"]["jupyter-llm"]) if answers > 1 else ""
        print(f"| {title} | {statistics.median(mine):,.0f} | {against_peer} | {against_greedy} |")


def start_server(stack, path, executable, slots):
    """Without its cache of idle prompts, whose copying would halve its speed here."""
    with pytest.MonkeyPatch.context() as patch:
        libraries = simulated_gpus.build()
        patch.setenv("LD_PRELOAD", str(libraries / "libllama.so"))
        patch.setenv("LD_LIBRARY_PATH", f"{Path(executable).parent}{os.pathsep}{libraries}")
        patch.setenv("CUDA_VISIBLE_DEVICES", "1")
        return LlamaServer(
            stack, path, 2, executable, "", ["-np", str(slots), "-kvu", "-ngl", "99", "--cache-ram", "0"]
        )


def print_replicas(path, rounds):
    rates = defaultdict(list)
    for number in range(rounds):
        for copies in interleaved([1, 4], number):
            model = llm.load(path, gpu=list(range(copies)), replicas=copies, ctx=8192)
            rows = [f"{number}: describe item {n}." for n in range(256)]
            seconds, _ = timed(model.map, rows, max_tokens=16)
            rates[copies].append(len(rows) / seconds)
            model.unload()
    one, four = (statistics.median(rates[copies]) for copies in (1, 4))
    print(f"\nA map at 40 ms a step: {four:.1f} rows/s on four cards, {one:.1f} on one: {ratio(rates[4], rates[1])}")


def print_draft(path, draft, rounds):
    rates = defaultdict(list)
    for number in range(rounds):
        for chosen in interleaved([False, draft], number):
            model = llm.load(path, gpu=0, ctx=8192, draft=chosen)
            seconds, tokens = timed(ours, model, [f"Story {number}."], SAMPLED)
            rates[chosen].append(tokens / seconds)
            model.unload()
    alone, drafted = (statistics.median(rates[chosen]) for chosen in (False, draft))
    print(f"\n{drafted:.0f} tokens/s with a draft, {alone:.0f} without: {ratio(rates[draft], rates[False])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", help="one built from the same source, with shared libraries")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["sampling", "replicas", "draft"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_LLM_RUNTIME_DIR", f"{folder}/runtime")
        simulated_gpus.use(patch, Path(folder, "ledger"), ",".join(["H100:81559:9.0"] * 4), hollow=True)
        path = Path(folder, "qwen3-4b.gguf")
        hollow_model.write(engine_source(), "qwen3-4b", path)
        if arguments.only in (None, "sampling"):
            print_sampling(path, arguments.llama_server, arguments.rounds)
        if arguments.only in (None, "replicas"):
            patch.setenv("SIM_GPUS_HOLLOW", "40")
            print_replicas(path, arguments.rounds)
        if arguments.only in (None, "draft"):
            patch.setenv("SIM_GPUS_HOLLOW", "25")
            patch.setenv("SIM_GPUS_DRAFT", "3,0.75")
            hollow_model.write(engine_source(), "qwen3-0.6b", Path(folder, "qwen3-0.6b.gguf"))
            print_draft(path, Path(folder, "qwen3-0.6b.gguf"), arguments.rounds)


if __name__ == "__main__":
    main()
