"""How every check speaks to a student: in a sentence or two, and never with a traceback."""

import copy
import functools
import math
import numbers

from jupyter_llm import LLMError

_LONGEST_SHOWN = 80
_LARGEST = 1e30


class NotYetError(Exception):
    """Its message is the hint."""


class UnansweredError(Exception):
    pass


def exercise(judge):
    """Make a check of a function that returns praise for a right answer, and raises `NotYetError` for a wrong one."""

    @functools.wraps(judge)
    def check(answer, *materials):
        try:
            if answer is None:
                raise UnansweredError
            print(f"✅ Right. {judge(answer, *materials)}")
        except UnansweredError:
            print("✏️ Not answered yet. Put your answer in place of None (a function must return it), and try again.")
        except NotYetError as hint:
            print(f"🤔 Not yet. {hint}")
        except LLMError as refusal:
            print(f"🤔 Not yet. The model could not take that: {refusal.finding.summary}")

    return check


def shown(value):
    """A value as Python writes it, on one short line."""
    text = repr(value).replace("\n", " ")
    if len(text) > _LONGEST_SHOWN:
        return text[:_LONGEST_SHOWN] + "…"
    return text


def require(condition, hint):
    if not condition:
        raise NotYetError(hint)


def as_text(answer):
    require(isinstance(answer, str), f"This needs text in quotes, and {shown(answer)} is not text.")
    require(answer.strip(), "That text is empty, or only spaces. Write something between the quotes.")
    return answer.strip()


def as_number(answer):
    require(not isinstance(answer, str), "This needs a number, without quotes around it.")
    is_number = isinstance(answer, numbers.Real) and not isinstance(answer, bool)
    require(is_number, f"This needs one number, and {shown(answer)} is not one.")
    require(abs(answer) < _LARGEST, f"Something went wrong in your arithmetic: it gave {shown(answer)}.")
    return answer


def as_whole_number(answer):
    require(as_number(answer) == int(answer), f"This needs a whole number, and {answer:g} is not one.")
    return int(answer)


def near(answer, expected, tolerance=0.005):
    return math.isclose(answer, expected, rel_tol=tolerance, abs_tol=1e-9)


def rule_out(answer, slips):
    """`slips` has a hint for each number that a likely mistake gives."""
    for slip, hint in slips.items():
        require(not near(answer, slip), hint)


def require_size(size, expected, advice):
    direction = "large" if size > expected else "small"
    require(near(size, expected, 1e-6), f"{size:g} is too {direction}. {advice}")


def call(function, *arguments, returns):
    """What a student's function returns. It gets copies, so that it cannot change what it is compared with."""
    require(callable(function), "This needs a function: keep the `def` line, and write your code under it.")
    try:
        result = function(*copy.deepcopy(arguments))
    except Exception as problem:
        given = ", ".join(map(shown, arguments))
        message = str(problem).partition("\n")[0]
        raise NotYetError(f"Given {given}, your function stopped with {type(problem).__name__}: {message}") from None
    if result is None:
        raise UnansweredError
    kind = {str: "text", list: "a list", numbers.Real: "one number"}[returns]
    require(isinstance(result, returns), f"Your function should return {kind}, and it returned {shown(result)}.")
    if returns is numbers.Real:
        return as_number(result)
    return result
