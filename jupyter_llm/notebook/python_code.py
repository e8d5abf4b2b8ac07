"""Finds the Python in an answer, among its prose, shell commands, errors and output."""

from __future__ import annotations

import ast
import codeop
import contextlib
import difflib
import io
import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..views.blocks import fenced
from .display import parsing

_PYTHON = re.compile(r"\{?(?:i?python[\d.]*|py3?|pycon)\b", re.IGNORECASE)
_ANNOUNCES_OUTPUT = re.compile(
    r"\b(?:outputs?|prints|results?|returns|error|get|see)(?: is| will be)?\W*$", re.IGNORECASE
)
_LEAD_IN_LENGTH = 80
_MAGIC_LINE = re.compile(r"^([ \t]*)(?:%%?|!)[A-Za-z].*$", re.MULTILINE)
_PROMPTED = re.compile(r"^(?:>>>|\.\.\.)(?: (.*))?$", re.MULTILINE)
_OPENS_CODE = re.compile(r"(?:async )?def \w+\(|class \w+[(:]|(?:for|while|if|with) .*:$|try:$|@\w|[\w.]+ = |[\w.]+\(")
_SURELY_CODE = re.compile(r"^\s*(?:>>> |import |from \S+ import |def |class |for .*:$|print\()", re.MULTILINE)
_OPENS_PROGRAM = re.compile(r"(?:async )?def \w+\(|class \w+[(:]|import \w|from \S+ import ")
_BROKEN = re.compile(
    r"\b(?:broken|buggy|faulty|incorrect|wrong|original|(?:your|current) code|instead of|before\W*$)", re.I
)
_MENDED = re.compile(r"\b(?:fix|correct|instead\b(?! of)|should be|updated|revised|improved|after\W*$)", re.IGNORECASE)
_ALIKE = 0.6
_INSTALL = re.compile(r"^(?:\$ )?(?:pip3?|conda|mamba|python3? -m pip|uv pip) install .*\n?", re.MULTILINE)
_HAS_CODE = re.compile(r"^(?:import |from \S+ import |def |class |for |while |[\w.]+(?: = |\())", re.MULTILINE)
_DISPLAY_MATHS = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|\\begin\{.+?\\end\{", re.DOTALL)
_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b.*:|[)\]}]")


@dataclass(frozen=True)
class CodeBlock:
    code: str
    language: str
    lead_in: str  # the line of prose before it
    lines: range  # of the answer, with the fences


def code_blocks(answer: str) -> list[CodeBlock]:
    """The answer's fenced code blocks."""
    answer = parsing.tidied(answer)
    lines = answer.split("\n")
    blocks = []
    for token in parsing.blocks(answer):
        if token.type == "fence" and token.map and token.content.strip():
            lead_in = next((line for line in reversed(lines[: token.map[0]]) if line.strip()), "")
            code = textwrap.dedent(token.content).strip("\n")
            blocks.append(CodeBlock(code, token.info.strip(), lead_in, range(*token.map)))
    return blocks


def python_in(answer: str) -> str:
    """All the Python in the answer, in order. Empty if there is none."""
    answer = parsing.tidied(answer)
    blocks = [] if is_python(answer) else code_blocks(answer)  # in Python, any fence is in a string
    labelled = [block for block in blocks if _PYTHON.match(block.language)]
    found = []
    for block in blocks:
        code = _without_installs(_without_prompts(block.code))
        if block.language.lower() in parsing.MARKDOWN:
            code = python_in(block.code) if code_blocks(block.code) else ""
            wanted = True
        elif block in labelled:
            wanted = not _is_output(block) or block is labelled[0]
        else:
            wanted = not block.language and _is_program(code) and not _is_output(block)
        if wanted and code:
            found.append(replace(block, code=code))
    if found:
        kept = [block for number, block in enumerate(found) if not _is_superseded(block, found[number + 1 :])]
        return "\n\n".join(block.code for block in kept)
    in_fences = {number for block in blocks for number in block.lines}
    prose = [line for number, line in enumerate(answer.split("\n")) if number not in in_fences]
    return _among_prose(textwrap.dedent("\n".join(prose)))


def _without_installs(code: str) -> str:
    return code if is_python(code) else _INSTALL.sub("", code).strip("\n")


def _is_superseded(block: CodeBlock, later: list[CodeBlock]) -> bool:
    """Whether it only quotes the faulty code, which a later block mends."""
    if later and _BROKEN.search(block.lead_in) and not _MENDED.search(block.lead_in):
        return any(_MENDED.search(other.lead_in) or _is_alike(block, other) for other in later)
    return any(_MENDED.search(other.lead_in) and _is_alike(block, other) for other in later)


def _is_alike(one: CodeBlock, other: CodeBlock) -> bool:
    first, second = (re.findall(r"\w+|\S", block.code) for block in (one, other))
    return difflib.SequenceMatcher(None, first, second).ratio() >= _ALIKE


