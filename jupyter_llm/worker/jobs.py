"""One-shot jobs for callers that need the engine. See `core.process.run_job`."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import psutil

from ..core.findings import LLMError
from ..protocol.record import Layout
from .engine import ggml
from .engine.model import Engine, EngineError, load_vocabulary, quantise
from .engine.vocab import Vocab


def survey(measure_cuda: bool) -> dict[str, Any]:
    ggml.start(needs_cards=True)
    return ggml.survey(measure_cuda)


def survey_remote(endpoint: str) -> list[dict[str, Any]]:
    ggml.start(needs_cards=False)
    return ggml.survey_remote(endpoint)


def dry_run(path: str, layout: dict[str, Any], contexts: list[int]) -> dict[str, Any]:
    """The engine's log of loading the model, and of making each context, with nothing allocated."""
    planned = msgspec.convert(layout, Layout)
    log = ggml.start(needs_cards=bool(planned.cards))
    model = Engine(path, planned, dry=True)
    loading, logs = log.take(), []
    for ctx in contexts:
        model.open(replace(planned, ctx=ctx))
        logs.append(log.take())
    return {"loading": loading, "contexts": logs, "vocabulary": model.vocabulary_size, "window": model.window}


def convert(folder: str, name: str, target: str) -> None:
    from ..files.convert import write

    def tokenize(path: Path, texts: Iterable[str]) -> list[list[int]]:
        vocab = Vocab(load_vocabulary(str(path)))
        return [vocab.encode(text, controls=True) for text in texts]

    ggml.start(needs_cards=False)
    write.convert(Path(folder), name, Path(target), tokenize)


def serve_rpc(endpoint: str, threads: int, names: list[str]) -> None:
    ggml.start(needs_cards=bool(names)).quieten()
    ggml.serve_rpc(endpoint, threads, names)


_JOBS: dict[str, Any] = {job.__name__: job for job in (survey, survey_remote, dry_run, convert, quantise, serve_rpc)}


def _exit_with_parent() -> None:
    parent = psutil.Process().parent()
    while parent and parent.is_running() and os.getppid() == parent.pid:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # native code prints too
    try:
        answer = {"result": _JOBS[sys.argv[1]](**json.loads(sys.argv[2]))}
    except LLMError as problem:
        answer = {"finding": asdict(problem.finding)}
    except EngineError:
        os._exit(1)
    json.dump(answer, answers)
    answers.flush()
    os._exit(0)
