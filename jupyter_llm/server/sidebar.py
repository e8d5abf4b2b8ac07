"""The Jupyter Server extension behind the sidebar. It needs no kernel, and runs no code in one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web

from ..client import inspection, panels
from ..core.findings import LLMError
from ..core.json_values import JsonObject
from ..core.paths import expand_home
from ..core.units import format_size
from ..files import catalog
from ..manager import holder_names, status
from ..manager.devices.inventory import recent_inventory
from ..views.blocks import Block, Callout, Note
from ..views.viewable import View, html_of
from .editor.routes import Assist, Complete
from .gateway import model_pool

_STOP_SECONDS = 5


def _workers() -> JsonObject:
    rows = []
    for worker in status.statuses():
        where = worker.placement.where if worker.placement else worker.state
        card = html_of(panels.worker_card(worker))
        rows.append({"name": worker.name, "pid": worker.pid, "where": where, "html": card})
    return {"workers": rows}


def _status() -> JsonObject:
    return {**_workers(), "devices": {"html": html_of(panels.devices_card(recent_inventory()))}}


def _models(root: Path) -> JsonObject:
    found = catalog.describe(catalog.entries(root))
    return {"models": [_model(model) for model in sorted(found, key=lambda model: model.broken)]}


def _model(model: catalog.FoundModel) -> JsonObject:
    if model.finding:
        return {"name": model.name, "detail": f"Broken: {model.finding.summary}", "code": None}
    size = format_size(model.size)
    if model.disk > model.size:
        size += f" ({format_size(model.disk)} on disk)"
    detail = f"{model.kind} · {size} · {model.quant} · {model.origin}"
    return {"name": model.name, "detail": detail, "code": panels.load_line(panels.source_of(model), {})}


def _writers(root: Path) -> JsonObject:
    """The names that the editor may choose among, the loaded models first."""
    found = catalog.describe(model_pool.listed(root).values())
    return {"names": [model.name for model in found if model.kind == "chat"]}


def _doctor() -> JsonObject:
    blocks: list[Block] = [Callout(found) for found in inspection.doctor().findings]
    return {"html": html_of(View(*blocks or [Note("No problem found.")]))}


class _Handler(APIHandler):
    auth_resource = "jupyter-llm"

    async def answer(self, work: Callable[[], JsonObject]) -> None:
        try:
            self.finish(await asyncio.to_thread(work))
        except LLMError as problem:
            self.set_status(500)
            self.finish({"message": str(problem)})


class _Report(_Handler):
    def initialize(self, work: Callable[[], JsonObject]) -> None:
        self._work = work

    @web.authenticated
    @authorized
    async def get(self) -> None:
        await self.answer(self._work)


class _Workers(_Report):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        names = {}
        for session in await self.session_manager.list_sessions():
            provisioner = getattr(self.kernel_manager.get_kernel(session["kernel"]["id"]), "provisioner", None)
            if pid := getattr(provisioner, "pid", None):  # a remote kernel has none
                names[pid] = Path(session["path"]).name
        await asyncio.to_thread(holder_names.publish, names)
        await self.answer(self._work)


class _Models(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        root = expand_home(self.settings["server_root_dir"])
        await self.answer(lambda: _models(root))


class _Writers(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        root = expand_home(self.settings["server_root_dir"])
        await self.answer(lambda: _writers(root))


class _Unload(_Handler):
    @web.authenticated
    @authorized
    async def post(self) -> None:
        body = self.get_json_body()
        if not isinstance(body, dict) or type(pid := body.get("pid")) is not int:
            raise web.HTTPError(400, "Send a worker's pid.")
        await self.answer(lambda: {"stopped": status.stop(pid, wait=_STOP_SECONDS)})


ROUTES: list[tuple[str, type[APIHandler], dict[str, Any]]] = [
    ("workers", _Workers, {"work": _workers}),
    ("status", _Workers, {"work": _status}),
    ("doctor", _Report, {"work": _doctor}),
    ("models", _Models, {}),
    ("unload", _Unload, {}),
    ("writers", _Writers, {}),
    ("complete", Complete, {}),
    ("assist", Assist, {}),
]


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    base = url_path_join(server.web_app.settings["base_url"], "jupyter-llm")
    server.web_app.add_handlers(".*$", [(url_path_join(base, route), *rest) for route, *rest in ROUTES])
