"""Runs every workload on jupyter-llm and its peers, interleaved, and prints a Markdown table.

python run.py python -m benchmarks.run --llama-server PATH --ollama PATH
"""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import jupyter_llm as llm
from benchmarks.contenders import Gateway, Library, LlamaServer, Ollama, Ours, interleaved, ratio, resident, timed
from benchmarks.embedding import print_embedding
from benchmarks.repeats import print_document, print_long_turn, print_run_all
from benchmarks.workloads import workloads

DRAFTING = "n-gram drafting"


def label(contender):
    return f"{contender.name}, {contender.setting}" if contender.setting else contender.name


def race(contenders, chosen, rounds):
    """Throughputs by workload and contender, one for each round."""
    rates = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for key, work in workloads(100 + number).items():
            entrants = [c for c in contenders if key in chosen and c.setting in ("", *work.settings)]
            for contender in interleaved(entrants, number):
                contender.run(
                    replace(work, prompts=["Hello"], max_tokens=64 if work.constraint else 1, in_kernel=False)
                )  # wakes it
                seconds, tokens = timed(contender.run, work)
                rates[key][label(contender)].append((len(work.prompts) if work.rows else tokens) / seconds)
                print(
                    f"round {number + 1}, {key}, {label(contender)}: {seconds:.2f} s, {tokens} tokens", file=sys.stderr
                )
    return rates


def print_table(rates):
    print("| Work | jupyter-llm | Best peer | Ratio (range over rounds) | Other peers |\n|---|---|---|---|---|")
    for key, by_name in rates.items():
        work, ours = workloads(0)[key], by_name.pop(Ours.name)
        drafting = {name: by_name.pop(name) for name in list(by_name) if DRAFTING in name}
        for title, peers in [(work.title, by_name), ("The same, against drafting", drafting)]:
            if peers:
                best, *others = sorted(peers, key=lambda name: -statistics.median(peers[name]))
                median = {name: statistics.median(values) for name, values in peers.items()}
                print(
                    f"| {title} | {statistics.median(ours):.3g} {'prompts' if work.rows else 'tokens'}/s "
                    f"| {best}: {median[best]:.3g} "
                    f"| {ratio(ours, peers[best])} "
                    f"| {'; '.join(f'{name}: {median[name]:.3g}' for name in others)} |"
                )


def tenth_turn(ask):
    messages = []
    for turn in range(1, 11):
        messages.append({"role": "user", "content": f"Tell me fact number {turn} about the sea."})
        seconds, text = timed(lambda: ask(messages, 1 if turn == 10 else 24))  # noqa: B023
        messages.append({"role": "assistant", "content": text})
    return seconds


def print_cold_load(path, arguments):
    """With the file, and our dry run of it, cached."""

    def ours(stack):
        stack.callback(llm.load(path, gpu="cpu").unload)

    def theirs(stack):
        LlamaServer(stack, path, arguments.threads, arguments.llama_server, "", [])

    seconds = {start: [] for start in ([ours, theirs] if arguments.llama_server else [ours])}
    for number in range(3 * arguments.rounds):
        for start in interleaved(seconds, number):
            with contextlib.ExitStack() as stack:
                seconds[start].append(timed(start, stack)[0])
    print(f"\nCold load: {statistics.median(seconds[ours]):.2f} s")
    if arguments.llama_server:
        print(f"  llama-server: {statistics.median(seconds[theirs]):.2f} s, {ratio(seconds[ours], seconds[theirs])}")


