import io

import pytest

from jupyter_llm.core import activity
from jupyter_llm.views import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written_to(stream, monkeypatch):
    monkeypatch.setattr("sys.stderr", stream)
    with progress.progress_line():
        activity.report("Reading {a}\x1b[2J", 0.5)
        activity.report("Loading")
    return stream.getvalue()


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_quick_work_shows_nothing(stream, monkeypatch):
    assert written_to(stream(), monkeypatch) == ""


def test_a_terminal_gets_a_bar_that_is_wiped(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    *_, bar, stage, wiped, end = written_to(Terminal(), monkeypatch).split("\r")
    assert bar == "[##########..........] 50% Reading {a}\ufffd[2J"
    assert stage == "Loading".ljust(len(bar))
    assert wiped == " " * len("Loading")
    assert end == ""


def test_a_log_file_gets_plain_lines(monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    assert written_to(io.StringIO(), monkeypatch) == "[##########..........] 50% Reading {a}\ufffd[2J\nLoading\n"
