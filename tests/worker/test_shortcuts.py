"""Each shortcut gives what the plain path gives, on every kind of memory.

The plain path is an exact request with shortcuts off: alone, on an empty pool, one token at a time. Batching
changes the order of floating-point sums, so probabilities may differ by TOLERANCE.
"""

import functools
import math

import numpy as np
import pytest
from msgspec.structs import replace

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.client.reply import stream_of
from jupyter_llm.microscope.distribution import predict
from jupyter_llm.protocol.requests import TokenIds
from tests.support.helpers import eventually, status_of, watch_requests
from tests.support.tiny import write_model

TOLERANCE = 0.01
PREFIX = "the quick brown fox jumps over the lazy dog " * 3
LABELS = ["ab", "ac", "acd", "x"]


@pytest.fixture(scope="module", params=["plain", "window", "recurrent", "experts"])
def model(request, tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("m") / f"{request.param}.gguf", request.param)
    loaded = llm.load(path, gpu="cpu", ctx=1024, parallel=4, threads=1, kv_type="f32")
    yield loaded
    loaded.unload()


def plain(model, prompt, how="chat", **options):
    with pytest.MonkeyPatch.context() as patch:
        watch_requests(model, patch, lambda request: replace(request, shortcuts=False))
        return getattr(model, how)(prompt, **{"exact": True, "temperature": 0, **options})


def steps(reply):
    return stream_of(reply).wait().steps


def test_shared_prefixes_and_rewinding(model):
    prompts = [PREFIX + ending for ending in "abcdef"] + [PREFIX[:40], PREFIX + "a"]
    expected = [plain(model, prompt, max_tokens=12).text for prompt in prompts]
    model.chat("empty the pool", exact=True, max_tokens=1).text  # noqa: B018
    replies = [model.chat(prompt, temperature=0, max_tokens=12) for prompt in prompts]
    assert [reply.text for reply in replies] == expected
    assert sum(reply.usage.cached_tokens >= len(PREFIX) for reply in replies) >= 4


def test_pausing_when_the_pool_is_full(model):
    prompts = [letter * 250 for letter in "abcd"]
    expected = [plain(model, prompt, max_tokens=80).text for prompt in prompts]
    assert model.map(prompts, max_tokens=80) == expected


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 0.3, "seed": 5}])
def test_drafting(model, sampling):
    assert model.chat(PREFIX, max_tokens=150, **sampling).text == plain(model, PREFIX, max_tokens=150, **sampling).text


def label_masses(model, prompt):
    """Worked out apart from the product's search: each spelling in full, from whole distributions."""
    start = [token.id for token in model.tokenize([{"role": "user", "content": prompt}])]

    @functools.cache
    def chances(written):
        return np.exp(predict(backend_of(model), TokenIds([*start, *written])).logprobs[0].astype(float))

    def begins_with(label):
        cases = {label, label.capitalize(), label.upper()}
        spellings = [tuple(token.id for token in model.tokenize(s + case))[1:] for case in cases for s in ("", " ")]
        return sum(math.prod(chances(tokens[:n])[token] for n, token in enumerate(tokens)) for tokens in spellings)

    masses = {label: begins_with(label) for label in LABELS}
    masses["ac"] -= masses["acd"]
    return masses


def test_labels(model):
    prompts = [PREFIX + ending for ending in "abcdef"]
    expected = [label_masses(model, prompt) for prompt in prompts]
    for reply, masses in zip([model.chat(prompt, choices=LABELS) for prompt in prompts], expected, strict=True):
        total = sum(masses.values())
        assert reply.label_mass == pytest.approx(total, rel=TOLERANCE)
        assert reply.probabilities == pytest.approx({label: masses[label] / total for label in LABELS}, rel=TOLERANCE)
    assert model.map(prompts, choices=LABELS) == [max(found, key=found.get) for found in expected]


def test_forced_tokens(model):
    schema = {
        "type": "object",
        "properties": {"first": {"type": "boolean"}, "second": {"enum": [1, 2]}},
        "required": ["first", "second"],
    }
    quick, slow = model.chat("a", schema=schema, temperature=0), plain(model, "a", schema=schema)
    assert quick.data.keys() == slow.data.keys()
    assert steps(quick) < steps(slow) / 3
    # Here each byte has one spelling, so both paths see the same tokens.
    pattern = "[A-Z]=00000=[A-Z]{2}=11111=[A-Z]"
    assert model.chat("a", regex=pattern, temperature=0).text == plain(model, "a", regex=pattern).text


def test_drafting_saves_steps_on_a_real_copy(smol):
    code = (
        "def area(width, height):\n    if width < 0 or height < 0:\n        raise ValueError('negative')\n    "
        "return width * height\n"
    )
    # By the third copy the model is sure of each token, so rounding cannot tip a near tie.
    text = f"{code}\n{code}\ndef area"
    quick, slow = smol.complete(text, temperature=0, max_tokens=30), plain(smol, text, "complete", max_tokens=30)
    assert quick.text == slow.text
    assert steps(quick) < steps(slow) * 0.7


def test_a_long_step_that_is_abandoned_leaves_no_trace(smol):
    smol.chat("empty the pool", exact=True, max_tokens=1).text  # noqa: B018
    reply = smol.complete("The sea is wide. " * 90 + "The sea is", temperature=0, max_tokens=1, logprobs=0)
    eventually(lambda: status_of(smol).running)
    assert smol.complete("a", max_tokens=1).finish_reason
    assert "running" in repr(reply)
    assert reply.text == " wide"
    assert reply.logprobs[0].probability > 0.9
