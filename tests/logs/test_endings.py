"""A log is healthy only if what follows its last sign of life is understood."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jupyter_llm as llm
from tests.logs.test_judge import CARRIERS, INDEX, problems, read
from tests.logs.test_verdicts import LOADED, SERVED

HEALTHY = [LOADED, LOADED + SERVED, *(read(name).rstrip("\n") + "\n" for name, causes in INDEX.items() if not causes)]
FORMS = [
    "{}",
    "  {}",
    "main: {}",
    "ggml_flux: {}",
    "1.10.000.000 I srv  update_slots: {}",
    "1.10.000.000 W slot release: id  0 | task 7 | {}",
    'time=2025-12-05T10:02:00Z level=INFO source=a.go:1 msg="{}"',
    'time=2025-12-05T10:02:00Z level=WARN source=a.go:1 msg="{}" pid=7',
    "Dec 05 10:02:00 host ollama[1]: {}",
]
ROUTINE = [
    '[GIN] 2025/12/05 - 10:03:00 | 200 |  41.9µs | 127.0.0.1 | GET      "/api/tags"',
    'time=2025-12-05T10:06:00Z level=DEBUG source=a.go:1 msg="timer expired, expiring to unload" runner.name=a',
    'time=2025-12-05T10:06:00Z level=DEBUG source=a.go:1 msg="llama server stopped" pid=7',
    "1.10.000.000 W srv          stop: cancel task, id_task = 7",
    "1.10.000.000 I srv  update_slots: all slots are idle",
    "srv    operator(): operator(): cleaning up before exit...",
    "0.05.275.290 D que  process_new_: terminate",
    "0.00.455.354 I srv          init: preserve_reasoning kwarg: not supported by template",
    "ggml_metal_free: deallocating",
    "systemd[1]: ollama.service: Deactivated successfully.",
    'INFO:     127.0.0.1:50000 - "GET /v1/models HTTP/1.1" 200 OK',
]
UNKNOWN_WORDS = st.from_regex(r"[a-z]{0,4}(?:zq|qj|é|ж)[a-z]{1,5}", fullmatch=True)
KNOWN_WORDS = st.lists(st.sampled_from(["server", "model", "the", "slot", "42"]), max_size=3)


def unhealthy_endings(log, after):
    """The lines, from the one that has `after`, at which the log could not end and be healthy, or amid a request."""
    lines = log.splitlines(True)
    first = next(number for number, line in enumerate(lines) if after in line)
    reports = {end: llm.doctor(log="".join(lines[: end + 1])) for end in range(first, len(lines))}
    assert reports[len(lines) - 1].verdict == "healthy", reports[len(lines) - 1]
    doubted = {end: str(report) for end, report in reports.items() if report.verdict != "healthy"}
    return [lines[end] for end, doubt in doubted.items() if "ends during a request" not in doubt]


@given(st.sampled_from(HEALTHY), st.sampled_from(FORMS), KNOWN_WORDS, UNKNOWN_WORDS, KNOWN_WORDS)
def test_no_unknown_last_line_leaves_a_healthy_log_healthy(log, form, before, unknown, after):
    report = llm.doctor(log=log + form.format(" ".join([*before, unknown, *after])))
    assert report.verdict == "not recognised"
    assert any(unknown in found.evidence for found in report.findings)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_routine_lines_are_healthy_in_every_carrier(carrier):
    verdicts = {line: llm.doctor(log=CARRIERS[carrier](LOADED + SERVED + line)).verdict for line in ROUTINE}
    assert verdicts == dict.fromkeys(ROUTINE, "healthy")


@pytest.mark.parametrize("carrier", [name for name in CARRIERS if name != "one-line"])
@pytest.mark.parametrize("words", ["server stopped responding", "runner is gone", "no slot", "段错误 (核心已转储)"])
def test_an_unknown_line_is_shown_however_many_routine_ones_follow(carrier, words):
    log = f"{LOADED}{SERVED}main: {words}\n" + f"{ROUTINE[0]}\n" * 250
    report = llm.doctor(log=CARRIERS[carrier](log))
    assert report.verdict == "not recognised"
    assert words in report.findings[0].evidence


def test_an_answer_after_an_unknown_line_shows_that_it_was_no_end():
    assert llm.doctor(log=f"{LOADED}the flux is low\n{SERVED}").findings == []


def test_an_unknown_ending_is_shown_beside_a_warning():
    report = llm.doctor(log=f"{LOADED}truncating input prompt\n{SERVED}the flux is low")
    assert [found.id for found in report.findings] == ["context-overflow", "log-unexplained"]


def test_a_request_that_is_not_seen_to_end_is_not_healthy():
    begun = f"{LOADED}{SERVED}slot launch_slot_: id  0 | task 0 | processing task\n"
    report = llm.doctor(log=begun)
    assert report.verdict == "not recognised"
    assert "ends during a request" in report.findings[0].summary
    assert [llm.doctor(log=begun + end).verdict for end in (SERVED, ROUTINE[3], ROUTINE[4])] == ["healthy"] * 3


def test_idle_slots_prove_nothing():
    assert llm.doctor(log="srv  update_slots: all slots are idle").verdict == "not recognised"


def test_llama_cpp_pythons_ordinary_work_is_healthy_wherever_its_log_ends(tiny_path):
    work = (
        "import llama_cpp, sys; model = llama_cpp.Llama(sys.argv[1], n_ctx=128, n_threads=1, n_threads_batch=1)\n"
        "for text in ('a b', 'a b c'): model(text, max_tokens=2)\nmodel.close()"
    )
    done = subprocess.run([sys.executable, "-c", work, tiny_path], capture_output=True, encoding="utf-8", check=True)
    assert unhealthy_endings(done.stderr, after="eval time") == []


@pytest.mark.parametrize(
    ("said", "endings"),
    [
        (
            "memory corrupt",
            ["double free or corruption (out)", "malloc(): corrupted top size", "exit status 0xc0000374"],
        ),
        ("invalid memory access", ["zsh: segmentation fault  ./server", "Speicherzugriffsfehler (Speicherabzug)"]),
        ("invalid memory access", ["Process finished with exit code -1073741819 (0xC0000005)"]),
        ("The engine stopped", ["Process finished with exit code 3", "[Done] exited with code=1 in 2.5 seconds"]),
        ("kernel died", ["[I 10:00:00 ServerApp] AsyncIOLoopKernelRestarter: restarting kernel (1/5)"]),
        ("kernel died", ["Your session crashed for an unknown reason.", "The Kernel crashed while executing code"]),
        ("from outside", ["Terminated", "*** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***"]),
        ("memory", ["Your session crashed after using all available RAM.", "zsh: killed     python a.py"]),
        ("system memory", ["slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "Exited (137) 1s ago"]),
    ],
)
def test_how_a_process_dies_around_the_engine(said, endings):
    for ending in endings:
        found = llm.doctor(log=LOADED + SERVED + ending).findings[0]
        assert (found.severity, said in found.summary) == ("error", True), found


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            'level=ERROR msg="error loading llama server" error="failed to initialize MLX: a.dylib not found"',
            "shared-library-load-failed",
        ),
        ('level=ERROR msg="the flux is low" error="failed to get free memory"', "log-unexplained"),
        (
            "raise Refusal(e.text, e.code(1)) from None Refusal: model is too large for system memory",
            "system-ram-insufficient",
        ),
        ("logger.error(problem) Segmentation fault", "log-unexplained"),
    ],
)
def test_harmless_words_and_code_hide_no_error_beside_them(line, cause):
    assert problems(LOADED + SERVED + line) == [cause]


def test_an_error_with_harmless_words_is_forgiven_by_a_load():
    assert problems('time=2026-01-01T10:00:00Z level=ERROR msg="Failed to load MLX"\n' + LOADED) == []
    assert problems(f'raise ValueError("model is too large for system memory")\n{LOADED}') == []
