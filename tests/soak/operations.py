"""What a client of the soak does. Each operation checks that it got its own answer, and a right one."""

import asyncio
import pickle
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import jupyter_llm as llm
from jupyter_llm.client.reply import stream_of
from jupyter_llm.protocol.events import Answer
from tests.support.seeing import noise, write_seeing_model
from tests.support.tiny import write_model

ON_CPU = {"gpu": "cpu", "threads": 1}
VARIANTS = 6  # of images, documents and stored questions: few, so that clients meet each other's caches
TOLERANCE = 0.02
PASSAGES = {name: f"{name} " * 5 for name in ("apple", "bridge", "cloud", "dune", "ember", "fjord", "gull", "harp")}
WEIGHTS = {"load": 2, "chat": 8, "map": 3, "cancel": 3, "drop": 2, "gather": 2, "pickle": 1, "unload": 1, "ps": 1}
WEIGHTS |= {
    "image": 4,
    "replicas": 3,
    "replay": 3,
    "prompt_cache": 3,
    "index": 2,
    "labels": 2,
    "draft": 2,
    "match": 1,
    "refresh": 1,
}


@dataclass
class World:
    """What all clients share."""

    writers: list[Path]
    seer: Path
    embedder: Path
    drafted: Path  # the first writer is its draft
    replicated: Path | None  # if there are cards for it
    disk: Path  # which may be full
    adapts: bool = False  # whether workers choose their own threads
    expected: dict = field(default_factory=dict)

    @classmethod
    def make(cls, folder, disk, has_cards):
        writers = [write_model(folder / f"{kind}.gguf", kind, layers=2) for kind in ("plain", "recurrent")]
        embedder = write_model(folder / "embedder.gguf", layers=2, metadata={"llama.pooling_type": 1})
        replicated = write_model(folder / "replicated.gguf", layers=2, seed=1) if has_cards else None
        drafted = write_model(folder / "drafted.gguf", layers=12, faint_from=2)
        world = cls(writers, write_seeing_model(folder / "seer", "mrope"), embedder, drafted, replicated, disk)
        for path in (*writers, world.seer):
            model = llm.load(path, **ON_CPU)
            prompt = about_image if path == world.seer else about_document
            for number in range(VARIANTS):
                world.expected[path, number] = probabilities(model, prompt(number))
            model.unload()
        return world


def about_image(number):
    return [{"role": "user", "content": "what is this", "images": [noise(number, 160, 128)]}]


def about_document(number):
    """Long enough to be kept on disk."""
    return "".join(np.random.default_rng(number).choice(list("abcdefgh"), 700))


def probabilities(model, prompt):
    return np.array([token.probability for token in sorted(model.next_tokens(prompt), key=lambda token: token.id)])


async def gathered(model, tags):
    replies = await asyncio.gather(*(model.chat(tag, regex=f"[a-z]{tag}") for tag in tags), return_exceptions=True)
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return [reply.text[1:] for reply in replies]


