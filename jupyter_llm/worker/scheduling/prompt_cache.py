"""Keeps long prefixes on disk, so that they outlive the worker.

Files are read by the threads that prepare requests, and written by a thread of their own. Only the copying of a state
in or out of the engine is done on the loop's thread.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...core.findings import Finding, LLMError, finding
from ...core.sequences import common_prefix
from ...core.units import format_size
from ..engine.model import Engine
from ..engine.step import Step, TokenRun
from ..tasks.task import SequenceTask
from . import prompt_files
from .prefix_cache import PrefixCache, Retention, Slot
from .prompt_files import SavedState

LONG_PROMPT = 512
_WORTH_A_FILE = 256  # tokens spared. Without this, each turn of a conversation would write all of it again
# A state that cannot be rewound is saved this far before the prompt's end, where another question may begin.
_QUESTION_TOKENS = 128
_MOST_UNWRITTEN = 2  # each holds a whole state in memory


class PromptCache:
    def __init__(self, engine: Engine, pool: PrefixCache, key: Callable[[], str]) -> None:
        """`key` is a digest of all that a state depends on, besides its tokens."""
        self._engine = engine
        self._pool = pool
        self._key = key
        self._lock = threading.Lock()  # so that the rows of a map read their shared prefix once
        self._on_disk: dict[Path, list[int]] = {}  # replaced whole, as the loop reads it without the lock
        self._unwritten: list[SavedState] = []
        self._in_memory: weakref.WeakValueDictionary[Path, SavedState] = weakref.WeakValueDictionary()
        self._writer = ThreadPoolExecutor(1)
        self._unreported: list[Finding] = []  # a write fails after its answer has gone

    def look_up(self, task: SequenceTask, bytes_per_token: float) -> None:
        """Give the task the saved state that spares it most prefill, and any findings. Not on the loop's thread."""
        if not _applies(task):
            return
        with self._lock:
            task.findings += self._unreported[-1:]
            self._unreported = []
            try:
                self._list_files()
                task.saved = self._read_best(task)
            except (OSError, LLMError) as problem:
                task.findings.append(_cannot_write(problem))
                task.ticket.prompt_cache = 0
        if task.bulk:
            return
        size = int(bytes_per_token * len(task.tokens))
        if self._pool.needs_snapshots:
            task.saved_at = len(task.tokens) - _QUESTION_TOKENS
        elif 0 < task.ticket.prompt_cache < size:
            task.findings.append(_too_large(size, task.ticket.prompt_cache))
            task.ticket.prompt_cache = 0

    def _list_files(self) -> None:
        key = self._key()
        listed = {}
        for path in prompt_files.folder().glob(f"{key}-*.state"):
            if path in self._on_disk:
                listed[path] = self._on_disk[path]
                continue
            state = prompt_files.read(path, key, tokens_only=True)
            if state:
                listed[path] = state.tokens
        self._on_disk = listed

    def _read_best(self, task: SequenceTask) -> SavedState | None:
        in_pool = self._pool.find(task, task.reusable_limit).reusable  # only a guess from this thread
        prompt = task.tokens[: task.reusable_limit]
        fitting = {path: tokens for path, tokens in self._on_disk.items() if len(tokens) < self._pool.capacity}
        spared = {path: self._usable(tokens, prompt) for path, tokens in fitting.items()}
        for path in sorted(spared, key=lambda path: (-spared[path], len(fitting[path]))):
            if spared[path] >= _WORTH_A_FILE:
                prompt_files.mark_used(path)
            if spared[path] - in_pool < _WORTH_A_FILE:
                return None
            state = self._in_memory.get(path) or prompt_files.read(path, self._key())
            if state:
                self._in_memory[path] = state
                return state
            self._forget(path)
        return None

    def _forget(self, path: Path) -> None:
        self._on_disk = {other: tokens for other, tokens in self._on_disk.items() if other != path}

    def _usable(self, saved: list[int], prompt: list[int]) -> int:
        shared = common_prefix(saved, prompt)
        if self._pool.needs_snapshots and shared < len(saved):
            return 0
        return shared

    def restore(self, task: SequenceTask) -> None:
        """Load the task's saved state into an idle slot, between two steps. The scheduler finds it like any other."""
        state = task.saved
        task.saved = None
        if not state:
            return
        spared = self._usable(state.tokens, task.tokens[: task.reusable_limit])
        if spared - self._pool.find(task, task.reusable_limit).reusable < _WORTH_A_FILE:
            return
        slot = self._pool.vacate(len(state.tokens))
        if not slot:
            return
        self._engine.run(Step[TokenRun](*self._pool.take_edits()))
        if not self._engine.set_state(slot.id, state.data):
            prompt_files.remove(state.path)
            self._forget(state.path)
            return
        self._pool.extend(slot, state.tokens)
        self._pool.release(slot, Retention.CHAT)
        if self._pool.window:
            slot.earliest = self._engine.earliest(slot.id)

    def save(self, task: SequenceTask) -> None:
        """Save the state of a task that has ended or reached its `saved_at`, between two steps."""
        if not (_applies(task) and task.slot):
            return
        for slot in self._worth_keeping(task, task.slot):
            # What a row does not share with others will not be wanted again.
            wanted = slot.tokens[: task.cached] if task.bulk else slot.tokens
            saved = [*self._on_disk.values(), *(state.tokens for state in list(self._unwritten))]
            have = max((self._usable(tokens, wanted) for tokens in saved), default=0)
            if len(wanted) - have >= _WORTH_A_FILE and len(self._unwritten) < _MOST_UNWRITTEN:
                self._copy_out(slot, task.ticket.prompt_cache)

    def _worth_keeping(self, task: SequenceTask, own: Slot) -> list[Slot]:
        """The slots to save. A state that cannot be rewound is of use only as it was within the prompt."""
        if not (task.done and self._pool.needs_snapshots):
            return [own]
        snapshots = [s for s in self._pool.slots if not s.in_use and 0 < len(s.tokens) == s.shared_length(task)]
        return sorted(snapshots, key=lambda slot: len(slot.tokens))

    def _copy_out(self, slot: Slot, limit: int) -> None:
        self._engine.run(Step[TokenRun](*self._pool.take_edits()))  # such as the removal of wrong guesses
        size = prompt_files.size_on_disk(len(slot.tokens), self._engine.state_size(slot.id))
        if size > limit:
            self._unreported.append(_too_large(size, limit))
            return
        state = SavedState(Path(), list(slot.tokens), self._engine.state(slot.id))
        self._unwritten.append(state)
        self._writer.submit(self._write, state, self._key(), limit)

    def _write(self, state: SavedState, key: str, limit: int) -> None:
        try:
            state.path = prompt_files.path_for(key, state.tokens)
            for path, tokens in self._on_disk.items():
                if not self._pool.needs_snapshots and tokens == state.tokens[: len(tokens)]:
                    prompt_files.remove(path)  # the new one holds it
            prompt_files.shrink_to(limit - prompt_files.size_on_disk(len(state.tokens), len(state.data)))
            prompt_files.write(state, key)
            prompt_files.shrink_to(limit)  # another worker may have written too
            with self._lock:
                self._list_files()
        except (OSError, LLMError) as problem:
            self._unreported.append(_cannot_write(problem))
        finally:
            self._unwritten.remove(state)

    def close(self) -> None:
        self._writer.shutdown()


def _applies(task: SequenceTask) -> bool:
    """Whether a task may use the files. An exact answer starts from nothing, and a file does not record images."""
    return bool(task.ticket.prompt_cache) and len(task.tokens) >= LONG_PROMPT and not (task.exact or task.marks)


def _too_large(size: int, limit: int) -> Finding:
    summary = f"A prompt's state takes {format_size(size)}, more than the prompt cache's {format_size(limit)}."
    return finding("prompt-cache-unused", summary)


def _cannot_write(problem: OSError | LLMError) -> Finding:
    reason = problem.finding.summary if isinstance(problem, LLMError) else str(problem)
    fix = "Free some space, or set `JUPYTER_LLM_CACHE_DIR` to a folder of your own."
    return finding("prompt-cache-unused", "A prompt could not be kept on disk.", reason, fix)
