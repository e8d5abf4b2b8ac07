"""`/v1/models`."""

from __future__ import annotations

import asyncio

from ....core.json_values import JsonObject
from .. import model_pool
from ..route import Route

_COMMON_FIELDS = {"object": "model", "created": 0, "owned_by": "jupyter-llm"}


class Models(Route):
    METHOD = "GET"

    async def respond(self, sent: JsonObject) -> None:
        versions = await asyncio.to_thread(model_pool.versions)

        def entry(name: str) -> JsonObject:
            return {"id": name, **_COMMON_FIELDS, "version": versions.get(name)}

        if self.path_args:
            source = await asyncio.to_thread(model_pool.look_up, self.path_args[0])
            self.write(entry(source.name))
        else:
            self.write({"object": "list", "data": list(map(entry, versions))})
