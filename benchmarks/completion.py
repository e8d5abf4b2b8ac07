"""Inline completion through a real Jupyter server: how soon its first text comes, and how often it is right.

Each hidden line is one of the course's. The model gets the code above it and the line's first word, as when that has
just been typed. The prefix is warm: the keystroke before has been asked about.
"""

import argparse
import json
import random
import re
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path

import nbformat

import jupyter_llm as llm
from jupyter_llm.core.options import DEFAULT_MODEL
from tests.support.lab import DIRECT, running_lab

LESSONS = sorted(Path(__file__).parents[1].glob("notebooks/1[1-9]*.ipynb"))


def hidden_lines():
    """Each with what an editor would send, and the rest of the line."""
    for lesson in LESSONS:
        cells = [cell.source for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "code"]
        cells = [cell for cell in cells[:-1] if not cell.startswith("%%")]
        for number, cell in enumerate(cells):
            for line in re.finditer(r"^( *[A-Za-z_]\w*)(\W.{3,})$", cell, re.MULTILINE):
                yield {"cells": cells[:number], "before": cell[: line.end(1)], "after": cell[line.end() :]}, line[2]


def complete(lab, cursor):
    """The seconds to its first text, and all of it."""
    request = urllib.request.Request(f"{lab.url}jupyter-llm/complete?token={lab.token}", json.dumps(cursor).encode())
    started = time.monotonic()
    pieces = [(time.monotonic() - started, json.loads(line)["text"]) for line in DIRECT.open(request)]
    return pieces[0][0] if pieces else time.monotonic() - started, "".join(text for _, text in pieces)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--lines", type=int, default=100)
    arguments = parser.parse_args()
    every = list(hidden_lines())
    chosen = sorted(random.Random(0).sample(range(len(every)), arguments.lines))
    model = llm.load(arguments.model)
    waits, right = [], 0
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home)) as lab:
        for cursor, rest in (every[number] for number in chosen):
            cursor["model"] = model.name
            earlier = urllib.request.Request(
                f"{lab.url}jupyter-llm/complete?token={lab.token}",
                json.dumps(cursor | {"before": cursor["before"][:-1]}).encode(),
            )
            with DIRECT.open(earlier) as response:  # typing on then cancels it
                response.readline()
            wait, text = complete(lab, cursor)
            waits.append(1000 * wait)
            right += text.rstrip() == rest.rstrip()
    tenths = statistics.quantiles(waits, n=10)
    print(f"{model.name}: first text in {tenths[4]:.0f} ms (nine in ten within {tenths[8]:.0f} ms)")
    print(f"{right} of {len(waits)} lines exactly, drawn from {len(every)}")
    model.unload()


if __name__ == "__main__":
    main()
