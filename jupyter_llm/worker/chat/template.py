"""Renders chat templates, in a process of its own.

Jinja's sandbox stops a template from reaching Python, but not from looping or filling memory. Here such a
template costs only this process.
"""

from __future__ import annotations

import contextlib
import copy
import faulthandler
import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

_MEMORY_LIMIT = 1 << 30
_GROWTH = 4  # a text may be this many times as long as its chat, and then some
_ADDED_CHARACTERS = 1_000_000
_THINKING_FIELDS = ("reasoning_content", "thinking")
Turns = list[dict[str, Any]]
_PROBE: Turns = [{"role": "user", "content": "qprobe"}]


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training; its content is rendered as it is."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys, which no model was trained on.
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **layout)


def compile_template(source: str) -> jinja2.Template:
    # Some templates append to lists, which is harmless here: each rendering gets its own copy of the data.
    environment = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _raise_exception, "strftime_now": lambda form: time.strftime(form)}
    return environment.from_string(source)


def render(template: jinja2.Template, messages: Turns, variables: dict[str, Any]) -> str:
    """The chat's text. Where the template refuses or drops a message, the chat is put to it in another form."""
    limit = _GROWTH * len(json.dumps([messages, variables])) + _ADDED_CHARACTERS

    def attempt(turns: Turns) -> str:
        own_turns, own_variables = json.loads(json.dumps([turns, variables]))  # a copy, which the template may change
        if _wants_parts(template):
            own_turns = _as_parts(own_turns)
        text = template.render({"tools": None, "documents": None, **own_variables}, messages=own_turns)
        if len(text) > limit:
            raise jinja2.TemplateError(f"it wrote {len(text):,} characters")
        return text

    def leaves_out(turns: Turns, index: int, text: str) -> bool:
        """Whether a message has no effect on the text. Its absence would not show that, as some templates edit it."""
        if turns[index]["content"].strip() in text or len(turns) == 1:
            return False
        with contextlib.suppress(jinja2.TemplateError):
            return text == attempt(turns[:index] + turns[index + 1 :])
        return False

    refusals = []
    for turns in _forms(messages):
        try:
            text = attempt(turns)
        except jinja2.TemplateError as problem:
            refusals.append(problem)
            continue
        if not any(leaves_out(turns, index, text) for index in _at_risk(turns)):
            return text
        refusals.append(jinja2.TemplateError("it leaves out a message"))
    raise refusals[0]


@functools.cache
def _wants_parts(template: jinja2.Template) -> bool:
    """Whether content must be a list of parts, as some vision models' templates write nothing of a string."""

    def shows(turns: Turns) -> bool:
        try:
            return "qprobe" in template.render(messages=turns, bos_token="", eos_token="")
        except (jinja2.TemplateError, TypeError):
            return False

    return not shows(copy.deepcopy(_PROBE)) and shows(_as_parts(_PROBE))


def _as_parts(turns: Turns) -> Turns:
    return [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]


def _at_risk(turns: Turns) -> Iterator[int]:
    """The messages that templates are known to drop."""
    roles = [turn["role"] for turn in turns]
    for index, role in enumerate(roles):
        neighbours = roles[max(0, index - 1) : index] + roles[index + 1 : index + 2]
        if role == "system" or (role == "user" and "user" in neighbours):
            yield index


def _forms(messages: Turns) -> Iterator[Turns]:
    yield messages
    for change in (_merged, _without_system, _without_thinking, _with_empty_thinking):
        changed = change(_merged(messages))
        if changed != messages:
            yield changed


def _merged(messages: Turns) -> Turns:
    """The chat with one system message at the start, and no two user messages in a row."""
    system = [turn["content"] for turn in messages if turn["role"] == "system"]
    merged = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    others = (turn for turn in messages if turn["role"] != "system")
    for role, run in itertools.groupby(others, lambda turn: turn["role"]):
        turns = list(run)
        if role == "user":
            turns = [turns[0] | {"content": "\n\n".join(turn["content"] for turn in turns)}]
        merged += turns
    return merged


def _without_system(messages: Turns) -> Turns:
    """The chat with its system message at the start of the first user message."""
    if messages[0]["role"] != "system":
        return messages
    return _merged([messages[0] | {"role": "user"}, *messages[1:]])


def _without_thinking(messages: Turns) -> Turns:
    return [{key: value for key, value in turn.items() if key not in _THINKING_FIELDS} for turn in messages]


def _with_empty_thinking(messages: Turns) -> Turns:
    return [{"reasoning_content": ""} | turn if turn["role"] == "assistant" else turn for turn in messages]


def main() -> None:
    """Answers one JSON line with another. The first line is the template."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    source, seconds = json.loads(sys.stdin.buffer.readline())
    template = None
    with open(os.devnull, "w") as nowhere:
        for line in sys.stdin.buffer:
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)  # works even inside a C call
            try:
                template = template or compile_template(source)
                answer = {"text": render(template, **json.loads(line))}
            except Exception as problem:
                answer = {"error": f"{type(problem).__name__}: {problem}"[:500]}
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(answer), flush=True)
