"""One-shot jobs for callers that need the engine. See `core.process.run_job`."""

from __future__ import annotations

import functools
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
from ..core.options import BATCH
from ..protocol.record import Layout, ProjectorLayout
from .engine import ggml
from .engine.measure import read_companions
from .engine.model import Engine, EngineError, load_vocabulary, quantise
from .engine.vocab import Vocab, token_texts

# The sizes of one family may pad their vocabularies differently, and rename the first tokens.
_PADDING_TOKENS = 256
_CONTROL_TOKENS = 5


def dry_run(path: str, layout: dict[str, Any], contexts: list[int]) -> dict[str, Any]:
    """The engine's log of loading the model, and of making each context, with nothing allocated."""
    planned = msgspec.convert(layout, Layout)
    log = ggml.start(needs_cards=bool(planned.cards))
    model = Engine(path, planned, dry=True)
    loading = log.take()
    logs = []
    for ctx in contexts:
        model.open(replace(planned, ctx=ctx))
        logs.append(log.take())
    return {"loading": loading, "contexts": logs, "vocabulary": model.vocabulary_size, "window": model.window}


def size_projector(path: str, projector: str, limits: list[int], named: bool) -> list[dict[str, Any]]:
    """What a projector needs under each limit on an image's tokens. Unless `named`, a limit only ever lowers its own.

    The engine has no dry run for a projector, so it is loaded, on the CPU.
    """
    from .engine.projector import Projector

    log = ggml.start(needs_cards=False)
    model = Engine(path, Layout(ctx=0, parallel=1), dry=True)

    @functools.cache
    def size_with(limit: int | None) -> dict[str, Any]:
        log.take()
        loaded = Projector(model, ProjectorLayout(projector, image_tokens=limit), threads=1)
        memory = read_companions(log.take())[0].on("", "")
        most = loaded.most_tokens()
        causal = loaded.causal
        loaded.close()
        return {"weights": memory.weights, "compute": memory.compute, "limit": limit, "most": most, "causal": causal}

    own = size_with(None)
    if not (own["causal"] or named):
        limits = [min(limit, BATCH) for limit in limits]
    return [own, *(size_with(limit) if named or limit < own["most"] else own for limit in limits)]


def compare_vocabularies(path: str, draft: str) -> dict[str, str]:
    ggml.start(needs_cards=False)
    own, drafts = (token_texts(load_vocabulary(each)) for each in (path, draft))
    if abs(len(own) - len(drafts)) > _PADDING_TOKENS:
        return {"difference": f"It has {len(drafts):,} tokens, and the model has {len(own):,}"}
    for token in range(_CONTROL_TOKENS, min(len(own), len(drafts))):
        if own[token] != drafts[token]:
            return {"difference": f"Its token {token} is {drafts[token]!r}, and the model's is {own[token]!r}"}
    return {"difference": ""}


def convert_projector(folder: str, name: str, target: str) -> None:
    from ..files.convert import write

    write.convert_projector(Path(folder), name, Path(target))


def convert_adapter(folder: str, head_size: int, target: str) -> None:
    from ..files.convert import write

    write.convert_adapter(Path(folder), head_size, Path(target))


def convert(folder: str, name: str, target: str) -> None:
    from ..files.convert import write

    def tokenize(path: Path, texts: Iterable[str]) -> list[list[int]]:
        vocab = Vocab(load_vocabulary(str(path)))
        return [vocab.encode(text, controls=True) for text in texts]

    ggml.start(needs_cards=False)
    write.convert(Path(folder), name, Path(target), tokenize)


_DEVICE_JOBS = (ggml.survey, ggml.survey_remote, ggml.serve_rpc)
_MODEL_JOBS = (dry_run, size_projector, compare_vocabularies, convert, convert_projector, convert_adapter, quantise)
_JOBS: dict[str, Any] = {job.__name__: job for job in (*_DEVICE_JOBS, *_MODEL_JOBS)}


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
