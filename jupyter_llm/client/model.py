"""A model that you can talk to."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends.local import Link
from ..core import options as declared
from ..core.findings import Finding, invalid, known_keywords
from ..core.options import Options
from ..protocol.framing import Message
from ..protocol.placement import Placement
from ..views.blocks import Block, Callout, Title
from ..views.viewable import Viewable
from .constraints import AnswerType, answer_type
from .conversation import Conversation
from .messages import as_messages, as_text, opened
from .microscope.tokens import Score, Tokens, read_token
from .progress import log_warnings, progress_bar
from .reply import Pending, Reply
from .tables.frames import Rows
from .tables.mapping import MapRun
from .tools import Toolbox

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

    from .microscope.distribution import NextTokens

Prompt = str | Sequence[Mapping[str, Any]]
_EMBED_AT_ONCE = 256


class Model(Viewable):
    """What `load` returns. It is safe to share between threads. If its worker has gone, its next use starts another."""

    def __init__(self, name: str, link: Link) -> None:
        self.name = name
        self._link = link

    @property
    def path(self) -> Path:
        """Its file, or the first of its parts."""
        return self._link.source.path

    @property
    def pid(self) -> int:
        """The process id of its worker."""
        return self._link.lease.connection.worker.record.pid

    @property
    def placement(self) -> Placement:
        """Where it runs, as read back from the engine."""
        return self._link.lease.placement

    @property
    def findings(self) -> list[Finding]:
        """What you should know about the load."""
        return list(self._link.lease.findings)

    def chat(self, prompt: Prompt, **options: Any) -> Reply:
        """Start an answer to some text, or to a list of messages, and return at once."""
        return self._chat(prompt, options)

    def complete(self, text: str, **options: Any) -> Reply:
        """Continue raw text, without the chat template. Control-token text in it is read as tokens."""
        named = declared.validate(declared.COMPLETE, options)
        return self._generate({"text": as_text(text)}, named)

    def map(self, prompts: Any, frame: Any = None, /, **options: Any) -> Any:
        """Answer a list of prompts, or a template with `{{column}}` fields for each row of a DataFrame.

        Returns a list, or a Series (a DataFrame with an object schema) in the input's order. It is greedy unless
        given a `temperature`. A row that fails or lacks input has a missing result. After an interrupt, the
        same call continues.
        """
        run = self._map(Rows(prompts, frame), options)
        with progress_bar() as progress:
            run.run(progress)
        log_warnings(run.findings)
        return run.result()

    @known_keywords
    def tokenize(self, text: Prompt) -> Tokens:
        """The tokens that the model reads for raw text, or for messages put through its chat template."""
        return Tokens(map(read_token, self._call({"op": "tokenize", **self._input(text)})["tokens"]))

    def next_tokens(self, text: Prompt, **options: Any) -> NextTokens:
        """Every possible next token, likeliest first.

        `temperature`, `top_k`, `top_p` and `min_p` shape their `chance`.
        """
        from .microscope.distribution import SHAPING, NextTokens

        named = declared.validate(SHAPING, options)
        logprobs, ids = self._distributions(self._input(text))
        return NextTokens(logprobs[0], self._pieces, named, ids)

    @known_keywords
    def score(self, text: Prompt) -> Score:
        """Each token's log-probability in `tokens`, and the text's `perplexity`."""
        return Score(map(read_token, self._call({"op": "score", **self._input(text)})["tokens"]))

    @known_keywords
    def embed(self, texts: str | Iterable[str], *, truncate: bool = False) -> NDArray[float32]:
        """One unit-length row for each text, or one vector for a string.

        Over-long texts are an error, unless `truncate`.
        """
        import numpy

        from .microscope.distribution import unpacked

        batch = [
            as_text(text) for text in (texts if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts])
        ]
        parts = []
        for first in range(0, len(batch), _EMBED_AT_ONCE):
            some = batch[first : first + _EMBED_AT_ONCE]
            parts.append(
                unpacked(
                    self._call({"op": "embed", "texts": some, "first": first, "truncate": truncate})["vectors"],
                    len(some),
                )
            )
        vectors = numpy.concatenate(parts) if parts else numpy.empty((0, 0), numpy.float32)
        return vectors[0] if isinstance(texts, str) else vectors

    @known_keywords
    def conversation(self, system: str | None = None) -> Conversation:
        """A new chat with memory."""
        return Conversation(self, system)

    def unload(self) -> None:
        """Let go of the worker, which exits unless something else holds it."""
        self._link.unload()

    def _chat(self, prompt: object, options: Options, **request: Any) -> Reply:
        named = declared.validate(declared.CHAT, options)
        return self._generate(
            {"messages": self._opened(as_messages(prompt), named.pop("system", None)), **request}, named
        )

    def _input(self, prompt: Prompt) -> Message:
        if isinstance(prompt, str):
            return {"text": as_text(prompt)}
        messages = self._opened(as_messages(prompt), None)
        return {"messages": messages, "closed": messages[-1]["role"] == "assistant"}

    def _call(self, request: Message) -> Message:
        result = (pending := Pending(self._link.submit, request))._finished()
        log_warnings(pending._findings)
        return result

    def _distributions(self, request: Message) -> tuple[NDArray[float32], list[int]]:
        """Log-probabilities over the vocabulary after each of the last `rows` tokens, and the input's ids."""
        from .microscope.distribution import unpacked

        result = self._call({"op": "distributions", **request})
        return unpacked(result["logprobs"], request.get("rows", 1)), result["ids"]

    @functools.cached_property
    def _pieces(self) -> list[bytes]:
        return list(map(bytes.fromhex, self._call({"op": "vocabulary"})["pieces"]))

    def _opened(self, messages: list[Message], system: str | None) -> list[Message]:
        source = self._link.source
        return opened(messages, system, source.chat_options.get("system"), source.messages)

    def _generate(self, request: Message, named: Options) -> Reply:
        options, typed = self._for_worker(named)
        toolbox = Toolbox(options["tools"]) if "tools" in options else None
        if toolbox:
            options["tools"] = toolbox.descriptions
        elif "tool_choice" in options:
            raise invalid("`tool_choice` needs `tools`.", "Pass some, or leave it out.")
        return Reply(self._link.submit, {"op": "generate", **request, "options": options}, typed, toolbox)

    def _for_worker(self, named: Options) -> tuple[Options, AnswerType | None]:
        options = {name: value for name, value in self._link.source.chat_options.items() if name != "system"}
        if not (typed := answer_type(named)):
            return options | named, None
        if typed.kind == "choices":  # a label should be the likeliest one, unless the caller wants a sample
            options["temperature"] = 0.0
        return options | named | {typed.kind: typed.constraint}, typed

    def _map(self, rows: Rows, options: Options) -> MapRun:
        named: Options = {"temperature": 0.0} | declared.validate(declared.MAP, options)
        checkpoint, system = named.pop("checkpoint", None), named.pop("system", None)
        sent, typed = self._for_worker(named)

        def request_for(prompt: str) -> Message:
            messages = self._opened([{"role": "user", "content": prompt}], system)
            return {"op": "generate", "bulk": True, "messages": messages, "options": sent}

        window, version = self._link.window, self._link.version
        return MapRun(
            rows,
            request_for,
            typed,
            submit=self._link.submit,
            window=window,
            model_version=version,
            checkpoint=checkpoint,
        )

    def _where(self) -> str:
        return self.placement.where

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.placement.where}>"

    def _blocks(self) -> Iterable[Block]:
        how = "loaded" if self._link.lease.started else "already loaded"
        yield Title(self.name, f"{how} on {self.placement.where} · pid {self.pid}")
        yield from self.placement._blocks()
        yield from map(Callout, self.findings)
