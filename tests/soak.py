"""Clients do random work on two models while workers and clients are killed, stopped, suspended and cleaned up after.

python run.py python -m tests.soak [--operations 2000] [--seed 0]

It fails on a hang, an answer delivered to the wrong request, any exception but LLMError, growth in a client's
memory or descriptors, and any process or file left at the end.
"""

import argparse
import asyncio
import contextlib
import faulthandler
import logging
import multiprocessing
import os
import pickle
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import jupyter_llm as llm
from jupyter_llm.client.reply import stream_of
from jupyter_llm.core.runtime import runtime_dir
from jupyter_llm.manager import status
from jupyter_llm.protocol.events import Answer
from tests.support.helpers import eventually
from tests.support.tiny import write_model

CLIENTS = 4
HANG_SECONDS = 120
OPERATIONS = {"load": 2, "chat": 8, "map": 3, "cancel": 3, "drop": 2, "await": 2, "pickle": 1, "unload": 1, "ps": 1}


async def gathered(model, tags):
    replies = await asyncio.gather(*(model.chat(tag, regex=f"[a-z]{tag}") for tag in tags), return_exceptions=True)
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return [reply.text[1:] for reply in replies]


def operate(dice, paths, models):
    path, (kind,) = dice.choice(paths), dice.choices(list(OPERATIONS), OPERATIONS.values())
    if kind == "load" or path not in models:
        models[path] = llm.load(path, gpu="cpu", threads=1, ctx=dice.choice([None, None, 256, 512]))
        return "load"
    model, tags = models[path], [str(dice.getrandbits(40)) for _ in range(3)]
    if kind == "chat":  # each answer must end in its own request's tag
        replies = [model.chat(tag, regex=f"[a-z]{{5}}{tag}") for tag in tags]
        assert ["".join(reply)[5:] for reply in replies] == tags
    elif kind == "map":  # row n is too long exactly when n is odd
        results = model.map([tag * (1000 if n % 2 else 1) for n, tag in enumerate(tags * 2)], regex=f"[a-z]{tags[0]}")
        assert [result and result[1:] for result in results] == [tags[0], None] * 3
    elif kind == "cancel":
        reply = model.chat(tags[0])
        time.sleep(dice.random() / 20)
        reply.cancel()
        assert reply.finish_reason in ("cancelled", "length")
    elif kind == "drop":
        stream = stream_of(model.chat(tags[0]))
        assert stream.result(Answer).finish_reason == "cancelled"
    elif kind == "await":
        assert asyncio.run(gathered(model, tags)) == tags
    elif kind == "pickle":
        copy = pickle.loads(pickle.dumps(model))
        assert copy.chat(tags[0], regex=tags[0]).text == tags[0]
        copy.unload()
    elif kind == "unload":
        model.unload()
    else:
        llm.ps()
    return kind


def client(seed, operations, paths, journal):
    logging.disable(logging.WARNING)
    dice, models, process, baseline = random.Random(seed), {}, psutil.Process(), None
    for number in range(operations):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            outcome = operate(dice, paths, models)
        except llm.LLMError as problem:
            outcome = problem.finding.id
        with journal.open("a") as file:
            print(outcome, file=file)
        if number == 10:
            baseline = process.memory_info().rss
    eventually(lambda: process.num_fds() < 25 and process.num_threads() < 15)
    assert baseline is None or process.memory_info().rss - baseline < 20 << 20


def disturb(dice, clients):
    """Returns what it did."""
    workers = [worker.record.pid for worker in status.Registry().workers()]
    kind, pids = dice.choice(
        [("worker", workers)] * 2 + [("client", [c.pid for c in clients.values() if c.is_alive()])]
    )
    with contextlib.suppress(psutil.Error, IndexError):
        victim = psutil.Process(dice.choice(pids))
        if kind == "worker" and dice.random() < 0.15:
            status.stop(victim.pid, wait=0)
            return "worker stopped"
        if kind == "worker" and dice.random() < 0.15:
            for path in runtime_dir().glob(f"*.{dice.choice(['sock', 'json', 'log'])}"):
                path.unlink(missing_ok=True)
            return "files cleaned"
        if dice.random() < 0.4:
            victim.kill()
            return f"{kind} killed"
        victim.suspend()
        time.sleep(dice.random() * 2)
        victim.resume()
        return f"{kind} suspended"
    return "nobody disturbed"


def soak(operations, seed, folder):
    dice, tally, share = random.Random(seed), Counter(), operations // CLIENTS
    paths = [write_model(folder / f"{kind}.gguf", kind, layers=2) for kind in ("plain", "recurrent")]
    journals = {number: folder / f"journal-{number}" for number in range(CLIENTS)}
    clients = {}
    while journals:
        for number, journal in list(journals.items()):
            running = clients.get(number)
            if running and running.is_alive():
                continue
            assert not running or running.exitcode in (0, -9), "a client failed: see above"
            done = journal.read_text().split() if journal.exists() else []
            if len(done) >= share:
                tally.update(done)
                del journals[number]
            else:
                arguments = dice.getrandbits(32), share - len(done), paths, journal
                clients[number] = multiprocessing.get_context("spawn").Process(
                    target=client, args=arguments, daemon=True
                )
                clients[number].start()
        time.sleep(0.3 + dice.random())
        tally[disturb(dice, clients)] += 1

    for worker in llm.ps():
        assert status.stop(worker.pid)
    runtime = os.environ["JUPYTER_LLM_RUNTIME_DIR"]

    def ours(process):
        with contextlib.suppress(psutil.Error):
            return (
                "jupyter_llm.worker" in " ".join(process.cmdline())
                and process.environ().get("JUPYTER_LLM_RUNTIME_DIR") == runtime
            )

    eventually(lambda: not any(map(ours, psutil.process_iter())), 90)
    assert not llm.ps() and set(os.listdir(runtime)) <= {"registry.lock", "planning.lock"}, os.listdir(runtime)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"JUPYTER_LLM_RUNTIME_DIR": f"{scratch}/run", "JUPYTER_LLM_CACHE_DIR": f"{scratch}/cache"}
        print(dict(soak(chosen.operations, chosen.seed, Path(scratch)).most_common()))
