"""Fix, Explain and Edit: what is asked about a cell, and what is made of the answer."""

from __future__ import annotations

import textwrap
from typing import Literal

import msgspec

from ...backends.base import ChatDefaults
from ...core.excerpts import as_seen, both_ends
from ...core.findings import error, invalid
from ...prompts.generation import chat_for
from ...protocol.events import Answer
from ...protocol.messages import text_message
from ...protocol.requests import Generate, GenerationOptions
from ...views.blocks import fenced

_LONGEST_ERROR = 2000
_LONGEST_ABOVE = 3000
_ADDED_TOKENS = 512  # that a change may have beyond the code's own length
_EXPLANATION_TOKENS = 512


class Task(msgspec.Struct):
    model: str
    action: Literal["fix", "explain", "edit"]
    code: str  # the selection, or else the whole cell
    cell: str = ""  # if `code` is only a part of it
    language: str = "python"
    instruction: str = ""
    error: str = ""
    cells: list[str] = []  # the code above


def request_for(task: Task, defaults: ChatDefaults, context: int) -> Generate:
    code = textwrap.dedent(task.code).strip("\n")
    if not code.strip() and task.action != "edit":
        raise invalid("The cell is empty.", "Choose one that has code.")
    block = fenced(code, task.language)
    messages = [text_message("user", "\n\n".join([*_background(task, context), _question(task, block)]))]
    if task.action == "explain":
        options = GenerationOptions(temperature=0.0, max_tokens=_EXPLANATION_TOKENS, think=False)
        return Generate(chat_for(defaults, messages), options)
    # The answer is begun for the model, so that it is code and nothing else.
    opening = block.partition("\n")[0]
    messages.append(text_message("assistant", f"{opening}\n"))
    closing = "\n" + opening.removesuffix(task.language)
    options = GenerationOptions(temperature=0.0, max_tokens=len(code) + _ADDED_TOKENS, stop=[closing])
    return Generate(msgspec.structs.replace(chat_for(defaults, messages), continues=True), options)


def _background(task: Task, context: int) -> list[str]:
    room = min(_LONGEST_ABOVE, context // 4)
    nearest: list[str] = []
    for cell in reversed(task.cells):
        room -= len(cell)
        if room < 0:
            break
        nearest.insert(0, cell)
    parts = []
    if nearest:
        parts.append("Earlier cells of the notebook:\n" + fenced("\n\n".join(nearest), task.language))
    if task.cell:
        parts.append(f"The code below is a part of this cell:\n{fenced(task.cell, task.language)}")
    return parts


def _question(task: Task, block: str) -> str:
    if task.action == "explain":
        return f"{block}\n\nExplain briefly what this does."
    if task.action == "edit":
        return f"{block}\n\nRewrite this as follows, and change nothing else: {task.instruction}"
    failure = fenced(both_ends(as_seen(task.error), _LONGEST_ERROR))
    request = "Correct the code so that the error goes away. Change nothing else."
    return f"This code:\n{block}\nfailed with:\n{failure}\n\n{request}"


def replacement(task: Task, answer: Answer, text: str) -> str:
    """The new code, with the indentation and the space around it that the old had."""
    if answer.finish_reason != "stop":
        fix = "Select a smaller part, or choose a larger model."
        raise error("answer-incomplete", "The model did not finish its change, so none is offered.", fix=fix)
    if not text.strip():
        raise error("answer-incomplete", "The model wrote no code.", fix="Say more, or choose a larger model.")
    lines = task.code.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    if not filled:
        return text.strip("\n")
    first = lines[filled[0]]
    indent = first.removesuffix(textwrap.dedent(task.code).split("\n")[filled[0]])
    new = textwrap.indent(textwrap.dedent(text).strip("\n"), indent)
    return "\n".join([*lines[: filled[0]], new, *lines[filled[-1] + 1 :]])
