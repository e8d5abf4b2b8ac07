"""The scheduler against a simulated pool, which checks every step as the engine would."""

import random

import pytest

from jupyter_llm.worker.engine.step import IMAGE_TOKEN, EncodedTile
from jupyter_llm.worker.scheduling.prefix_cache import Mark, PrefixCache
from jupyter_llm.worker.scheduling.scheduler import Scheduler
from jupyter_llm.worker.scheduling.sequence import Sequence

MARKS = [Mark(0, "logo", 3), Mark(20, "one image", 12, 8), Mark(20, "another image", 12, 8)]


def marks_up_to(seq, position):
    return {mark for mark in seq.marks if mark.position <= position}


def check_tile(chunk):
    marks = {chunk.seq.mark_at(at) for at in range(chunk.start, chunk.start + len(chunk.tokens))}
    assert len(marks) == 1, "a chunk is all text, or all of one tile"
    mark = marks.pop()
    if mark:
        assert chunk.tile.embeddings == mark.digest
        assert chunk.tile.causal or len(chunk.tokens) == mark.length
    else:
        assert not chunk.tile
        assert chunk.lag == sum(mark.lag for mark in marks_up_to(chunk.seq, chunk.start))


class Bench:
    def __init__(self, ctx=512, parallel=4, **kind):
        self.scheduler = Scheduler(PrefixCache(ctx, parallel + 1, **kind), parallel, batch=128, outputs=parallel + 8)
        self.pool = {
            slot.id: [] for slot in self.scheduler.cache.slots
        }  # each cell is [token, marks], shared by identity
        self.left, self.computed = {}, 0

    def add(self, tokens, length=3, **kind):
        self.left[seq := Sequence(list(tokens), **kind)] = length
        self.scheduler.add(seq)
        return seq

    def step(self, budget=32):
        scheduler, step = self.scheduler, self.scheduler.plan(budget)
        if step.reset:
            self.pool = {slot: [] for slot in self.pool}
        for edit in step.edits:
            whole = self.pool[edit.slot if edit.source is None else edit.source]
            assert scheduler.cache.rewinds or edit.length in (0, len(whole))
            self.pool[edit.slot] = whole[: edit.length]
            marks = self.pool[edit.slot][-1][1] if edit.length else ()
            assert all(mark.end <= edit.length for mark in marks), "the engine cannot cut within a tile"
            assert edit.lag == sum(mark.lag for mark in marks)
        encoding = next((seq for seq in scheduler.running if seq.unencoded), None)
        assert step.chunks or encoding, "there is work, so there must be progress"
        if encoding:
            mark = encoding.unencoded
            encoding.tile = EncodedTile(mark.position, mark.digest, None, causal=mark.digest != "another image")
        assert sum(len(c.tokens) for c in step.chunks if not c.tile) <= scheduler.batch
        assert sum(c.outputs for c in step.chunks) <= scheduler.outputs
        assert len(step.chunks) <= (1 if any(c.seq.exact for c in step.chunks) else scheduler.parallel)
        for chunk in step.chunks:
            assert chunk.start == len(self.pool[chunk.slot])
            check_tile(chunk)
            self.pool[chunk.slot] += [
                [token, marks_up_to(chunk.seq, at)] for at, token in enumerate(chunk.tokens, chunk.start)
            ]
            self.computed += len(chunk.tokens)
        assert len({id(cell) for cells in self.pool.values() for cell in cells}) <= scheduler.cache.capacity
        for chunk in (chunk for chunk in step.chunks if chunk.outputs):
            seq = chunk.seq
            assert [cell[0] for cell in self.pool[chunk.slot]][: len(seq.tokens)] == seq.tokens
            assert all(cell[1] == marks_up_to(seq, at) for at, cell in enumerate(self.pool[chunk.slot]))
            scheduler.reject(seq, chunk.drafted)
            seq.tokens.append(len(seq.tokens) % 7)
            seq.answering = True
            self.left[seq] -= 1
            if not self.left[seq] or len(seq.tokens) >= scheduler.cache.capacity:
                self.end(seq)
        return step

    def end(self, seq):
        self.scheduler.remove(seq)
        del self.left[seq]

    def finish(self):
        for _ in range(20_000):
            if not self.left:
                return
            self.step()
        pytest.fail("some sequence never finished")


