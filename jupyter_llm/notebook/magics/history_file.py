"""Saves a conversation to a file and reads it back."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...client.history import History, Turn
from ...client.requests.messages import as_messages
from ...core.findings import LLMError, invalid, writing
from ...core.json_values import JsonObject
from ...core.storage import read_text, write_atomically
from ...core.units import MIB

FORMAT, VERSION = "jupyter-llm-history", 1
_MAX_FILE = 64 * MIB


def save(history: History, path: Path) -> None:
    if path.is_file() and path.stat().st_size:
        try:
            load(path)
        except LLMError:
            raise invalid(
                f"{path} exists and is not a saved history, so it was left alone.", "Choose another name."
            ) from None
    content = {
        "format": FORMAT,
        "version": VERSION,
        "messages": history.messages,
        "cells": [turn.cell for turn in history.turns],
    }
    with writing(path):
        write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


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
    if content.get("version") != VERSION:
        raise invalid(
            f"{path} has history version {content.get('version')}; this release reads {VERSION}.",
            "Upgrade jupyter-llm.",
        )
    return _history(path, content)


def _history(path: Path, content: JsonObject) -> History:
    messages = [] if content.get("messages") == [] else as_messages(content.get("messages"))
    system = None
    if messages and messages[0].role == "system":
        system = messages.pop(0).text
    in_pairs = [message.role for message in messages] == ["user", "assistant"] * (len(messages) // 2)
    if not in_pairs or any(message.tool_calls for message in messages):
        summary = f"The messages in {path} are not pairs of a question and an answer."
        raise invalid(summary, "Alternate user and assistant, with no tool calls.")
    cells = dict(enumerate(content["cells"])) if isinstance(content.get("cells"), list) else {}
    pairs = enumerate(zip(messages[::2], messages[1::2], strict=True))
    return History(system, (Turn(question.text, answer.text, cells.get(n)) for n, (question, answer) in pairs))