def client_memory(path):
    code = (
        "import sys, jupyter_llm; print(jupyter_llm.load(sys.argv[1]).chat('Hi', max_tokens=1).usage, "
        "flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        used = resident(client.pid)
        client.communicate(b"\n")
    return used


def print_latencies(path, threads, llama_server):
    """With nothing else loaded, and defaults all round."""
    rows = {}
    with contextlib.ExitStack() as stack:
        ours = Ours(stack, path, threads)
        seconds = tenth_turn(lambda messages, limit: ours.model.chat(messages, temperature=0, max_tokens=limit).text)
        rows["First token of a tenth turn"] = [f"{seconds:.2f} s"]
        rows["Memory (ours: worker and a client)"] = [
            f"{(resident(ours.model.pid) + client_memory(path)) / 2**20:.0f} MiB"
        ]
        extension, reattach = map(statistics.median, zip(*(ours.restart() for _ in range(3)), strict=True))
        rows |= {"`%load_ext`": [f"{extension:.2f} s"], "Reattaching after a kernel restart": [f"{reattach:.2f} s"]}
    theirs = []
    if llama_server:
        with contextlib.ExitStack() as stack:
            server = LlamaServer(stack, path, threads, llama_server, "", [])
            seconds = tenth_turn(lambda messages, limit: server.ask(messages, limit, {})[0])
            theirs = [f"{seconds:.2f} s", f"{resident(server.process.pid) / 2**20:.0f} MiB"]
    print("\n| | jupyter-llm | llama-server |\n|---|---|---|")
    for (title, (mine,)), other in itertools.zip_longest(rows.items(), theirs, fillvalue=""):
        print(f"| {title} | {mine} | {other} |")


def print_gateway(path, rounds):
    """16 streamed answers over HTTP, against the same through the Python API on the same worker."""
    model, rates = llm.load(path, gpu="cpu"), defaultdict(list)
    with contextlib.ExitStack() as stack:
        gateway = Gateway(stack, path)
        gateway.ask([{"role": "user", "content": "Hello"}], 1, {})

        def direct(work):
            return sum(
                r.usage.completion_tokens
                for r in [model.chat(p, temperature=0, max_tokens=work.max_tokens) for p in work.prompts]
            )

        for number in range(2 * rounds):
            name, run = [("http", gateway.run), ("python", direct)][(number + 1) // 2 % 2]
            seconds, tokens = timed(lambda: run(workloads(200 + number)["sixteen"]))  # noqa: B023
            rates[name].append(tokens / seconds)
    http, python = (statistics.median(rates[name]) for name in ("http", "python"))
    print(f"\nGateway: {http:.0f} tokens/s against the Python API's {python:.0f} ({http / python:.2f})")


def print_classroom(path):
    with contextlib.ExitStack() as stack:
        kernels = [Ours(stack, path, 2) for _ in range(10)]
        worker = resident(kernels[0].model.pid)
        each = statistics.mean(resident(kernel.pid) for kernel in kernels)
    print(
        f"\nTen kernels on one model: {worker / 2**20:.0f} MiB for the worker, {each / 2**20:.0f} MiB for each kernel"
    )


def print_throughput(path, arguments):
    with contextlib.ExitStack() as stack:
        common = stack, path, arguments.threads
        contenders = [Ours(*common), *([Library(*common)] if arguments.library else [])]
        needed = {""}.union(*(work.settings for key, work in workloads(0).items() if key in arguments.only))
        for kind, executable in ((LlamaServer, arguments.llama_server), (Ollama, arguments.ollama)):
            contenders += [kind(*common, executable, *s) for s in kind.SETTINGS if executable and s[0] in needed]
        print_table(race(contenders, arguments.only, arguments.rounds))


SINGLE = {
    "document": print_document,
    "turn": print_long_turn,
    "run-all": print_run_all,
    "cold": print_cold_load,
    "embedding": print_embedding,
}


def main():
    every = [*workloads(0), "latencies", "gateway", "classroom", *SINGLE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", help="one built from the same llama.cpp source, with the same flags")
    parser.add_argument("--ollama")
    parser.add_argument("--library", action="store_true", help="also `llama_cpp.Llama`")
    parser.add_argument("--sentence-transformers", help="a Python that has it, for `embedding`")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=every, default=every)
    arguments = parser.parse_args()
    path = llm.inspect("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0").parts[0]
    with tempfile.TemporaryDirectory() as runtime:
        os.environ["JUPYTER_LLM_RUNTIME_DIR"] = runtime
        if workloads(0).keys() & arguments.only:
            print_throughput(path, arguments)
        subprocess.run([sys.executable, "-m", "jupyter_llm", "stop", "--all"], check=True, capture_output=True)
        if "latencies" in arguments.only:
            print_latencies(path, arguments.threads, arguments.llama_server)
        if "gateway" in arguments.only:
            print_gateway(path, arguments.rounds)
        if "classroom" in arguments.only:
            print_classroom(path)
        for name, measure in SINGLE.items():
            if name in arguments.only:
                measure(path, arguments)
        subprocess.run([sys.executable, "-m", "jupyter_llm", "stop", "--all"], check=True, capture_output=True)


if __name__ == "__main__":
    main()
