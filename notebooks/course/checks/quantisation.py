"""Lesson 5."""

import math
from numbers import Real

from .feedback import NotYetError, as_number, as_text, call, exercise, near, require, require_size, rule_out


@exercise
def file_size(answer):
    size, expected = as_number(answer), 8 * (32 * 4 + 16) / 32 / 8
    slips = {
        4: "That counts 4 bits for each weight, but not the scale that each block of 32 also stores.",
        32: "That counts gigabits, and leaves out the scales. A byte is 8 bits.",
        expected * 8: "That counts gigabits. A byte is 8 bits.",
        expected * 1e9: "That is the size in bytes. A GB is a billion of them.",
        expected * 1e9 / 2**30: "That is the size in GiB. The question asks for GB, which are a billion bytes each.",
    }
    rule_out(size, slips)
    require_size(size, expected, "Start with the bits of one block, scale included.")
    return "At 16 bits it would be 16 GB, which is more than many laptops have."


@exercise
def disagreement(answer, full, small, example):
    text = as_text(answer)
    require(text.lower() != example.lower(), "That is the example from the lesson. Find one of your own.")
    require(len(text.split()) >= 3, "Write at least three words, so that the models have something to go on.")
    first, second = (model.next_tokens(text)[0] for model in (full, small))
    require(
        first.id != second.id,
        f"Both choose {first.text!r}, and F16 gives it {first.probability:.0%}. "
        "Try a start that could go on in many ways, where a small nudge can change the winner.",
    )
    return f"F16 chooses {first.text!r}, and Q4_0 chooses {second.text!r}. From there on, their texts differ."


def _divergence(p, q):
    return sum(a * math.log(a / b) for a, b in zip(p, q, strict=True))


@exercise
def kl(function):
    for p, q in [([0.7, 0.3], [0.2, 0.8]), ([0.2, 0.3, 0.5], [0.6, 0.3, 0.1]), ([0.5, 0.5], [0.5, 0.5])]:
        result, expected = call(function, p, q, returns=Real), _divergence(p, q)
        if near(result, expected):
            continue
        case = f"For p = {p} and q = {q}, you returned {result:.3f}."
        require(not near(result, _divergence(q, p)), f"{case} You have swapped p and q.")
        require(not near(result, -expected), f"{case} The fraction is upside down: p goes on top.")
        require(not near(result, expected / math.log(2)), f"{case} Use the natural logarithm, `np.log`.")
        raise NotYetError(f"{case} It should be {expected:.3f}: work out the term for each pair, and add them all up.")
    return "`compare` does this sum over the whole vocabulary, at each token of the text, and takes the mean."
