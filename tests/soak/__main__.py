"""Clients do random work while workers and clients are killed, stopped, suspended and cleaned up after.

python run.py python -m tests.soak [--operations 2000] [--seed 0] [--busy N] [--cards] [--disk FOLDER]

It fails on a hang, a wrong answer or one delivered to the wrong request, any exception but LLMError, growth in a
client's memory or descriptors, a stored file that no longer works, and any process or file left at the end.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from jupyter_llm.core.units import GIB
from tests.soak.operations import World
from tests.soak.run import soak, spin
from tests.support import cards


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--busy", type=int, default=0, help="Keep this many cores busy, and let threads adapt.")
    parser.add_argument("--cards", action="store_true", help="Run replicas too, on real or simulated cards.")
    parser.add_argument("--disk", type=Path, help="A small file system for all that is stored. It is filled at times.")
    chosen = parser.parse_args()
    if chosen.disk and shutil.disk_usage(chosen.disk).total > GIB:
        parser.error("--disk must be a file system of at most 1 GiB, such as a tmpfs, as it will be filled")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory(dir=chosen.disk) as disk:
        os.environ.update(JUPYTER_LLM_RUNTIME_DIR=f"{disk}/run", JUPYTER_LLM_CACHE_DIR=f"{disk}/cache")
        has_cards = chosen.cards and len(cards.real_or_simulated(pytest.MonkeyPatch(), Path(scratch, "ledger"))) > 1
        world = World.make(Path(scratch), Path(disk), has_cards)
        for _ in range(chosen.busy):
            multiprocessing.get_context("spawn").Process(target=spin, daemon=True).start()
        world.adapts = bool(chosen.busy)
        tally = soak(chosen.operations, chosen.seed, world, Path(scratch), fills=bool(chosen.disk))
    print(dict(tally.most_common()))


if __name__ == "__main__":
    main()
