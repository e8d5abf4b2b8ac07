"""llama-server's `/infill`, which editors' plug-ins call."""

from __future__ import annotations

import asyncio
import re
import time

import msgspec

from ...core.json_values import JsonObject
from ...prompts.messages import as_text
from ...protocol.events import Text
from ...protocol.requests import Gap, RawText
from . import model_pool, requests
from .generation import Generation
from .openai import fields
from .route import Route

_NO_TOOLS = requests.OfferedTools([], "none", parallel=False)
_APPLIED_HERE = ("n_indent", "t_max_predict_ms", "samplers")
_OUR_SAMPLERS = {"top_k", "top_p", "min_p", "temperature", "penalties"}
_LINE_START = re.compile(r"\n([ \t]*)(?=\S)")


class _File(msgspec.Struct):
    text: str
    filename: str = "tmp"


class _Body(requests.ModelBody, kw_only=True):
    input_prefix: str
    input_suffix: str
    input_extra: tuple[_File, ...] = ()
    prompt: str = ""
    stream: bool | None = None
    n_predict: int | None = None
    n_indent: int = 0
    t_max_predict_ms: float = 0
    samplers: tuple[str, ...] = ()


class _EnoughError(Exception):
    """Ends an answer at a limit that only this route has."""


class Infill(Route):
    async def respond(self, sent: JsonObject) -> None:
        body = requests.read(sent, _Body)
        only_reads = body.n_predict == 0  # so that the next request finds its other files in the cache
        files = tuple((as_text(file.filename), as_text(file.text)) for file in body.input_extra)
        prompt = RawText(as_text(body.input_prefix), Gap(as_text(body.input_suffix), files, as_text(body.prompt)))
        options = fields.sampling(sent) | ({"max_tokens": 1} if only_reads else {})
        rest = {name: value for name, value in sent.items() if name not in _APPLIED_HERE}
        generation = Generation.checked(rest, prompt, options, _NO_TOOLS)
        self.name_as_ignored(*(f"samplers.{name}" for name in body.samplers if name not in _OUR_SAMPLERS))
        name = body.model or await asyncio.to_thread(model_pool.the_loaded_writer)
        model = await self.gateway.pool.get(name, {})
        text = ""
        deadline: float | None = None

        async def add(written: Text) -> None:
            nonlocal text, deadline
            deadline = deadline or time.monotonic() + body.t_max_predict_ms / 1000
            shown = len(text)
            text += "" if only_reads else written.text
            end = _end_of(text, shown, body.n_indent, is_late=body.t_max_predict_ms > 0 and time.monotonic() > deadline)
            text = text[:end]
            if body.stream and text[shown:]:
                await self.push({"content": text[shown:], "stop": False})
            if end is not None:
                raise _EnoughError

        ending: JsonObject = {"model": name, "stop": True, "stop_type": "limit"}
        try:
            answer = await self.stream_answer(model, generation.request_for(model, stream=True), add)
        except _EnoughError:
            pass
        else:
            usage = answer.usage
            ending |= {"tokens_predicted": usage.completion_tokens, "tokens_evaluated": usage.prompt_tokens}
            ending |= {"tokens_cached": usage.cached_tokens, "stopping_word": answer.stopped_at or ""}
            if answer.finish_reason == "stop":
                ending["stop_type"] = "word" if answer.stopped_at else "eos"
        if body.stream:
            await self.push(ending | {"content": ""} | self.warnings)
        else:
            self.write(ending | {"content": text} | self.warnings)


def _end_of(text: str, shown: int, least_indent: int, *, is_late: bool) -> int | None:
    """Where a line begins that is indented too little, or once time is up, where the present line ends."""
    for line in _LINE_START.finditer(text):
        if len(line[1]) < least_indent:
            return max(shown, line.start() + 1)
    if is_late and "\n" in text[shown:]:
        return text.index("\n", shown) + 1
    return None
