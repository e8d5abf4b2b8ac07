"""`/metrics`, for Prometheus."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ...core.json_values import JsonObject
from ...manager import status
from ...views.blocks import printable
from .route import Route


class Metrics(Route):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        self._workers = await asyncio.to_thread(status.statuses)
        self.set_header("Content-Type", CONTENT_TYPE_LATEST)
        self.write(generate_latest(self))

    def collect(self) -> Iterator[Metric]:
        responses = CounterMetricFamily("jupyter_llm_responses", "Responses sent.", labels=["route", "status"])
        for (route, code), number in self.gateway.responses.items():
            responses.add_metric([route, str(code)], number)
        tokens = CounterMetricFamily("jupyter_llm_tokens", "Tokens served.", labels=["model", "kind"])
        for (model, kind), number in self.gateway.tokens.items():
            tokens.add_metric([printable(model), kind.removesuffix("_tokens")], number)
        yield from (responses, tokens)
        yield GaugeMetricFamily("jupyter_llm_open_requests", "Requests in progress here.", self.gateway.open_requests)

        about = "Requests on each worker, from any client."
        requests = GaugeMetricFamily("jupyter_llm_worker_requests", about, labels=["model", "pid", "state"])
        about = "Measured memory of each worker."
        memory = GaugeMetricFamily("jupyter_llm_worker_memory_bytes", about, labels=["model", "pid", "device"])
        for worker in self._workers:
            labels = [printable(worker.name), str(worker.pid)]
            requests.add_metric([*labels, "running"], worker.running)
            requests.add_metric([*labels, "waiting"], worker.waiting)
            for device in worker.placement.devices if worker.placement else ():
                memory.add_metric([*labels, device.name], device.total)
        yield from (requests, memory)
