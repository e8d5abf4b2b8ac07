"""Loads several copies at once: all of them, or none."""

from __future__ import annotations

import queue
import threading
from collections.abc import Sequence

from ...core import activity
from ...core.findings import error
from ..local import LocalBackend

_PROGRESS_SECONDS = 0.1


def load_together(copies: Sequence[LocalBackend], *, automatic: bool) -> None:
    """They plan in turn, as any loads do, and read their weights at once."""
    if len(copies) == 1:
        copies[0].load(automatic=automatic)
    else:
        _JointLoad(copies, automatic).run()


class _JointLoad:
    """Each copy has a thread, which also undoes its load, so that a second Stop cannot leave one behind."""

    def __init__(self, copies: Sequence[LocalBackend], automatic: bool) -> None:
        self._copies = copies
        self._automatic = automatic
        self._fractions = dict.fromkeys(copies, 0.0)
        self._outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._ended = threading.Event()
        self._succeeded = False

    def run(self) -> None:
        threads = [threading.Thread(target=self._load, args=(copy,)) for copy in self._copies]
        try:
            for thread in threads:
                thread.start()
            self._wait()
            self._succeeded = True
        except Exception:  # Stop, by contrast, does not wait for the memory to be free
            self._ended.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            raise
        finally:
            self._ended.set()

    def _wait(self) -> None:
        name = self._copies[0].info.name
        total = len(self._copies)
        loaded = 0
        while loaded < total:
            activity.report(f"Loading {total} copies of {name}", sum(self._fractions.values()) / total)
            try:
                failure = self._outcomes.get(timeout=_PROGRESS_SECONDS)
            except queue.Empty:
                continue
            if failure:
                raise failure
            if any(copy.unloads for copy in self._copies):
                raise error("model-unloaded", f"{name} was stopped while it was loading.")
            loaded += 1

    def _load(self, copy: LocalBackend) -> None:
        def note(stage: str, fraction: float | None) -> None:
            if fraction:
                self._fractions[copy] = fraction

        try:
            with activity.running(note, is_cancelled=self._ended.is_set):
                copy.load(automatic=self._automatic)
        except Exception as problem:
            self._outcomes.put(problem)
            return
        self._fractions[copy] = 1
        self._outcomes.put(None)
        self._ended.wait()
        if not self._succeeded:
            copy.unload()
