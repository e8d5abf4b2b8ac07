"""The calls that the released files record. They use only what the release had."""

import dataclasses
from unittest import mock

import jupyter_llm as llm
from jupyter_llm.core.storage import FileStamp
from jupyter_llm.files.source import Source

MODELFILE = """FROM {path}
SYSTEM Be terse.
PARAMETER top_k 5
PARAMETER stop zz
MESSAGE user Hi
MESSAGE assistant Hello
"""


@dataclasses.dataclass
class Flag:
    on: bool


PROMPTS = ["a", "é🦜", "a"]
MAPS = {
    "text": {"max_tokens": 3},
    "system": {"max_tokens": 3, "system": "s", "stop": "q", "think": False},
    "sampled": {"max_tokens": 3, "temperature": 2, "seed": 4, "top_p": 1, "repeat_penalty": 1.1},
    "choices": {"choices": ["yes", 2]},
    "regex": {"regex": "[a-z]{4}", "exact": True},
    "schema": {"schema": {"type": "object", "properties": {"b": {"enum": [1, 2]}, "a": {"type": "boolean"}}}},
    "dataclass": {"schema": Flag},
}


def run_maps(path, folder, checkpoint):
    """Each map's results as text, on the model itself and through a Modelfile."""
    (folder / "Modelfile").write_text(MODELFILE.format(path=path))
    with mock.patch.object(Source, "stamps", lambda self: [FileStamp("/models/tiny.gguf", 1000, 1)]):
        models = {"file": llm.load(path), "modelfile": llm.load(folder / "Modelfile")}
        return {
            f"{source} {name}": [
                str(row) for row in model.map(PROMPTS, checkpoint=checkpoint, describe=False, **options)
            ]
            for source, model in models.items()
            for name, options in MAPS.items()
        }


def results(model):
    """One of each kind of object that the public calls return."""

    def echo(word: bool):
        return word

    reply = model.chat("a", tools=[echo], tool_choice="required", max_tokens=80)
    return {
        "Model": model,
        "Reply": reply,
        "Conversation": model.conversation(),
        "SessionManager": llm.SessionManager(),
        "Finding": reply.findings[0],
        "LLMError": llm.LLMError(reply.findings[0]),
        "reply.usage": reply.usage,
        "reply.tool_calls[0]": reply.tool_calls[0],
        "model.placement": model.placement,
        "model.placement.devices[0]": model.placement.devices[0],
        "model.tokenize()": model.tokenize("ab"),
        "model.tokenize()[0]": model.tokenize("ab")[0],
        "model.score()": model.score("ab"),
        "model.next_tokens()": model.next_tokens("ab"),
        "model.next_tokens()[0]": model.next_tokens("ab")[0],
        "model.map()": model.map(["a"], max_tokens=1),
        "compare()": llm.compare([model], "abc", max_tokens=1),
        "compare()[0]": llm.compare([model], "abc", max_tokens=1)[0],
        "devices()": llm.devices(),
        "devices()[0]": llm.devices()[0],
        "doctor()": llm.doctor(log="a"),
        "inspect()": llm.inspect(model),
        "models()[0]": llm.models()[0],
        "plan()": llm.plan(model.path),
        "ps()[0]": llm.ps()[0],
    }
