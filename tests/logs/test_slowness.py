import pytest

import jupyter_llm as llm
from tests.logs.test_judge import GPU, start
from tests.logs.test_verdicts import LOADED

MISSED = "slot update_slots: id  0 | task 1 | forcing full prompt re-processing due to lack of cache data\n"


def took(what, seconds, tokens):
    return f"slot print_timing: id  0 | task 1 | {what} time = {seconds * 1000:.2f} ms / {tokens} tokens\n"


@pytest.mark.parametrize(
    ("log", "cause", "severity", "words"),
    [
        (
            LOADED + (MISSED + took("prompt eval", 45, 30000)) * 2,
            "prompt-slow",
            "warning",
            "2 turns, 30,000 tokens on average, losing 90 s",
        ),
        (
            LOADED + "".join(took("prompt eval", n / 1000, n) for n in (9000, 9100, 9200, 9300)),
            "prompt-slow",
            "warning",
            "seems to have been read again from its start on 3 turns, 9,200 tokens on average, losing 27 s",
        ),
        (LOADED + took("prompt eval", 100, 5000), "prompt-slow", "info", "100 s, at 50 tokens/s"),
        (LOADED + took("eval", 200, 100), "answer-slow", "info", "200 s, at 0.5 tokens/s"),
        (GPU + start(4096).replace("2.50", "40.00") * 3, "load-slow", "info", "3 slow loads took 120 s"),
    ],
)
def test_slowness_is_a_finding_with_the_time_lost(log, cause, severity, words):
    (found,) = llm.doctor(log=log).findings
    assert (found.id, found.severity) == (cause, severity)
    assert words in found.summary


def test_quick_work_is_no_finding():
    documents = "".join(took("prompt eval", 9, tokens) for tokens in (9000, 4000, 9500, 9400))
    assert (
        llm.doctor(log=LOADED + MISSED + took("prompt eval", 0.2, 90) + documents + took("eval", 90, 900)).findings
        == []
    )
