"""Tells an answer's formulas from its prices, and writes them in the one form that every front end typesets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_ENVIRONMENTS = r"(?:equation|align(?:at|ed)?|flalign|gather(?:ed)?|multline|eqnarray|split|array|cases|\w?matrix)\*?"
_CANDIDATE = re.compile(
    rf"""
      (?<!`)(?P<ticks>`+)(?!`)(?:[^\n]|\n(?![ >]*\n)){{1,1000}}?(?<!`)(?P=ticks)(?!`)
    | https?://[^\s|]+
    | (?P<environment>\\begin\{{(?P<name>{_ENVIRONMENTS})\}}[^`]{{1,10000}}?\\end\{{(?P=name)\}})
    | \\\[(?P<brackets>(?:[^\\`]|\\[^][`])+)\\\]
    | \\\((?P<parentheses>(?:[^\\`\n]|\\[^()`]|\n(?![ >]*\n))+)\\\)
    | \\\\\[(?P<doubled_brackets>[^`]{{1,1000}}?)\\\\\]
    | \\\\\((?P<doubled_parentheses>[^`\n]{{1,1000}}?)\\\\\)
    | \\.
    | (?<!\$)\$\$(?P<dollars>(?:[^\\`$]|\\[^`]|(?<!\$)\$(?=\d))+)\$\$(?!\$)
    | (?<!\$)\$(?P<dollar>(?:[^\\`$\n]|\\[^`\n])+)\$(?!\$)
    """,
    re.VERBOSE,
)
_INLINE = ("parentheses", "doubled_parentheses", "dollar")
_DISPLAY = ("environment", "brackets", "doubled_brackets", "dollars")

_TEX = re.compile(r"\\[A-Za-z]|[_^{]")
_RELATION = re.compile(r"[=<>≤≥≠≈]")
_COMMAND = re.compile(r"\\(?:text\w*|math\w+|operatorname|mbox|begin|end)\{[^{}]*\}|\\[A-Za-z]+")
_WORD = r"(?<!\w)(?!(?:sin|cos|tan|log|exp|lim|max|min|mod|det)\b)(?:[^\W\d_]{3,}|or|to|is|in|of|at|vs)(?![\w(])"
_PHRASE = re.compile(rf"{_WORD}[,.:]?\s+(?:\w\w?\s+)?{_WORD}")
# What lies between two amounts: `5 + `, `5|`, `HOME/`, `) or (`, ` | 50 `.
_FRAGMENT = re.compile(r"^[),/]|^\|(?:\s|$)|\s\|$|^[^|]*\|$|^[\d.,]+ \| [\d.,]+$|(?<![_^\\])[-–+*/×=(:;,]$")

# These link, fetch, restyle the page, or change what the notebook's other formulas mean.
_UNSAFE = re.compile(
    r"\\(?:href|url|style|class|cssId|data|html[A-Z]\w*|bbox|mmlToken|includegraphics|require|setOptions"
    r"|[gex]?def|let|(?:re)?new(?:command|environment)|DeclareMathOperator)(?![A-Za-z])|url\s*\("
)
# TeX ignores a space, which keeps these from being HTML, links or JupyterLab's placeholders if Markdown does read them.
_NEEDS_SPACE = re.compile(r"<(?=[A-Za-z/!?])|!(?=\[)|\](?=[(:])|@(?=@)")


@dataclass(frozen=True)
class Formula:
    source: str  # with its delimiters
    tex: str
    display: bool

    def markdown(self, *, in_table: bool = False) -> str | None:
        """The formula on one line, so that no list or quote can cut it. None if it should not be typeset."""
        unescaped = re.sub(r"\\[\\{}]", "", self.tex)
        if _UNSAFE.search(self.tex) or not _is_balanced(unescaped):
            return None
        tex = re.sub(r"\\label\{[^{}]*\}", "", self.tex)  # each update would define it again, which is an error
        # To TeX, the rest of `50% of x` would be a comment.
        tex = re.sub(r"(\\\\(?!\[))|(\\.)|[%$]", _escaped_symbol, tex)
        if in_table:
            tex = tex.replace(r"\|", r"\Vert ").replace("|", r"\vert ")
        tex = _NEEDS_SPACE.sub(r"\g<0> ", " ".join(tex.split()))
        if not tex or tex.endswith(("\\", "$")):  # which would run into the delimiter
            tex += " {}"
        delimiter = "$$" if self.display else "$"
        return f"{delimiter}{tex}{delimiter}"


def _escaped_symbol(match: re.Match[str]) -> str:
    line_break, command = match.groups()
    if line_break:
        return f"{line_break} "  # JupyterLab would read its second half as escaping a brace
    return command or f"\\{match[0]}"


def _is_balanced(tex: str) -> bool:
    depth = 0
    for brace in re.findall(r"[{}]", tex):
        depth += 1 if brace == "{" else -1
        if depth < 0:
            return False
    return depth == 0


def split_formulas(prose: str) -> Iterator[str | Formula]:
    """The text and its formulas, in order. Code spans and addresses are passed over."""
    done = at = 0
    while match := _CANDIDATE.search(prose, at):
        kind = next((kind for kind in (*_INLINE, *_DISPLAY) if match[kind]), None)
        if not kind:
            at = match.end()
            continue
        line_before = prose[prose.rfind("\n", 0, match.start()) + 1 : match.start()]
        tex = _without_quote_marks(match[kind], line_before)
        if _is_formula(kind, tex, line_before, prose[match.end() : match.end() + 1]):
            yield prose[done : match.start()]
            yield Formula(match[0], tex, display=kind in _DISPLAY)
            done = at = match.end()
        else:
            at = match.start() + 1  # its closing dollar may open a formula
    yield prose[done:]


def _without_quote_marks(tex: str, line_before: str) -> str:
    depth = re.split(r"[^-*+>.)\d\s]", line_before, maxsplit=1)[0].count(">")
    return re.sub(rf"\n(?:[ \t]*>){{0,{depth}}}", "\n", tex)


def _is_formula(kind: str, tex: str, line_before: str, after: str) -> bool:
    body = tex.strip()
    follows_word = bool(re.match(r"[A-Za-z0-9]", line_before[-1:]))
    starts_line = not line_before.strip(" \t>")
    if not body:
        return False
    if kind == "dollar":
        if follows_word:  # `H$_2$O`, but not `US$5` or `df$column`
            return tex[0] in "_^\\" and not after.isdigit()
        return _is_formula_between_dollars(tex, after)
    if re.search(r"\n\s*\n", tex) and _PHRASE.search(_COMMAND.sub(" # ", tex)):  # it was never closed
        return False
    if kind == "dollars":
        return (starts_line and after in ("", "\n")) or _is_formula_between_dollars(tex, "")
    if kind == "environment" or tex != body or _TEX.search(body) or _RELATION.search(body):
        return True
    if kind in _INLINE:
        return not follows_word  # Markdown's own escapes, as in `file\(s\)`
    return starts_line and after in ("", "\n") and not body.isdigit()  # or in `\[1\]`


def _is_formula_between_dollars(tex: str, after: str) -> bool:
    body = tex.strip()
    if after.isdigit() or (_FRAGMENT.search(body) and tex not in ("+", "-", "=", "*")):
        return False
    plain = _COMMAND.sub(" # ", body)
    has_signs = bool(_TEX.search(body) or _RELATION.search(body))
    has_words = bool(re.search(_WORD, plain))
    has_phrase = bool(_PHRASE.search(plain))
    if tex == body and not body[0].isdigit():
        return has_signs or not has_phrase
    if tex != body and tex[0].isdigit():  # an amount, unless it plainly goes on as a formula
        return has_signs and not has_words
    return not has_words or (has_signs and not has_phrase)
