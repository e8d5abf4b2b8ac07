"""Renders chat templates, in a process of its own.

Jinja's sandbox stops a template from reaching Python, but not from looping or filling memory. Here such a
template costs only this process.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import sys
import time
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

_MEMORY_LIMIT = 1 << 30
_ADDED_CHARACTERS = 1_000_000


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
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def compile_template(source: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {
        "raise_exception": _raise_exception,
        "strftime_now": lambda form: time.strftime(form),
    }
    return environment.from_string(source)


def render(template: jinja2.Template, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
    """If the template refuses or drops the system message, it goes at the start of the first user message."""
    limit = 4 * sum(len(message["content"]) for message in messages) + _ADDED_CHARACTERS

    def attempt(turns: list[dict[str, Any]]) -> str:
        text = template.render({"tools": None, "documents": None, **variables}, messages=turns)
        if len(text) > limit:
            raise jinja2.TemplateError(f"it wrote {len(text):,} characters")
        return text

    if messages[0]["role"] != "system":
        return attempt(messages)
    system, rest = messages[0]["content"], messages[1:]
    with contextlib.suppress(jinja2.TemplateError):
        # Some templates edit the system message, so its absence is judged by its lack of effect.
        if system.strip() in (text := attempt(messages)) or not rest or text != attempt(rest):
            return text
    if rest and rest[0]["role"] == "user":
        return attempt([{**rest[0], "content": f"{system}\n\n{rest[0]['content']}"}, *rest[1:]])
    return attempt([{"role": "user", "content": system}, *rest])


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
