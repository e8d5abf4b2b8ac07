"""Our requests in OpenAI's terms, and a server's answers back in ours."""

from __future__ import annotations

import datetime
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from ..core.findings import Finding, LLMError, error, finding
from ..core.json_values import JsonObject, JsonSchema
from ..core.schemas import has_quotation, validator_for, with_tags_required
from ..core.units import brief, shorten
from ..protocol.events import Answer, Text, TokenInfo, Usage
from ..protocol.messages import ChatMessage, FunctionCall, as_openai_content
from ..protocol.requests import Chat, Generate, GenerationOptions

_STANDARD = ("temperature", "top_p", "seed", "max_tokens", "stop", "presence_penalty", "frequency_penalty")
_EXTRA = ("top_k", "min_p", "repeat_penalty")  # llama-server and our gateway take these; others may not
_WHOLE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_CUT = ("length", "model_length", "max_tokens")
_LEAST_CONTEXT = 200  # a server that reports fewer tokens than this is not counting them


def as_tool_calls(calls: Sequence[FunctionCall]) -> list[JsonObject]:
    return [
        {
            "id": call.id or f"call_{number}",
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for number, call in enumerate(calls)
    ]


def _as_message(message: ChatMessage) -> JsonObject:
    optional = {
        "tool_calls": as_tool_calls(message.tool_calls),
        "tool_call_id": message.tool_call_id,
        "name": message.name,
    }
    required = {"role": message.role, "content": as_openai_content(message.content)}
    return required | {key: value for key, value in optional.items() if value}


def _schema(options: GenerationOptions) -> JsonSchema | None:
    """Servers agree only on JSON Schema, so a label or a pattern travels as an object's one property."""
    answer: JsonSchema = {"type": "string"}
    if options.choices:
        answer["enum"] = options.choices
    elif options.regex:
        answer["pattern"] = f"^({options.regex})$"
    else:
        return None if options.schema is None else with_tags_required(options.schema)
    return {"type": "object", "properties": {"answer": answer}, "required": ["answer"], "additionalProperties": False}


def _unavailable(what: str) -> LLMError:
    summary = f"{what} is not available on a remote model."
    return error("unsupported", summary, fix="Leave it out, or load the model here.")


def as_body(request: Generate, model: str) -> JsonObject:
    options = request.options
    schema = _schema(request.options)
    if options.exact:
        raise _unavailable("`exact`")
    if has_quotation(options.schema):
        raise _unavailable("A quotation")
    if request.echo:
        raise _unavailable("`--show-prompt`")
    body: JsonObject = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
    body |= {name: getattr(options, name) for name in _named(options, *_STANDARD, *_EXTRA)}
    if isinstance(request.prompt, Chat):
        body["messages"] = list(map(_as_message, request.prompt.messages))
        if request.prompt.continues:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
    elif schema or options.logprobs is not None:
        raise _unavailable("`complete` with a constraint or `logprobs`")
    else:
        body["prompt"] = request.prompt.text
        body["max_tokens"] = options.max_tokens  # left out, it would be 16; null lifts that on most servers
    if options.repeat_penalty is not None:
        body["repetition_penalty"] = options.repeat_penalty  # vLLM's name for it
    if schema:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    if options.tools:
        body["tools"] = [{"type": "function", "function": msgspec.to_builtins(tool)} for tool in options.tools]
        body["tool_choice"] = options.tool_choice or "auto"
    if options.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": options.logprobs}
    if isinstance(options.think, str):
        body["reasoning_effort"] = options.think
    elif options.think is not None:
        body["chat_template_kwargs"] = {"enable_thinking": options.think}
    return body


def _named(options: GenerationOptions, *names: str) -> list[str]:
    return [name for name in names if getattr(options, name) is not None]


def as_events(
    chunks: Iterable[JsonObject], request: Generate, remarks: tuple[Finding, ...] = ()
) -> Iterator[Text | Answer]:
    reader = _ChunkReader(request)
    for chunk in chunks:
        written = reader.read(chunk)
        if written.text or written.thinking:
            yield written
    yield reader.answer(remarks)


@dataclass
class _PartialCall:
    id: str | None
    name: str = ""
    arguments: str = ""


class _ChunkReader:
    def __init__(self, request: Generate) -> None:
        self._options = request.options
        self._prompt = request.prompt
        self._streams = request.stream
        self._holds_text_back = not request.stream or bool(self._options.choices or self._options.regex)
        self._pieces: list[str] = []
        self._refusal = ""
        self._reason: str | None = None
        self._usage = Usage()
        self._logprobs: list[TokenInfo] = []
        self._calls: dict[int, _PartialCall] = {}
        self._started_at: float | None = None

    def read(self, chunk: JsonObject) -> Text:
        """What can be shown of it now."""
        if chunk.get("usage"):
            self._usage = _usage(chunk["usage"])
        if not chunk.get("choices"):
            return Text()
        choice = chunk["choices"][0]
        delta = choice.get("delta") or {}
        text = delta.get("content") or choice.get("text") or ""
        thinking = delta.get("reasoning_content") or delta.get("reasoning") or ""
        if (text or thinking) and not self._started_at:
            self._started_at = time.monotonic()
        self._pieces.append(text)
        self._refusal += delta.get("refusal") or ""
        self._reason = choice.get("finish_reason") or self._reason
        self._logprobs += map(_token, (choice.get("logprobs") or {}).get("content") or [])
        for part in delta.get("tool_calls") or []:
            call = self._calls.setdefault(part.get("index", len(self._calls)), _PartialCall(part.get("id")))
            call.name += part.get("function", {}).get("name") or ""
            call.arguments += part.get("function", {}).get("arguments") or ""
        return Text("" if self._holds_text_back else text, thinking if self._streams else "")

    def _check_ending(self) -> None:
        if self._refusal:
            raise error("answer-declined", "The model declined to answer.", shorten(self._refusal, 500))
        if self._reason == "content_filter":
            raise error("answer-declined", "The server's content filter withheld the answer, or the rest of it.")
        if not self._reason:
            raise ConnectionError("the answer broke off")
        if self._reason not in (*_WHOLE, *_CUT):
            raise error("remote-failed", "The server gave up on the answer.", f"finish_reason={brief(self._reason)}")

    def _check_prompt_was_read(self) -> None:
        """Ollama drops what does not fit its context, and says nothing. A word is at least one token."""
        prompt = self._prompt
        read = self._usage.prompt_tokens
        texts = [message.text for message in prompt.messages] if isinstance(prompt, Chat) else [prompt.text]
        words = sum(len(text.split()) for text in texts)
        if _LEAST_CONTEXT <= read < words:
            summary = f"The server cut the prompt: it read {read:,} tokens of {words:,} words."
            raise error("context-overflow", summary, fix="Shorten it, or give the server a larger context.")

    def answer(self, remarks: tuple[Finding, ...]) -> Answer:
        self._check_ending()
        self._check_prompt_was_read()
        options = self._options
        whole = self._reason in _WHOLE
        text = "".join(self._pieces)
        if options.logprobs is not None and text and not self._logprobs:
            raise _ignored("logprobs")
        if options.tool_choice == "required" and whole and not self._calls:
            raise _ignored("tool_choice")
        calls = []
        if whole:
            calls = [FunctionCall(c.name, json.loads(c.arguments or "{}"), c.id) for c in self._calls.values()]
        if whole and not calls:  # a schema is for the final answer, not for a turn that calls tools
            text = _verified(text, options)
        return Answer(
            finish_reason="stop" if whole else "length",
            text=text if self._holds_text_back else "",
            usage=self._usage,
            seconds=time.monotonic() - self._started_at if self._started_at else 0,
            tool_calls=tuple(calls),
            logprobs=tuple(self._logprobs),
            findings=(*remarks, *self._remarks(whole)),
        )

    def _beyond_the_api(self) -> list[str]:
        names = _named(self._options, *_EXTRA)
        if isinstance(self._options.think, bool):
            names.append("think")
        if isinstance(self._prompt, Chat) and self._prompt.continues:
            names.append("continue_final_message")
        return names

    def _schema_may_have_barred_tools(self) -> bool:
        options = self._options
        if not options.tools or not options.schema or options.tool_choice == "none" or self._calls:
            return False
        return isinstance(self._prompt, Chat) and self._prompt.messages[-1].role != "tool"

    def _remarks(self, whole: bool) -> Iterator[Finding]:
        unsure = " or ".join(f"`{name}`" for name in self._beyond_the_api())
        if unsure:
            summary = f"OpenAI's API has no {unsure}, so the server may have ignored what was sent."
            yield finding("option-not-applied", summary, fix="See the server's documentation.", severity="info")
        if self._schema_may_have_barred_tools():
            summary = "No tool was called. Some servers enforce a schema from the first token, which bars every call."
            yield finding("option-not-applied", summary, fix='Pass `tool_choice="required"`, or leave out `schema`.')
        if whole:
            return
        limit = self._options.max_tokens
        written = self._usage.completion_tokens
        if limit and not 0 < written < limit:  # not every server counts
            yield finding("max-tokens-reached")
        else:
            summary = "The server cut the answer, at its context or a limit of its own."
            fix = "Shorten the prompt, or name `max_tokens`."
            yield finding("context-overflow", summary, severity="warning", fix=fix)


def _ignored(option: str) -> LLMError:
    return error("unsupported", f"The server ignored `{option}`.", fix="Leave it out, or use another server.")


def _usage(sent: JsonObject) -> Usage:
    cached = (sent.get("prompt_tokens_details") or {}).get("cached_tokens")
    return Usage(sent.get("prompt_tokens") or 0, cached or 0, sent.get("completion_tokens") or 0)


def _token(entry: JsonObject) -> TokenInfo:
    piece = bytes(entry.get("bytes") or entry["token"].encode(errors="replace"))
    alternatives = tuple(map(_token, entry.get("top_logprobs") or []))
    return TokenInfo(entry.get("id", -1), piece, logprob=entry["logprob"], alternatives=alternatives)


def _is_in_the_calendar(value: object) -> bool:
    """Raises ValueError for a day or a second that does not exist. Servers differ on the rest, such as time zones."""
    if not isinstance(value, str):
        return True
    day = re.match(r"\d{4}-\d\d-\d\d", value)
    if day:
        datetime.date.fromisoformat(day[0])
    clock = re.search(r"\d\d:\d\d:\d\d", value)
    if clock:
        datetime.time.fromisoformat(clock[0])
    return True


def _verified(text: str, options: GenerationOptions) -> str:
    """A server may accept a constraint and not enforce it."""
    schema = _schema(options)
    if not schema:
        return text
    import jsonschema

    formats = jsonschema.FormatChecker(formats=())
    for name in ("date", "time", "date-time"):
        formats.checks(name, raises=ValueError)(_is_in_the_calendar)
    try:
        value = json.loads(text)
        validator_for(schema, formats).validate(value)
    except (ValueError, re.error, jsonschema.ValidationError):
        summary = "The server did not enforce the constraint."
        fix = "Use a server with structured output."
        raise error("constraint-failed", summary, shorten(text, 200), fix) from None
    return text if options.schema else str(value["answer"])
