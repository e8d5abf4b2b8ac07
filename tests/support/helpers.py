import _thread
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import psutil
import pytest
from msgspec.structs import replace

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core import activity
from jupyter_llm.manager.registry import Registry
from jupyter_llm.protocol.events import Answer
from jupyter_llm.results.stream import call

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals, permissions, links or limits")
UNDER_WINE = os.name == "nt" and "WINEPREFIX" in os.environ
KILLED = "SIGKILL" if os.name == "posix" else "exit status"  # how a finding says that


def kill(pid):
    psutil.Process(pid).kill()


def limit_files_to(size):
    """For `preexec_fn`."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def ids(findings):
    return [found.id for found in findings]


@contextlib.contextmanager
def fails(cause, *phrases):
    with pytest.raises(llm.LLMError) as caught:
        yield caught
    assert caught.value.finding.id == cause, caught.value
    assert caught.value.finding.fix
    for phrase in phrases:
        assert phrase in str(caught.value)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def interrupted_in(function):
    """Presses Stop once this thread is inside our function of that name."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    thread = threading.get_ident()

    def arrived():
        stack = traceback.extract_stack(sys._current_frames()[thread])
        return any(frame.name == function and "jupyter_llm" in frame.filename for frame in stack)

    threading.Thread(target=lambda: eventually(arrived) and _thread.interrupt_main(), daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        yield


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def status_of(model):
    return next(status for status in llm.ps() if status.pid == model.pid)


def worker_of(model):
    return next(worker for worker in Registry().workers() if worker.record.pid == model.pid)


def watch_requests(model, monkeypatch, change=lambda request: request):
    """The list of what the model is asked from now on. `change` may alter each on its way."""
    backend, seen = backend_of(model), []
    open_batch = backend.open_batch

    def watched(submit):
        def watching(request, *rest):
            seen.append(request)
            submit(change(request), *rest)

        return watching

    monkeypatch.setattr(backend, "submit", watched(backend.submit))
    monkeypatch.setattr(backend, "open_batch", lambda: watched(open_batch()))
    return seen


def cli(*words, **settings):
    command = [sys.executable, "-m", "jupyter_llm", *map(str, words)]
    return subprocess.run(command, capture_output=True, **{"encoding": "utf-8", "input": "", **settings})


def prompt_of(model, request):
    """The text that the model read, which it returns when asked to echo."""
    answer = call(
        backend_of(model).submit, replace(request, echo=True, options=replace(request.options, max_tokens=1)), Answer
    )
    return b"".join(token.piece for token in answer.prompt).decode().replace("▁", " ")


def reporting_to(display, work, *arguments, **options):
    """`display` hears of the work's progress, and may raise to stop it."""
    with activity.running(display):
        return work(*arguments, **options)
