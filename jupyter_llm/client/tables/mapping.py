"""Runs one prompt for each row, keeping the worker full and memory flat."""

from __future__ import annotations

import contextlib
import queue
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backends.local import Cancel
from ...core.findings import Finding, LLMError
from ...core.progress import Progress
from ...core.storage import digest
from ...core.units import count, format_duration, shorten
from ...protocol.framing import Message
from ..constraints import AnswerType
from ..messages import check_length
from ..reply import Submit
from .checkpoint import Checkpoint
from .frames import Rows

# Faults of one row. Any other would fail every row, so it ends the map.
_ROW_FAULTS = ("context-overflow", "chat-template-failed", "constraint-failed", "answer-incomplete")
_PASSING_FAULTS = ("worker-crashed", "queue-full")
_RETRIES = 2
# The rows of the last few maps that did not finish, by what they asked.
_unfinished: dict[str, dict[str, str]] = {}


class MapRun:
    def __init__(
        self,
        rows: Rows,
        request_for: Callable[[str], Message],
        typed: AnswerType | None,
        *,
        submit: Submit,
        window: int,
        model_version: object,
        checkpoint: Path | None,
    ) -> None:
        self._rows, self._request_for, self._typed, self._submit, self._window = (
            rows,
            request_for,
            typed,
            submit,
            window,
        )
        sample = request_for("")
        self._greedy = not sample["options"]["temperature"]
        self._signature = digest([model_version, sample, str(typed and typed.constraint)])  # a schema's order matters
        self._checkpoint = Checkpoint(checkpoint) if checkpoint else None
        self._known = _unfinished.pop(self._signature, {})
        if self._checkpoint:
            self._checkpoint.add({key: text for key, text in self._known.items() if key not in self._checkpoint.rows})
            self._known = self._checkpoint.rows | self._known
        self._earlier = set(self._known)
        self._texts: list[str | None] = [None] * rows.count
        self._waiting: dict[str, list[int]] = {}  # the rows that each request in flight will answer
        self._flying: dict[str, tuple[Message, Cancel, int]] = {}
        self._events: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()
        self._noted: dict[str, tuple[Finding, list[int]]] = {}
        self._failed_keys: dict[str, Finding] = {}
        self._notices: dict[str, Finding] = {}
        self._marks: deque[tuple[float, int]] = deque(maxlen=200)
        self.tally = Counter[str]()  # rows that were computed, resumed, missing or failed
        self.seconds = 0.0

    def run(self, progress: Progress) -> None:
        started, finished = time.monotonic(), False
        self._marks.append((started, 0))
        try:
            for _ in self._send_rows():
                while len(self._flying) >= self._window:
                    self._collect(progress)
            while self._flying:
                self._collect(progress)
            finished = True
        finally:
            self.seconds = time.monotonic() - started
            for _, cancel, _ in self._flying.values():
                cancel()
            if not finished:
                _unfinished[self._signature] = self._known
                for signature in list(_unfinished)[:-4]:
                    _unfinished.pop(signature, None)

    def _send_rows(self) -> Iterator[None]:
        repeats: dict[str, int] = defaultdict(int)
        # Finished rows are filled in first, so that a Stop never shows fewer than an earlier run had.
        for resuming in (True, False) if self._known else (False,):
            repeats.clear()
            for row, prompt in enumerate(self._rows):
                if prompt is None:
                    self.tally["missing"] += not resuming
                    continue
                key, repeat = digest([self._signature, prompt], 32), 0
                if not self._greedy:  # each copy of a prompt gets a sample of its own
                    repeat, repeats[key] = repeats[key], repeats[key] + 1
                    key = f"{key}-{repeat}"
                if resuming and key in self._earlier:
                    self._settle([row], key, "resumed")
                elif not resuming and key not in self._earlier:
                    self._start(row, key, prompt, repeat)
                    yield

    def _start(self, row: int, key: str, prompt: str, repeat: int) -> None:
        if key in self._known or key in self._failed_keys:
            return self._settle([row], key, "computed")
        if key in self._waiting:
            return self._waiting[key].append(row)
        try:
            check_length(len(prompt))
        except LLMError as problem:
            self._failed_keys[key] = problem.finding
            return self._settle([row], key, "computed")
        request = self._request_for(prompt)
        if "seed" in request["options"]:
            request["options"] = {**request["options"], "seed": request["options"]["seed"] + repeat}
        self._waiting[key] = [row]
        return self._send(key, request, 0)

    def _send(self, key: str, request: Message, retries: int) -> None:
        self._flying[key] = request, self._submit(request, lambda event: self._events.put((key, event))), retries

    def _collect(self, progress: Progress) -> None:
        fresh: dict[str, str] = {}
        try:
            with contextlib.suppress(queue.Empty):
                self._handle(*self._events.get(timeout=0.2), fresh)
                while True:
                    self._handle(*self._events.get_nowait(), fresh)
        finally:
            if self._checkpoint:
                self._checkpoint.add(fresh)
        progress(self._stage(), self.tally.total() / self._rows.count)

    def _handle(self, key: str, event: Message, fresh: dict[str, str]) -> None:
        found = [Finding(**entry) for entry in event.get("findings", [])]
        if event["event"] == "notice":
            self._notices |= {notice.id: notice for notice in found}
        if event["event"] not in ("done", "error"):
            return None
        request, _, retries = self._flying.pop(key)
        try:
            self._known[key] = fresh[key] = self._text_of(event)
        except LLMError as problem:
            if problem.finding.id in _PASSING_FAULTS and retries < _RETRIES:
                time.sleep(0.1 * (problem.finding.id == "queue-full"))
                return self._send(key, request, retries + 1)
            if problem.finding.id not in _ROW_FAULTS:
                raise
            self._failed_keys[key], found = problem.finding, []
        for remark in found:
            self._note(remark, self._waiting[key])
        return self._settle(self._waiting.pop(key), key, "computed")

    def _text_of(self, event: Message) -> str:
        if event["event"] == "error":
            raise LLMError(Finding(**event["finding"]))
        if self._typed:
            self._typed.value_of(event.get("text", ""), event["finish_reason"])
        return str(event.get("text", ""))

    def _settle(self, rows: list[int], key: str, how: str) -> None:
        if key in self._failed_keys:
            self._note(self._failed_keys[key], rows)
            how = "failed"
        for row in rows:
            self._texts[row] = self._known.get(key)
        self.tally[how] += len(rows)

    def _note(self, found: Finding, rows: list[int]) -> None:
        self._noted.setdefault(f"{found.id} {found.severity}", (found, []))[1].extend(rows)

    def _stage(self) -> str:
        now, done = time.monotonic(), self.tally.total()
        worked = self.tally["computed"] + self.tally["failed"]
        if worked > self._marks[-1][1]:
            self._marks.append((now, worked))
        stage = f"{done:,} of {count(self._rows.count, 'row')}"
        since, before = self._marks[0]
        if worked == before or now == since:
            return stage
        rate = (worked - before) / (now - since)
        return f"{stage} · {rate:.1f} rows/s · {format_duration((self._rows.count - done) / rate)} left"

    @property
    def findings(self) -> list[Finding]:
        found = list(self._notices.values())
        for first, rows in self._noted.values():
            listed = ", ".join(self._rows.label(row) for row in sorted(rows)[:50]) + (", …" if len(rows) > 50 else "")
            failed = first.severity == "error"
            summary = f"{count(len(rows), 'row')}{' failed and got no result' if failed else ''}: {first.summary}"
            evidence = f"rows: {shorten(listed, 600)}\n{first.evidence}".strip()
            found.append(
                replace(first, severity="warning" if failed else first.severity, summary=summary, evidence=evidence)
            )
        return found

    def result(self) -> Any:
        return self._rows.collect(self._texts, self._typed, self.findings)