def with_code_fenced(answer: str) -> str:
    """As Markdown, unfenced code would lose its lines and indentation, and its comments would become headings."""
    if not _HAS_CODE.search(answer):
        return answer
    answer = parsing.tidied(answer)
    lines = answer.split("\n")
    visible = _DISPLAY_MATHS.sub(lambda maths: re.sub(r"[^\n]+", "?", maths[0]), answer).split("\n")
    for token in parsing.blocks(answer):
        if token.type == "fence" and token.map:
            visible[slice(*token.map)] = ["?"] * len(visible[slice(*token.map)])
    for run in reversed([run for run, is_at_margin in _runs(visible) if is_at_margin]):
        numbers = [number for number in run if lines[number].strip()]
        while len(numbers) > 1 and _is_heading(lines, numbers[0]):
            del numbers[0]
        while numbers and lines[numbers[-1]].startswith("#"):
            del numbers[-1]
        code = "\n".join(lines[numbers[0] : numbers[-1] + 1]) if numbers else ""
        if _is_program(code) and (len(numbers) > 1 or _SURELY_CODE.match(code)):
            lines[numbers[0] : numbers[-1] + 1] = [fenced(code, "python")]
    return "\n".join(lines)


def _is_heading(lines: list[str], number: int) -> bool:
    return lines[number].startswith("##") or (lines[number].startswith("#") and not lines[number + 1].strip())


def _is_program(code: str) -> bool:
    return _does_something(code) or _is_broken_code(code)


def is_unfenced_program(answer: str) -> bool:
    """Whether it is all Python, perhaps still being written."""
    program = parsing.tidied(answer).strip()
    return bool(_OPENS_PROGRAM.match(program)) and python_in(program) == program


def is_python(code: str) -> bool:
    return _statements(code) is not None


def _statements(code: str) -> list[ast.stmt] | None:
    """The code's statements, with IPython's magics and shell commands allowed. None if it does not parse."""
    for source in (code, _MAGIC_LINE.sub(r"\1pass", code)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # such as for an unknown escape, which the user hears of on running it
                return ast.parse(source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def _does_something(code: str) -> bool:
    """Whether the code has an effect, unlike `5.0`, `Done` and `KeyError: 'a'`, which parse too."""
    return any(map(_is_action, _statements(code) or []))


def _is_action(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AugAssign):
        return not isinstance(statement.op, ast.BitAnd)  # which is a row of a LaTeX alignment
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if isinstance(statement, ast.Expr):
        return any(isinstance(node, ast.Call | ast.comprehension | ast.Lambda) for node in ast.walk(statement))
    return True


def _is_output(block: CodeBlock) -> bool:
    """Whether the block is a program's output, which models label as Python too."""
    if block.code.startswith("Traceback (most recent call last)"):
        return True
    if not _ANNOUNCES_OUTPUT.search(block.lead_in[-_LEAD_IN_LENGTH:]) or _SURELY_CODE.search(block.code):
        return False
    return not block.language or not _does_something(block.code)


def _without_prompts(code: str) -> str:
    """What was typed, if it is a transcript of the interpreter."""
    if not code.startswith(">>> "):
        return code
    return "\n".join(_PROMPTED.findall(code)).strip("\n")


def _among_prose(answer: str) -> str:
    """The code in an answer without fences, where each statement at the margin is judged by itself."""
    if re.search(r"^>>> ", answer, re.MULTILINE):
        return _without_prompts(answer[answer.index(">>> ") :])
    lines = answer.split("\n")
    pieces = [textwrap.dedent("\n".join(lines[run.start : run.stop])).strip("\n") for run, _ in _runs(lines)]
    return "\n\n".join(filter(_is_program, pieces))


def _runs(lines: list[str]) -> Iterator[tuple[range, bool]]:
    """The stretches that may be code: of statements at the margin (True), and of what is indented under prose."""
    first = start = 0
    while start < len(lines):
        end = _end_of_statement(lines, start)
        if not _is_code("\n".join(lines[start:end]), lines[first:start]):
            yield range(first, start), True
            yield range(start + 1, end), False
            first = end
        start = end
    yield range(first, start), True


def _is_code(text: str, earlier: list[str]) -> bool:
    statements = _statements(text)
    if statements is None:
        return _is_broken_code(text)
    if all(map(_is_action, statements)) or text.startswith(('"""', "'''")):
        return True
    names = {node.id for node in ast.walk(statements[0]) if isinstance(node, ast.Name)}
    return not names.isdisjoint(re.findall(r"\w+", "\n".join(earlier)))  # such as a last line that shows a variable


def _is_broken_code(text: str) -> bool:
    return bool(_OPENS_CODE.match(text.split("\n")[0])) and ("\n" in text.strip() or _is_unfinished(text))


def _end_of_statement(lines: list[str], start: int) -> int:
    """The index of the line after the statement, and after all that is indented under it."""
    end = start + 1
    while end < len(lines):
        line = lines[end]
        if not line.strip() or line[0] in " \t" or _CLAUSE.match(line):
            end += 1
        elif _is_unfinished("\n".join(lines[start:end])):
            end = start + _end_of_logical_line(lines[start:], end - start)
        else:
            break
    return end


def _end_of_logical_line(lines: list[str], inside: int) -> int:
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type == tokenize.NEWLINE and token.end[0] > inside:
                return token.end[0]
    return len(lines)


def _is_unfinished(text: str) -> bool:
    """Whether the code stops inside brackets or a long string, or after a decorator."""
    if is_python(text):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return codeop.compile_command(text, symbol="exec") is None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return False
