"""The soak's clients, and what is done to them."""

import contextlib
import faulthandler
import logging
import multiprocessing
import os
import random
import re
import time
from collections import Counter

import psutil

import jupyter_llm as llm
from jupyter_llm.core.runtime import runtime_dir
from jupyter_llm.manager import status
from tests.soak.operations import Client
from tests.support.helpers import eventually

CLIENTS = 4
HANG_SECONDS = 120


def client(seed, operations, world, journal):
    logging.disable(logging.WARNING)
    actor, process, baseline, tried = Client(random.Random(seed), world), psutil.Process(), None, set()
    for _ in range(operations):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        outcome = kind = actor.choose()
        try:
            getattr(actor, kind)()
        except llm.LLMError as problem:
            assert problem.finding.id != "internal-error", problem
            outcome = problem.finding.id
        with journal.open("a") as file:
            print(outcome, file=file)
        if outcome == kind and kind not in tried:  # the first of each kind may import modules
            tried.add(outcome)
            baseline = process.memory_info().rss
    eventually(lambda: process.num_fds() < 25 and process.num_threads() < 25)
    assert baseline is None or process.memory_info().rss - baseline < 20 << 20


def spin():
    while True:
        pass


def fill_for_a_while(disk, seconds):
    filler = disk / "filler"
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        while file.write(bytes(1 << 16)):
            pass
    time.sleep(seconds)
    filler.unlink(missing_ok=True)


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


def soak(operations, seed, world, folder, *, fills):
    dice, tally, share = random.Random(seed), Counter(), operations // CLIENTS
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
                arguments = dice.getrandbits(32), share - len(done), world, journal
                clients[number] = multiprocessing.get_context("spawn").Process(
                    target=client, args=arguments, daemon=True
                )
                clients[number].start()
        time.sleep(0.3 + dice.random())
        if fills and dice.random() < 0.2:
            fill_for_a_while(world.disk, 1 + 3 * dice.random())
            tally["disk filled"] += 1
        tally[disturb(dice, clients)] += 1

    logging.disable(logging.WARNING)
    last = Client(dice, world)  # undisturbed, so all that was stored must work
    for check in (last.replay, last.prompt_cache, last.index, last.image) * 3:
        check()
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
    left = [name for name in os.listdir(runtime) if not re.fullmatch(r"(registry|planning|replicas)\.lock", name)]
    assert not llm.ps(), left
    assert not left, left
    return tally