@pytest.mark.parametrize("seed", range(150))
def test_random_work_is_right_and_finishes(seed):
    dice = random.Random(seed)
    bench = Bench(
        dice.choice([96, 256, 1024]), dice.choice([1, 2, 5]), rewinds=seed % 3 > 0, window=dice.choice([0, 8])
    )
    prefixes = [dice.choices(range(9), k=dice.randrange(70)) for _ in range(3)]
    for _ in range(120):
        if dice.random() < 0.3:
            tokens = dice.choice(prefixes) + dice.choices(range(9), k=dice.randint(1, 20))
            chosen = {mark.position: mark for mark in MARKS if dice.random() < 0.3 and mark.end < len(tokens)}
            marks = frozenset(chosen.values())
            for mark in marks:
                tokens[mark.position : mark.end] = [IMAGE_TOKEN] * mark.length
            bench.add(tokens, dice.randint(1, 90), marks=marks, bulk=dice.random() < 0.5, exact=dice.random() < 0.05)
        if bench.left and dice.random() < 0.04:
            bench.end(dice.choice(list(bench.left)))
        for seq in bench.scheduler.running:
            seq.draft = [1] * dice.randrange(6) * (bench.scheduler.cache.rewinds and seq.answering)
        if bench.left:
            bench.step(dice.choice([8, 32, 128]))
    bench.finish()


@pytest.mark.parametrize("rewinds", [True, False])
def test_a_shared_prefix_is_computed_once_and_kept(rewinds):
    bench, prefix = Bench(rewinds=rewinds), list(range(200))
    for wave in range(2):
        for row in range(12):
            bench.add([*prefix, 1000 + 12 * wave + row, 5], 1, bulk=True)
        bench.finish()
    assert bench.computed == 200 + 24 * 2


def test_answers_stream_while_a_long_prompt_is_read():
    bench = Bench()
    talker = bench.add([1], 50)
    bench.step()
    reader = bench.add(range(2, 300))
    assert {chunk.seq: len(chunk.tokens) for chunk in bench.step(32).chunks} == {talker: 1, reader: 31}


def test_a_chat_pauses_a_row_and_goes_first():
    bench = Bench(parallel=2)
    rows = [bench.add([row] * 5, 50, bulk=True) for row in range(6)]
    bench.step()
    chat = bench.add([9] * 5)
    assert {chunk.seq for chunk in bench.step().chunks} == {rows[0], chat}


def test_a_full_pool_pauses_the_youngest():
    bench = Bench(ctx=64)
    older, younger = bench.add([1] * 10, 50), bench.add([2] * 10, 50)
    while len(bench.step().chunks) == 2:
        pass
    assert (bench.scheduler.running, bench.scheduler.waiting) == ([older], [younger])
    bench.finish()
    assert len(younger.tokens) == 60


def test_a_window_that_has_moved_on_is_not_rewound():
    bench = Bench(window=8)
    bench.add(range(100), 1)
    bench.finish()
    bench.scheduler.cache.slots[0].earliest = 80
    early, late = bench.add([*range(50), 0]), bench.add([*range(95), 0])
    bench.finish()
    assert (early.cached, late.cached) == (0, 95)


def test_equal_tokens_are_shared_only_up_to_a_mark_that_differs():
    logo, image, other_image = MARKS
    bench, cached = Bench(), []
    for marks in ({image}, {other_image}, {image}, {logo, image}):
        seq = bench.add(range(60), 1, marks=frozenset(marks))
        bench.finish()
        cached.append(seq.cached)
    assert cached == [0, 20, 59, 0]
