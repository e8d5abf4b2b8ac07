"""The calls that bc5de8e's files record. They use only what that release had."""

import numpy as np
import pandas

import jupyter_llm as llm
from tests.released.cases import MAPS, MODELFILE, PROMPTS, Flag
from tests.support.seeing import write_seeing_model
from tests.support.tiny import write_model

TEXTS = {"cat": "a kitten naps", "rates": "rates rose é🦜"}
LABELLED = {"choices": ["yes", "no"], "details": True, "describe": False}
MORE_MAPS = {
    "examples": {"choices": ["yes", "no"], "examples": [("b", "yes"), ("c", "no")], "describe": False},
    "described": {"schema": Flag, "describe": True},
    "calibrated": {"choices": ["yes", "no"], "calibrate": True, "describe": False},
}
CHATS = {
    "regex": {"regex": "[a-z]{6}"},
    "sampled": {"regex": "[a-z]{6}", "temperature": 2, "seed": 4, "system": "s", "think": False},
    "choices": {"choices": ["yes", 2]},
    "dataclass": {"schema": Flag},
    "logprobs": {"regex": "[a-z]{2}", "logprobs": 2},
}


def load_models(folder):
    """Their weights are seeded, so they have the content that the release saw."""
    tiny = write_model(folder / "tiny.gguf")
    embedder = write_model(folder / "embedder.gguf", context=256, metadata={"llama.pooling_type": 1})
    (folder / "Modelfile").write_text(MODELFILE.format(path=tiny))
    sources = {
        "file": tiny,
        "modelfile": folder / "Modelfile",
        "seer": write_seeing_model(folder / "seer"),
        "embedder": embedder,
    }
    return {name: llm.load(source, gpu="cpu") for name, source in sources.items()}


def write_large_model(path):
    """Too large to have been hashed whole, and no two stretches of its weights are alike."""
    write_model(path, layers=10, width=1024, feed_forward=4096, hollow="F16")
    words = (path.stat().st_size - 2**20) // 4
    with path.open("r+b") as file:
        file.seek(2**20)
        np.arange(words, dtype="<u4").tofile(file)
    return path


def summary(reply):
    return [reply.text, reply.finish_reason, reply.usage.prompt_tokens, reply.usage.completion_tokens]


def ask_for_text(model, checkpoint):
    found = {}
    for name, options in (MAPS | MORE_MAPS).items():
        rows = model.map(PROMPTS, checkpoint=checkpoint, **({"describe": False} | options))
        found[f"map {name}"] = [str(row) for row in rows]
    found["details"] = model.map(["d"], checkpoint=checkpoint, **LABELLED)[["answer", "p_yes"]].values.tolist()
    for name, options in CHATS.items():
        found[f"chat {name}"] = summary(model.chat("a", checkpoint=checkpoint, **options))
    conversation = model.conversation("s")
    found["turns"] = [summary(conversation.chat(text, regex="[a-z]{4}", checkpoint=checkpoint)) for text in "ab"]
    return found


def ask_about_a_picture(model, image, checkpoint):
    table = pandas.DataFrame({"image": [image]})
    return {
        "chat": summary(model.chat("a", images=[image], regex="[a-z]{4}", checkpoint=checkpoint)),
        "map": model.map("{{image}} a", table, regex="[a-z]{4}", checkpoint=checkpoint).tolist(),
    }


def ask_remotely(model, checkpoint):
    return {
        "chat": summary(model.chat("a", schema=Flag, checkpoint=checkpoint)),
        "map": list(model.map(PROMPTS, max_tokens=3, checkpoint=checkpoint)),
    }


def ask_all(models, image, checkpoint):
    texts = [*TEXTS.values(), "a" * 300]
    return {
        "file": ask_for_text(models["file"], checkpoint),
        "modelfile": ask_for_text(models["modelfile"], checkpoint),
        "seer": ask_about_a_picture(models["seer"], image, checkpoint),
        "embedder": models["embedder"].embed(texts, truncate=True, checkpoint=checkpoint)[:, :4].tolist(),
    }


def later_results(models):
    """As `cases.results`, for the kinds of object that this release added."""
    model, index = models["file"], models["embedder"].index(TEXTS)
    scores = model.evaluate("{{text}}", pandas.DataFrame({"text": ["a", "b"], "label": ["x", "y"]}), truth="label")
    return {
        "model.evaluate()": scores,
        "model.evaluate()[name]": scores["prompt"],
        "model.index()": index,
        "index.search()[0]": index.search("a")[0],
        "pull()": llm.pull(model.path),
    }
