"""Which copy has a conversation in its cache. Requests name no conversation, so this goes by their messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...protocol.messages import ChatMessage
from ...protocol.requests import Chat

_REMEMBERED = 8192  # keys; up to twice as many are kept


class Home(NamedTuple):
    copy: int
    continued: bool  # the chat goes on from an earlier one, rather than repeating it


class Affinity:
    """Only whole requests are remembered, so a system message or examples that many chats share bind none of them."""

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def home_of(self, chat: Chat) -> Home | None:
        *earlier, whole = _prefix_keys(chat.messages)
        keys = earlier[::-1]
        if chat.trimming and chat.trimming.skipped_turns:  # its start has gone, but its last exchange is the same
            keys.append(_prefix_keys(chat.messages[-3:-1])[-1])
        for key in (*keys, whole):
            copy = self._recent.get(key, self._older.get(key))
            if copy is not None:
                return Home(copy, continued=key != whole)
        return None

    def remember(self, messages: Sequence[ChatMessage], copy: int) -> None:
        if len(self._recent) >= _REMEMBERED:
            self._older = self._recent
            self._recent = {}
        self._recent[_prefix_keys(messages)[-1]] = copy


def _prefix_keys(messages: Sequence[ChatMessage]) -> list[int]:
    """One for each prefix, from the empty one to the whole."""
    keys = [0]
    for message in messages:
        keys.append(hash((keys[-1], message.role, message.text.strip(), *message.images)))
    return keys
