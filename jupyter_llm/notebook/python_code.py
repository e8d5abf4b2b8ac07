"""Finds the Python in an answer, among its prose, shell commands, errors and output."""

from __future__ import annotations

import ast
import codeop
import contextlib
import io
import re
import textwrap
import tokenize
import warnings
from dataclasses import dataclass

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
        code = _without_prompts(block.code)
        if block in labelled:
            wanted = not _is_output(block) or block is labelled[0]
        else:
            looks_like_code = _does_something(code) or _is_broken_code(code)
            wanted = not block.language and looks_like_code and not _is_output(block)
        if wanted:
            found.append(code)
    if found:
        return "\n\n".join(found)
    fenced = {number for block in blocks for number in block.lines}
    prose = [line for number, line in enumerate(answer.split("\n")) if number not in fenced]
    return _among_prose(textwrap.dedent("\n".join(prose)))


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
    if isinstance(statement, ast.AugAssign):  # a row of a LaTeX alignment
        return False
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
    start = 0
    runs: list[list[str]] = [[]]
    while start < len(lines):
        end = _end_of_statement(lines, start)
        text = "\n".join(lines[start:end])
        if _is_code(text, runs[-1]):
            runs[-1].append(text)
        else:
            indented = textwrap.dedent("\n".join(lines[start + 1 : end]))
            runs += [[indented], []]
        start = end
    pieces = ["\n".join(run).strip("\n") for run in runs]
    return "\n\n".join(piece for piece in pieces if _does_something(piece) or _is_broken_code(piece))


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
