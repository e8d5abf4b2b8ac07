"""Narrowing the candidates changes no draw: with equal seeds, the engine's own chain over all tokens agrees."""

import ctypes

import llama_cpp as lib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_llm.core.options import Sampling
from jupyter_llm.worker.engine.candidates import likeliest, likeliest_allowed
from jupyter_llm.worker.engine.sampler import Sampler


def bits(allowed):
    padded = np.zeros(-(-len(allowed) // 32) * 32, bool)
    padded[: len(allowed)] = allowed
    return np.packbits(padded, bitorder="little")


def over_every_token(chain, logits):
    entries = np.zeros(len(logits), [("id", "i4"), ("logit", "f4"), ("p", "f4")])
    entries["id"], entries["logit"] = range(len(logits)), logits
    shown = lib.llama_token_data_array(entries.ctypes.data_as(ctypes.POINTER(lib.llama_token_data)), len(logits), -1)
    lib.llama_sampler_apply(chain, ctypes.byref(shown))
    token = shown.data[shown.selected].id
    lib.llama_sampler_accept(chain, token)
    return token


samplings = st.builds(
    Sampling,
    temperature=st.sampled_from([0, 0.7, 3]),
    top_k=st.sampled_from([0, 1, 5, 40, 500, 5000]),
    top_p=st.sampled_from([0.5, 0.95, 1]),
    min_p=st.sampled_from([0, 0.05]),
    repeat_penalty=st.sampled_from([1, 1, 0.5, 3]),
    presence_penalty=st.sampled_from([0, 0, -2, 2]),
    seed=st.integers(0, 99),
)


@settings(max_examples=80)
@given(samplings, st.sampled_from([300, 4096, 30_001]), st.sampled_from([None, 0.0005, 0.03, 0.5, 0.99]))
def test_the_same_tokens_are_drawn(sampling, size, share_allowed):
    dice = np.random.default_rng(sampling.seed)
    narrowed, whole = Sampler(size, sampling), Sampler(size, sampling)
    usual = 3 * dice.normal(size=size)  # so that tokens recur, and penalties bite
    for _ in range(12):
        logits = (usual + dice.normal(size=size)).astype(np.float32)
        logits[:3] = -np.inf
        allowed = dice.random(size) < (share_allowed or 1)
        allowed[-1] = True
        token = narrowed.sample(logits, bits(allowed) if share_allowed else None)
        logits[~allowed] = -np.inf
        assert token == (logits.argmax() if whole.greedy else over_every_token(whole._chain, logits))


def test_draws_under_a_mask_follow_top_k_among_the_allowed_tokens():
    logits = np.linspace(0, -300, 30_000, dtype=np.float32)
    logits[[100, 200, 300]] = 3, 2, 1
    allowed = np.ones(len(logits), bool)
    allowed[100] = False  # trying a sample first, and masking only on a miss, would give 200 too often
    sampler = Sampler(len(logits), Sampling(temperature=1, top_k=2, top_p=1, min_p=0, seed=1))
    draws = np.array([sampler.sample(logits, bits(allowed)) for _ in range(4000)])
    assert set(draws) == {200, 300}
    assert (draws == 200).mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.02)


@pytest.mark.parametrize("order", [np.sort, lambda values: values.reshape(2048, -1).T.ravel(), np.zeros_like])
def test_the_top_is_found_however_it_is_laid_out(order):
    logits = order(np.arange(2048 * 20, dtype=np.float32))
    allowed = np.arange(len(logits)) % 3 == 0
    assert np.sort(logits[likeliest(logits, 40)])[-40:].tolist() == np.sort(logits)[-40:].tolist()
    found = likeliest_allowed(logits, 40, bits(allowed))
    assert allowed[found].all()
    assert np.sort(logits[found])[-40:].tolist() == np.sort(logits[allowed])[-40:].tolist()
