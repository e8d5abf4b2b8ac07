"""The default thread count against each fixed one: idle, beside busy processes, and beside a second worker."""

import argparse
import contextlib
import itertools
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import jupyter_llm as llm
from benchmarks.contenders import interleaved, ratio, timed
from jupyter_llm.files.resolve import resolve
from jupyter_llm.hardware.host import default_threads

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
ADAPTIVE, SPINNING = "default", "every core, spinning"
OPENMP_DEFAULT_SPINS = "300000"
SETTLING_SECONDS = 0.5
# Busy processes, and workers.
LOADS = {"Idle": (0, 1), "One busy process": (1, 1), "Two busy processes": (2, 1), "Two workers": (0, 2)}
_nonces = itertools.count(1000)


def answer(model):
    start = f"{next(_nonces)}. Once upon a time"
    return model.complete(start, regex="[a-z ]{2000}", max_tokens=128).usage.completion_tokens


def prompt(model):
    return model.chat(f"{next(_nonces)} " + "The quick brown fox jumps. " * 100, max_tokens=1).usage.prompt_tokens


def rows(model):
    prompts = [f"{next(_nonces)}: is the sky blue on day {day}?" for day in range(32)]
    return len(model.map(prompts, choices=["yes", "no"]))


def embeddings(model):
    return len(model.embed([f"On day {day}, the shop sold a great many pears." for day in range(256)]))


def image(model):
    pixels = np.random.default_rng(next(_nonces)).integers(0, 256, (64, 64, 3), np.uint8)
    return model.chat("What is this?", images=[pixels], max_tokens=1).usage.prompt_tokens


WORKS = {
    answer: (CHAT, {}),
    prompt: (CHAT, {}),
    rows: (CHAT, {}),
    embeddings: ("sentence-transformers/all-MiniLM-L6-v2", {}),
    image: ("HuggingFaceTB/SmolVLM-256M-Instruct:Q8_0", {"image_tokens": 64}),
}


@contextlib.contextmanager
def busy_processes(number):
    with contextlib.ExitStack() as stack:
        for _ in range(number):
            command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def load_apart(stack, source, options, setting):
    """From a copy of the file, so that it gets a worker of its own."""
    copy = shutil.copy(source.path, Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.gguf"))
    threads = {ADAPTIVE: None, SPINNING: default_threads()}.get(setting, setting)
    with mock.patch.dict(os.environ, {"GOMP_SPINCOUNT": OPENMP_DEFAULT_SPINS} if setting == SPINNING else {}):
        model = llm.load(copy, gpu="cpu", threads=threads, projector=source.projector, **options)
    stack.callback(model.unload)
    return model


def rate(work, models):
    with ThreadPoolExecutor(len(models)) as pool:
        seconds, amount = timed(lambda: sum(pool.map(work, models)))
    return amount / seconds


def measure(work, counts, loads, rounds):
    """By load and setting, a rate for each round."""
    name, options = WORKS[work]
    source, rates = resolve(name), defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        copies = range(max(workers for _, workers in loads.values()))
        models = {each: [load_apart(stack, source, options, each) for _ in copies] for each in (ADAPTIVE, *counts)}
        models[SPINNING] = [load_apart(stack, source, options, SPINNING)]
        for model in itertools.chain(*models.values()):
            work(model)
        for number, (load, (processes, workers)) in itertools.product(range(rounds), loads.items()):
            settings = [ADAPTIVE, SPINNING] if load == "Idle" else [ADAPTIVE, *counts]
            with busy_processes(processes):
                time.sleep(SETTLING_SECONDS)
                for setting in interleaved(settings, number):
                    rates[load][setting].append(rate(work, models[setting][:workers]))
    return rates


def main():
    by_name = {work.__name__: work for work in WORKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("jupyter_llm").setLevel(logging.ERROR)
    most = default_threads()
    counts = sorted({1, max(1, most // 2), max(1, most - 2), max(1, most - 1), most})
    loads = {name: LOADS[name] for name in arguments.loads}
    print(f"| Work | {' | '.join(loads)} |\n|---|{'---|' * len(loads)}")
    for name in arguments.only:
        cells = []
        for by_setting in measure(by_name[name], counts, loads, arguments.rounds).values():
            ours = by_setting.pop(ADAPTIVE)
            best = max(by_setting.values(), key=statistics.median)
            cells.append(f"{statistics.median(ours):.3g}/s, {ratio(ours, best)}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
