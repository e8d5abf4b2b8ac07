"""Finds a model that is started again and again because its options keep changing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...core.causes import Severity
from ...core.units import count
from ..parse.facts import number_in
from .attempt import Attempt
from .drafts import DraftFinding

# These follow from free memory or chance, not from what a client asked for.
_INCIDENTAL = {
    "model", "port", "n-gpu-layers", "tensor-split", "verbose", "log-disable", "parallel", "no-mmproj-offload",
}  # fmt: skip
_OLLAMA_NAMES = {
    "mlock": "use_mlock",
    "ctx-size": "num_ctx",
    "no-mmap": "use_mmap",
    "batch-size": "num_batch",
    "threads": "num_thread",
}
_TIMELINE = 20
_FLAGS_SHOWN = 4
_MAX_MODELS = 200


@dataclass
class _History:
    flags: dict[str, str] | None = None
    starts: int = 0
    reloads: int = 0
    seconds: float = 0
    first_reload_line: int = 0
    changed: Counter[str] = field(default_factory=Counter)
    timeline: list[str] = field(default_factory=list)


class Reloads:
    def __init__(self) -> None:
        self._models: dict[str, _History] = {}

    def server_restarted(self) -> None:
        for history in self._models.values():
            history.flags = None

    def add(self, attempt: Attempt) -> None:
        model = "".join(attempt.flags.get("model", "").split())
        flags = {name: "".join(value.split()) for name, value in attempt.flags.items() if name not in _INCIDENTAL}
        # Without a context size the command line was cut, or the options never arrived.
        if not model or "ctx-size" not in flags or (model not in self._models and len(self._models) >= _MAX_MODELS):
            return
        flags["ctx-size"] = _per_slot(flags["ctx-size"], attempt.flags.get("parallel", "1"))
        history = self._models.setdefault(model, _History())
        before = flags if history.flags is None else history.flags
        changed = sorted(name for name in flags.keys() | before.keys() if flags.get(name) != before.get(name))
        started = attempt.seen.get("started")
        runner = attempt.seen["runner"]
        seconds = float(started["seconds"] or 0) if started else 0
        history.flags = flags
        history.starts += 1
        if changed:
            history.reloads += 1
            history.first_reload_line = history.first_reload_line or runner.line
            history.seconds += seconds
            history.changed.update(changed)
        if (changed or history.starts == 1) and len(history.timeline) < _TIMELINE:
            changes = [f"--{name} {flags[name]}".strip() if name in flags else f"no --{name}" for name in changed]
            took = f" ({seconds:.1f} s)" if seconds else ""
            history.timeline.append(f"line {runner.line}: {runner.time} {', '.join(changes) or 'first start'}{took}")

    def drafts(self) -> Iterator[DraftFinding]:
        for history in self._models.values():
            if not history.reloads:
                continue
            flags = [name for name, _ in history.changed.most_common(_FLAGS_SHOWN)]
            summary = (
                f"One model was started {history.starts} times: {count(history.reloads, 'reload')} because "
                f"{' and '.join(f'`--{name}`' for name in flags)} changed, losing {history.seconds:.0f} s."
            )
            options = " and ".join(f"`{_OLLAMA_NAMES.get(name, name)}`" for name in flags)
            more = history.reloads + 1 - len(history.timeline)
            timeline = [*history.timeline, f"… and {more:,} more"] if more > 0 else history.timeline
            severity: Severity = "warning" if history.reloads > 1 else "info"
            yield DraftFinding(
                "reload-on-option-change", severity, summary, timeline, {"options": options}, history.first_reload_line
            )


def _per_slot(context: str, slots: str) -> str:
    """The context that the client asked for. Ollama multiplies it by as many slots as it finds room for."""
    if context.isdecimal() and slots.isdecimal():
        return str(number_in(context) // max(1, number_in(slots)))
    return context
