"""A model that you can talk to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core import options as declared
from ..core.findings import Finding
from ..core.options import Options
from ..core.placement import Placement
from ..core.protocol import Message
from ..core.view import Block, Callout, Title, Viewable
from .conversation import Conversation
from .link import Link
from .messages import as_messages, as_text, opened
from .reply import Reply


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

    def chat(self, prompt: str | Sequence[Mapping[str, Any]], **options: Any) -> Reply:
        """Start an answer to some text, or to a list of messages, and return at once."""
        return self._chat(prompt, options)

    def complete(self, text: str, **options: Any) -> Reply:
        """Continue raw text, without the chat template. Control-token text in it is read as tokens."""
        named = declared.validate(declared.COMPLETE, options)
        return self._generate({"text": as_text(text)}, named)

    def conversation(self, system: str | None = None) -> Conversation:
        """A new chat with memory."""
        return Conversation(self, system)

    def unload(self) -> None:
        """Let go of the worker, which exits unless something else holds it."""
        self._link.unload()

    def _chat(self, prompt: object, options: Options, **request: Any) -> Reply:
        named, source = declared.validate(declared.CHAT, options), self._link.source
        messages = opened(as_messages(prompt), named.pop("system", None), source.chat_options.get("system"), source.messages)
        return self._generate({"messages": messages, **request}, named)

    def _generate(self, request: Message, named: Options) -> Reply:
        defaults = {name: value for name, value in self._link.source.chat_options.items() if name != "system"}
        return Reply(self._link.submit, {"op": "generate", **request, "options": defaults | named})

    def __repr__(self) -> str:
        return f"<Model {self.name} on {self.placement.where}>"

    def _blocks(self) -> Iterable[Block]:
        how = "loaded" if self._link.lease.started else "already loaded"
        yield Title(self.name, f"{how} on {self.placement.where} · pid {self.pid}")
        yield from self.placement._blocks()
        yield from map(Callout, self.findings)
