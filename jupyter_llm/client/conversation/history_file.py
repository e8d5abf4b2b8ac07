"""Saves a conversation to a file and reads it back."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from pathlib import Path
from typing import Any

from ...core.findings import LLMError, invalid, writing
from ...core.json_values import JsonObject
from ...core.storage import locked, open_privately, read_text, write_atomically
from ...core.units import MIB, format_size
from ...prompts.messages import as_messages
from ...protocol.messages import images_of
from .history import History, Turn

FORMAT = "jupyter-llm-history"
_TEXT_VERSION, VERSION = 1, 2  # a history without images is written so that earlier releases read it too
_MAX_FILE = 256 * MIB
_LOCK_SECONDS = 30


def save(history: History, path: Path) -> Path | None:
    """A file with messages that the history lacks is first copied. Returns that copy."""
    target = Path(os.path.realpath(path))  # through a link, not over it
    text = json.dumps(_content(history), indent=1, ensure_ascii=False) + "\n"
    if len(text.encode(errors="replace")) > _MAX_FILE:  # it could not be loaded again
        raise invalid(f"The conversation takes more than {format_size(_MAX_FILE)}.", "Undo some turns with images.")
    # Beside the file, so that kernels on other hosts take turns too.
    with writing(path), locked(target.with_name(f".{target.name}.lock"), _LOCK_SECONDS, passing=True):
        saved = _saved_messages(target)
        copy = None
        if history.messages[: len(saved)] != saved:
            if not history.turns:
                raise invalid(
                    f"The conversation is empty, so the one saved in {path} was left alone.",
                    f'To continue that one, run `%llm_history --load "{path}"`.',
                )
            copy = _numbered_copy(target)
        mode = target.stat().st_mode if target.exists() else None
        write_atomically(target, text)
        if mode is not None:
            with contextlib.suppress(OSError):  # some network drives have no modes
                target.chmod(stat.S_IMODE(mode))
    return copy


def _saved_messages(path: Path) -> list[JsonObject]:
    if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
        return []
    if path.is_file():
        with contextlib.suppress(LLMError):
            return load(path).messages
    raise invalid(f"{path} exists and is not a saved history, so it was left alone.", "Choose another name.")


def _numbered_copy(path: Path) -> Path:
    content = path.read_bytes()
    number = 1
    while True:
        copy = path.with_name(f"{path.stem}.{number}{path.suffix}")
        with contextlib.suppress(FileExistsError), open(copy, "xb", opener=open_privately) as file:
            file.write(content)
            return copy
        number += 1


def _content(history: History) -> JsonObject:
    turns = history.turns
    content = {
        "format": FORMAT,
        "version": VERSION if any(images_of(turn.question) for turn in turns) else _TEXT_VERSION,
        "messages": history.messages,
        "cells": [turn.cell for turn in turns],
    }
    later_systems = [turn.system for turn in turns[1:]]
    if any(system is not None for system in later_systems):
        content["systems"] = [history.system_after(turns[:1]), *later_systems]
    return content


def load(path: Path) -> History:
    """A saved history, or a plain JSON list of messages."""
    try:
        content: Any = json.loads(read_text(path, _MAX_FILE))
    except (ValueError, RecursionError) as problem:
        raise invalid(f"{path} is not JSON: {problem}.", "Give a file made by `%llm_history --save`.") from None
    if isinstance(content, list):
        content = {"format": FORMAT, "version": VERSION, "messages": content}
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise invalid(f"{path} is not a saved history.", "Give a file made by `%llm_history --save`.")
    if content.get("version") not in (_TEXT_VERSION, VERSION):
        raise invalid(
            f"{path} has history version {content.get('version')}; this release reads up to {VERSION}.",
            "Upgrade jupyter-llm.",
        )
    return _history(path, content)


def _history(path: Path, content: JsonObject) -> History:
    messages = [] if content.get("messages") == [] else as_messages(content.get("messages"), limited=False)
    system = None
    if messages and messages[0].role == "system":
        system = messages.pop(0).text
    in_pairs = [message.role for message in messages] == ["user", "assistant"] * (len(messages) // 2)
    if not in_pairs or any(message.tool_calls for message in messages):
        summary = f"The messages in {path} are not pairs of a question and an answer."
        raise invalid(summary, "Alternate user and assistant, with no tool calls.")
    if not messages:
        return History(system)
    length = len(messages) // 2
    cells = _by_turn(content.get("cells"), length)
    systems = _by_turn(content.get("systems"), length)
    if not systems or systems[max(systems)] != system:  # the message itself counts, as it may have been edited
        systems = _by_turn([system], length)
    pairs = enumerate(zip(messages[::2], messages[1::2], strict=True))
    turns = [Turn(question.content, answer.text, cells.get(n), systems.get(n)) for n, (question, answer) in pairs]
    return History(None, turns)


def _by_turn(texts: object, length: int) -> dict[int, str]:
    if not isinstance(texts, list):
        return {}
    return {number: text for number, text in enumerate(texts[:length]) if isinstance(text, str)}
