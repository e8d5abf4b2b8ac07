"""`/v1/embeddings`."""

from __future__ import annotations

import base64
from typing import Any, Literal

from ....core.json_values import JsonObject
from .. import requests, unsupported
from ..route import Route


class _Body(requests.ModelBody, kw_only=True):
    input: Any = None
    encoding_format: Literal["float", "base64"] | None = None
    truncate: bool | None = None
    truncate_prompt_tokens: int | None = None  # vLLM's, where -1 is the model's own limit


def _base64(vector: bytes) -> str:
    return base64.b64encode(vector).decode()


class Embeddings(Route):
    async def respond(self, sent: JsonObject) -> None:
        unsupported.refuse_unless_neutral(sent, unsupported.EMBEDDING)
        body = requests.read(sent, _Body)
        request = requests.embedding(body.input, truncate=bool(body.truncate) or body.truncate_prompt_tokens == -1)
        result = await self.embed(await self.gateway.pool.get(body.model_name, {}), request)
        encode = _base64 if body.encoding_format == "base64" else requests.floats
        vectors = map(encode, requests.packed_vectors(result, len(request.texts)))
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        usage = {"prompt_tokens": result.tokens, "total_tokens": result.tokens}
        self.write({"object": "list", "data": data, "model": body.model, "usage": usage, **self.warnings})
