"""The worker's side of the processes that render its chat template."""

from __future__ import annotations

import contextlib
import json
import queue
import subprocess
from typing import Any

from ...core.findings import error
from ...core.process import python_command, spawn

RENDER_SECONDS = 5
_PATIENCE_SECONDS = 0.5


class Renderers:
    """A pool of usually one process. Another starts when that is busy for long, so a runaway delays nobody else."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._idle.put(self._start())

    def _start(self) -> subprocess.Popen[bytes]:
        child = spawn(python_command("jupyter_llm.worker.chat.template"), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert child.stdin
        child.stdin.write(json.dumps([self._source, RENDER_SECONDS]).encode() + b"\n")
        return child

    def render(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        try:
            child = self._idle.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            child = self._start()
        if child.poll() is not None:
            self._end(child)
            child = self._start()
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(json.dumps({"messages": messages, "variables": variables}).encode() + b"\n")
            child.stdin.flush()
            answer = json.loads(child.stdout.readline())
        except (OSError, ValueError):
            self._end(child)
            summary = f"The model's chat template was stopped: it did not finish in {RENDER_SECONDS} s."
            raise error("chat-template-failed", summary, fix="Use another GGUF, or `model.complete`.") from None
        if self._idle.empty():
            self._idle.put(child)
        else:
            self._end(child)
        if "error" in answer:
            raise error("chat-template-failed", evidence=answer["error"])
        return str(answer["text"])

    @staticmethod
    def _end(child: subprocess.Popen[bytes]) -> None:
        child.kill()
        with contextlib.suppress(OSError):
            child.communicate()

    def close(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._end(self._idle.get_nowait())
