"""A reply's life: dropped, interrupted and awaited."""

import asyncio
import itertools
import sys
import threading

import pytest

from jupyter_llm.backends.base import backend_of
from jupyter_llm.client.reply import stream_of
from tests.support.helpers import eventually, fails, status_of


def ending_of(stream):
    """Waits for the worker's own last word, which tells a cancelled answer from one that ran to its limit."""
    eventually(lambda: stream.outcome)
    return stream.outcome.finish_reason


def test_a_reply_that_nothing_can_reach_is_cancelled(tiny):
    def reply():
        made = tiny.chat("a")
        streams.append(stream_of(made))
        return made

    streams = []
    for _ in reply():
        break
    reply()
    assert list(map(ending_of, streams)) == ["cancelled"] * 2


def test_a_reply_that_is_still_held_goes_on(tiny):
    reply, chat = tiny.chat("a", max_tokens=300), tiny.conversation()
    for _ in reply:
        break
    chat.chat("a", regex="[a-z]{300}")
    assert reply.usage.completion_tokens == 300
    assert len(chat.messages[-1]["content"]) == 300


def test_an_interrupt_at_any_line_of_a_call_leaks_no_request(tiny):
    def interrupt_at(line):
        lines = itertools.count()

        def trace(frame, event, argument):
            if "jupyter_llm" not in frame.f_code.co_filename or "/core/options" in frame.f_code.co_filename:
                return None
            # Python does not deliver a signal between a `with` block's last line and the release of its lock.
            leaving_a_lock = backend_of(tiny)._lock._is_owned()
            if event == "line" and not leaving_a_lock and next(lines) == line:
                raise KeyboardInterrupt
            return trace

        return trace

    tracebacks = []  # as IPython keeps one, and with it every frame's variables
    for line in itertools.count():
        sys.settrace(interrupt_at(line))
        try:
            uninterrupted = tiny.chat("a")
            break
        except KeyboardInterrupt as interrupt:
            tracebacks.append(interrupt)
        finally:
            sys.settrace(None)
    assert len(tracebacks) > 50
    uninterrupted.cancel()
    tiny.chat("a", max_tokens=20).text  # noqa: B018  (steps enough for every cancellation to be seen)
    assert (status_of(tiny).running, status_of(tiny).waiting) == (0, 0)


def test_awaiting_leaves_the_loop_free(tiny):
    async def main():
        endless = asyncio.ensure_future(tiny.chat("a"))
        replies = await asyncio.gather(*(tiny.chat("a", regex=f"[a-z]{number}") for number in range(3)))
        streamed = tiny.chat("a", max_tokens=200)
        pieces = [piece async for piece in streamed]
        assert [reply.text[1] for reply in replies] == ["0", "1", "2"]
        assert "".join(pieces) == streamed.text
        assert not endless.done()

    asyncio.run(main())


def test_a_failure_is_raised_by_await_and_by_async_for(tiny):
    async def main():
        with fails("context-overflow"):
            await tiny.chat("a" * 9000)
        with fails("context-overflow"):
            async for _ in tiny.chat("a" * 9000):
                pass

    asyncio.run(main())


@pytest.mark.parametrize("where", ["await", "async for", "the loop's body"])
def test_cancelling_the_task_cancels_the_answer(tiny, where):
    reply = tiny.chat("a")

    async def read(started):
        if where == "await":
            started.set()
            await reply
        async for _ in reply:
            started.set()
            if where == "the loop's body":
                await asyncio.Event().wait()

    async def main():
        started = asyncio.Event()
        task = asyncio.create_task(read(started))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert ending_of(stream_of(reply)) == "cancelled"


def test_a_tool_does_not_block_the_loop(tiny):
    called, released = threading.Event(), threading.Event()

    def slow():
        called.set()
        return released.wait(60)

    async def main():
        task = asyncio.ensure_future(tiny.chat("a", tools=[slow], tool_choice="required", max_tokens=60))
        while not (called.is_set() or task.done()):
            await asyncio.sleep(0.01)
        released.set()
        return await task

    assert asyncio.run(main()).tool_calls[0].result is True