class Client:
    def __init__(self, dice, world):
        self.dice, self.world, self.models = dice, world, {}
        self.on_cpu = {"gpu": "cpu"} if world.adapts else ON_CPU

    def choose(self):
        weights = WEIGHTS | ({} if self.world.replicated else {"replicas": 0})
        return self.dice.choices(list(weights), weights.values())[0]

    def held(self, path, **options):
        if path not in self.models:
            self.models[path] = llm.load(path, **(options or self.on_cpu))
        return self.models[path]

    def writer(self):
        return self.held(self.dice.choice(self.world.writers))

    def tags(self):
        return [str(self.dice.getrandbits(40)) for _ in range(3)]

    def load(self):
        path = self.dice.choice(self.world.writers)
        self.models[path] = llm.load(path, **self.on_cpu, ctx=self.dice.choice([None, None, 256, 512]))

    def chat(self, model=None):
        model, tags = model or self.writer(), self.tags()
        replies = [model.chat(tag, regex=f"[a-z]{{5}}{tag}") for tag in tags]
        assert ["".join(reply)[5:] for reply in replies] == tags

    def map(self, model=None):
        """Row n is too long exactly when n is odd."""
        model, tags = model or self.writer(), self.tags()
        results = model.map([tag * (1000 if n % 2 else 1) for n, tag in enumerate(tags * 2)], regex=f"[a-z]{tags[0]}")
        assert [result and result[1:] for result in results] == [tags[0], None] * 3

    def cancel(self):
        reply = self.writer().chat("a")
        time.sleep(self.dice.random() / 20)
        reply.cancel()
        assert reply.finish_reason in ("cancelled", "length")

    def drop(self):
        stream = stream_of(self.writer().chat("a"))
        assert stream.result(Answer).finish_reason == "cancelled"

    def gather(self):
        tags = self.tags()
        assert asyncio.run(gathered(self.writer(), tags)) == tags

    def pickle(self):
        copy, tag = pickle.loads(pickle.dumps(self.writer())), self.tags()[0]
        assert copy.chat(tag, regex=tag).text == tag
        copy.unload()

    def unload(self):
        for model in self.dice.sample(list(self.models.values()), min(1, len(self.models))):
            model.unload()

    def ps(self):
        llm.ps()

    def image(self):
        model, number = self.held(self.world.seer), self.dice.randrange(VARIANTS)
        stopped = model.chat("a", images=noise(self.dice.getrandbits(30)))
        found = probabilities(model, about_image(number))
        stopped.cancel()
        assert abs(found - self.world.expected[self.world.seer, number]).max() < TOLERANCE

    def replicas(self):
        model = self.held(self.world.replicated, replicas=2, threads=1, ctx=512)
        self.dice.choice([self.chat, self.map])(model)

    def replay(self):
        model, file = self.writer(), self.world.disk / "answers.jsonl"
        tag = self.dice.choice([self.tags()[0], str(self.dice.randrange(VARIANTS))])
        assert model.chat(tag, regex=f"[a-z]{tag}", temperature=0, checkpoint=file).text[1:] == tag
        assert [row[1:] for row in model.map(["a", "b"], regex=f"[a-z]{tag}", checkpoint=file)] == [tag, tag]

    def prompt_cache(self):
        path, number = self.dice.choice(self.world.writers), self.dice.randrange(VARIANTS)
        self.models[path] = llm.load(path, **self.on_cpu, ctx=1024, prompt_cache="4MiB")
        found = probabilities(self.models[path], about_document(number))
        assert abs(found - self.world.expected[path, number]).max() < TOLERANCE

    def labels(self):
        """A row's label does not depend on the rows beside it."""
        model, tags = self.writer(), self.tags()
        among, alone = (model.map(rows, choices=["a", "b"], details=True) for rows in (tags, tags[:1]))
        assert abs(among["confidence"][0] - alone["confidence"][0]) < TOLERANCE

    def draft(self):
        self.chat(self.held(self.world.drafted, **self.on_cpu, draft=self.world.writers[0]))

    def match(self):
        names = self.dice.sample(list(PASSAGES), 3)
        assert list(self.held(self.world.embedder).match(names, names[::-1])["match"]) == [2, 1, 0]

    def refresh(self):
        model, tag, file = self.writer(), self.tags()[0], self.world.disk / "answers.jsonl"
        rows = model.map(["a", "b"], regex=f"[a-z]{tag}", checkpoint=file, refresh=True)
        assert [row[1:] for row in rows] == [tag, tag]

    def index(self):
        every = list(PASSAGES)
        names = [*self.dice.sample(every[3:], 2), *every[:3]]  # most stay, so it is one collection
        texts = {name: PASSAGES[name] for name in names}
        index = self.held(self.world.embedder).index(texts, path=self.world.disk / "passages.index")
        assert index.search(PASSAGES[names[0]].strip(), k=1)[0].source == names[0]
