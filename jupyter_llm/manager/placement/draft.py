"""Whether a smaller model can guess for another, and how much memory it then needs."""

from __future__ import annotations

from ...core.findings import LLMError, error
from ...core.process import run_job
from ...core.storage import digest, read_memo, stamps_of, write_memo
from ...files.check import ModelInfo
from ...logs.diagnose.judge import explain
from ..devices.inventory import pin
from .footprint import Footprint, measure_footprint

_SECONDS = 120.0


def measure_draft(draft: ModelInfo, model: ModelInfo, footprint: Footprint, version: object) -> Footprint:
    """`footprint` is the model's, and `version` stands for its files and the engine build."""
    if draft.embeds or model.embeds:
        raise _refusal(draft, "an embedding model writes no text")
    both = [version, stamps_of(draft.parts)]
    own = measure_footprint(draft, "f16", both)
    if any(kind == "recurrent" for kind, _ in (*footprint.caches, *own.caches)):
        raise _refusal(draft, "a recurrent or hybrid model cannot take back a wrong guess")
    difference = _difference_in_vocabulary(draft, model, both)
    if difference:
        raise _refusal(draft, f"it has another vocabulary. {difference}")
    return own


def _difference_in_vocabulary(draft: ModelInfo, model: ModelInfo, version: object) -> str:
    memo = f"vocabularies-{digest(version)}"
    known = read_memo(memo)
    if not known:
        arguments = {"path": str(model.parts[0]), "draft": str(draft.parts[0])}
        outcome = run_job("compare_vocabularies", arguments, env=pin([])[0], timeout=_SECONDS)
        if not outcome.ok:
            raise explain(outcome.log, "load-failed")
        known = outcome.result
        write_memo(memo, known)
    return str(known["difference"])


def _refusal(draft: ModelInfo, reason: str) -> LLMError:
    return error("draft-unusable", f"{draft.parts[0].name} cannot be this model's draft: {reason}.")
