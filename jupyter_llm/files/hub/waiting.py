"""Waiting for the network on another thread, so that a hub that hangs cannot hold up Cancel or an interrupt."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from typing import TypeVar

from ...core import activity

T = TypeVar("T")
_TICK_SECONDS = 0.2


def _start(work: Callable[[], object]) -> None:
    # A daemon, unlike an executor's thread, does not keep the process from exiting.
    threading.Thread(target=work, name="jupyter-llm download", daemon=True).start()


def await_call(request: Callable[[], T], stage: str) -> T:
    """The request's result. If it is slow, that is reported, and it may be abandoned to end by itself."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(request())
        except Exception as problem:
            outcome.set_exception(problem)

    _start(run)
    while not wait([outcome], _TICK_SECONDS).done:
        activity.report(stage)
    return outcome.result()


def await_chunks(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """The same chunks, with empty ones while none arrives, so that the caller can report progress and be stopped."""
    items: queue.Queue[bytes | Exception | None] = queue.Queue(maxsize=2)  # None ends them
    abandoned = threading.Event()

    def offer(item: bytes | Exception | None) -> bool:
        while not abandoned.is_set():
            with contextlib.suppress(queue.Full):
                items.put(item, timeout=_TICK_SECONDS)
                return True
        return False

    def run() -> None:
        try:
            with contextlib.closing(chunks):
                for chunk in chunks:
                    if not offer(chunk):
                        return
            offer(None)
        except Exception as problem:
            offer(problem)

    try:
        _start(run)
        while True:
            try:
                item = items.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                item = b""
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
