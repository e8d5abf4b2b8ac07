"""`/v1/embeddings`."""

from __future__ import annotations

import base64
from typing import Any

from ....core.json_values import JsonObject
from .. import requests
from ..route import Route


class _Body(requests.ModelBody, kw_only=True):
    input: Any = None
    encoding_format: str | None = None
    truncate: bool | None = None
    truncate_prompt_tokens: int | None = None  # vLLM's, where -1 is the model's own limit


class Embeddings(Route):
    async def respond(self, sent: JsonObject) -> None:
        requests.refuse(sent, "dimensions")
        body = requests.read(sent, _Body)
        if body.truncate_prompt_tokens not in (None, -1):
            self.name_as_ignored("truncate_prompt_tokens")
        request = requests.embedding(body.input, truncate=bool(body.truncate) or body.truncate_prompt_tokens == -1)
        result = await self.embed(await self.gateway.pool.get(body.model_name, {}), request)
        data = []
        for index, vector in enumerate(requests.packed_vectors(result, len(request.texts))):
            values = base64.b64encode(vector).decode() if body.encoding_format == "base64" else requests.floats(vector)
            data.append({"object": "embedding", "index": index, "embedding": values})
        usage = {"prompt_tokens": result.tokens, "total_tokens": result.tokens}
        self.write({"object": "list", "data": data, "model": body.model, "usage": usage})
