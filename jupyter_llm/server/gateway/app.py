"""`jupyter llm serve`: the session manager behind HTTP."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from typing import Any

from tornado import httpserver, netutil, web

from ...core.findings import invalid
from ...core.gateways import registered
from ...core.units import GIB
from . import anthropic, ollama, openai
from .infill import Infill
from .metrics import Metrics
from .route import Gateway, Health, Unknown, is_loopback

_BACKLOG = 512
_BODY_SECONDS = 120


def serve(gateway: Gateway, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` gets the address once the server listens."""
    if gateway.token is None and not is_loopback(gateway.host):
        raise invalid(f"`--no-token` would open {gateway.host} to anyone on the network.", "Use it only on 127.0.0.1.")
    if gateway.token is not None and not re.fullmatch(r"[!-~]+", gateway.token):
        raise invalid("The token is empty, or has characters that a header cannot carry.", "Use letters and digits.")
    try:
        sockets = netutil.bind_sockets(port, gateway.host, backlog=_BACKLOG)
    except OSError as problem:
        summary = f"Cannot listen on {gateway.host}:{port}: {problem.strerror}."
        raise invalid(summary, "Choose another `--host` or `--port`.") from None
    routes = {
        **openai.ROUTES,
        **ollama.ROUTES,
        **anthropic.ROUTES,
        "/infill": Infill,
        "/(?:health|v1/health)?": Health,
        "/metrics": Metrics,
        ".*": Unknown,
    }
    handlers: list[Any] = [(path, kind, {"gateway": gateway, "route": path}) for path, kind in routes.items()]

    async def run() -> None:
        # No access log: it would be most of a small request's cost, and /metrics has the counts.
        application = web.Application(handlers, log_function=lambda _: None)
        httpserver.HTTPServer(application, max_body_size=GIB, body_timeout=_BODY_SECONDS).add_sockets(sockets)
        host = f"[{gateway.host}]" if ":" in gateway.host else gateway.host
        announce(f"http://{host}:{sockets[0].getsockname()[1]}")
        await asyncio.Event().wait()

    with registered([sock.getsockname()[:2] for sock in sockets], gateway.token or ""):
        asyncio.run(run())
