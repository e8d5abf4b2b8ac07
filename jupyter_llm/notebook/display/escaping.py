"""Text and code that every front end shows as they are.

Three readers come in turn, and each must find nothing: JupyterLab's search for maths in the source, Markdown, and
MathJax's search of the page. An entity stops the first two, and only an element's edge stops the third.
"""

from __future__ import annotations

import re

from ...views.blocks import fenced, printable

_MARKUP = re.compile(r"[][`*~|#$\\\n]|<(?! )|&(?=[#\w]+;)|!$|@(?=@)|(?<![^\W_])_|_(?![^\W_])")
_NAMED = {"<": "&lt;", "&": "&amp;"}
# JupyterLab looks for these even in code, and puts them back with a backslash missing, or not at all.
_TAKEN_FOR_MATHS = re.compile(r"\\\\[(\[]|\\begin\{|@@\d", re.IGNORECASE)
_UNSAFE_IN_A_SPAN = re.compile(r"[`$\\|]|<(?! )|!\[|\][(:]|@@|^\s|\s$")


def _entity(match: re.Match[str]) -> str:
    return _NAMED.get(match[0], f"&#{ord(match[0])};")


def _entities(code: str) -> str:
    return _MARKUP.sub(_entity, code)


def prose(text: str) -> str:
    """The text escaped for the middle of a Markdown line."""
    return re.sub(r"&#(?:36|92);", r"<span>\g<0></span>", _entities(text))


def html_line(text: str) -> str:
    """The text escaped for the inside of an HTML element, whether or not Markdown is read there."""
    return prose(" ".join(printable(text).split())).replace("://", "&#58;//")


def code_span(code: str) -> str:
    if _UNSAFE_IN_A_SPAN.search(code):
        return f"<code>{_entities(code)}</code>"
    return f"`{code}`"


def code_block(code: str, language: str = "") -> str:
    """A code block. It must stand at the margin, where JupyterLab knows that its dollars are code."""
    if _TAKEN_FOR_MATHS.search(code):
        lines = _entities(code.rstrip("\n"))
        return f"<pre><code>{lines}</code></pre>"
    language = "".join(re.findall(r"^[\w+#-]+", language.strip()))
    if language.lower().startswith("mermaid"):  # it would be drawn, and a diagram can fetch pictures
        language = ""
    return fenced(code, language)
