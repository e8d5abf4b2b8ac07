"""`/metrics`, in Prometheus's text format."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from ...core.json_values import JsonObject
from ...manager import status
from .route import Route


def _family(name: str, kind: str, about: str, samples: Iterable[tuple[dict[str, object], float]]) -> str:
    lines = [f"# HELP jupyter_llm_{name} {about}", f"# TYPE jupyter_llm_{name} {kind}"]
    for labels, value in samples:
        escaped = {
            key: str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            for key, text in labels.items()
        }
        spelt = ",".join(f'{key}="{text}"' for key, text in escaped.items())
        lines.append(f"jupyter_llm_{name}{f'{{{spelt}}}' if spelt else ''} {value}")
    return "\n".join(lines) + "\n"


class Metrics(Route):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        gateway, workers = self.gateway, await asyncio.to_thread(status.statuses)
        families = [
            _family(
                "responses_total",
                "counter",
                "Responses sent.",
                (({"route": r, "status": s}, n) for (r, s), n in gateway.responses.items()),
            ),
            _family(
                "tokens_total",
                "counter",
                "Tokens served.",
                (({"model": m, "kind": k.removesuffix("_tokens")}, n) for (m, k), n in gateway.tokens.items()),
            ),
            _family("open_requests", "gauge", "Requests in progress here.", [({}, gateway.open_requests)]),
            _family(
                "worker_requests",
                "gauge",
                "Requests on each worker, from any client.",
                (
                    ({"model": w.name, "pid": w.pid, "state": state}, n)
                    for w in workers
                    for state, n in (("running", w.running), ("waiting", w.waiting))
                ),
            ),
            _family(
                "worker_memory_bytes",
                "gauge",
                "Measured memory of each worker.",
                (
                    ({"model": w.name, "pid": w.pid, "device": d.name}, d.total)
                    for w in workers
                    if w.placement
                    for d in w.placement.devices
                ),
            ),
        ]
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.write("".join(families).encode(errors="replace"))
