"""`/v1/rerank`, as Cohere, Jina, vLLM and llama-server have it."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from ....core.findings import invalid
from ....core.json_values import JsonObject
from ....prompts.messages import as_text
from .. import requests, unsupported
from ..route import Route


class _Body(requests.ModelBody, kw_only=True):
    query: str
    documents: list[Any]
    top_n: int | None = None
    return_documents: bool | None = None
    truncate: bool | None = None


class Rerank(Route):
    async def respond(self, sent: JsonObject) -> None:
        unsupported.refuse_unless_neutral(sent, unsupported.EMBEDDING)
        body = requests.read(sent, _Body)
        texts = [document.get("text") if isinstance(document, dict) else document for document in body.documents]
        if not requests.are_texts(texts):
            summary = f"`documents` must be a list of 1 to {requests.MAX_TEXTS:,} texts."
            raise invalid(summary, 'Send each as a string, or as {"text": "..."}.')
        if body.top_n is not None and body.top_n < 0:
            raise invalid("`top_n` cannot be negative.", "Leave it out for every document.")
        truncate = bool(body.truncate or sent.get("truncate_prompt_tokens"))
        request = replace(requests.embedding(texts, truncate=truncate), query=as_text(body.query))
        result = await self.embed(await self.gateway.pool.get(body.model_name, {}), request)
        scores = requests.floats(result.vectors)
        results: list[JsonObject] = []
        for index in sorted(range(len(texts)), key=lambda index: -scores[index])[: body.top_n or None]:
            results.append({"index": index, "relevance_score": scores[index]})
            if body.return_documents:
                results[-1]["document"] = {"text": texts[index]}
        usage = {"prompt_tokens": result.tokens, "total_tokens": result.tokens}
        self.write({"object": "list", "model": body.model, "results": results, "usage": usage, **self.warnings})
