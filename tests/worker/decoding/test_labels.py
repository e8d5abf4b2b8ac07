import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_llm.worker.decoding.labels import LabelSearch, LabelTrie, spellings
from jupyter_llm.worker.engine.sampler import log_softmax

ALPHABET = "abAB "


def encode(text):
    return [ALPHABET.index(letter) for letter in text]


def after(tokens):
    return log_softmax(3 * np.random.default_rng([7, *tokens]).normal(size=len(ALPHABET) + 1))


def decided(labels, detail="every", encode=encode, after=after):
    search = LabelSearch(LabelTrie(labels, encode), detail)
    while (tokens := search.next_tokens()) is not None:
        search.observe(after(tokens))
    return search


def by_brute_force(labels):
    """An answer belongs to the longest spelling that it begins with."""
    owners = spellings(labels)
    begins = {text: math.exp(sum(after(encode(text[:n]))[t] for n, t in enumerate(encode(text)))) for text in owners}
    masses = [0.0] * len(labels)
    for text, owner in owners.items():
        masses[owner] += begins[text]
        shorter = [other for other in owners if other != text and text.startswith(other)]
        if shorter:
            masses[owners[max(shorter, key=len)]] -= begins[text]
    return np.array(masses)


@given(st.lists(st.text("abA ", min_size=1, max_size=4), min_size=1, max_size=6, unique=True))
def test_the_search_agrees_with_trying_every_spelling(labels):
    masses, thorough, quick = by_brute_force(labels), decided(labels), decided(labels, "likely")
    assert thorough.mass == pytest.approx(masses.sum(), rel=0.01)
    assert not thorough.rough
    assert thorough.probabilities == pytest.approx(masses / masses.sum(), rel=0.01)
    assert quick.probabilities == pytest.approx(masses / masses.sum(), abs=0.01)
    hasty = decided(labels, "winner")
    assert masses[[quick.choose(0, None), hasty.choose(0, None)]].min() > 0.99 * masses.max()
    assert (hasty.mass < 0.01) == (masses.sum() < 0.01)


@given(st.lists(st.text("ab", min_size=1, max_size=4), min_size=2, max_size=6, unique=True))
def test_a_capital_letter_never_decides(labels):
    for written in ([labels[0].capitalize(), *labels[1:]], [label.upper() for label in labels]):
        assert decided(written).probabilities == pytest.approx(decided(labels).probabilities, rel=0.01)


def test_labels_that_differ_only_in_case_or_space_stay_apart():
    assert spellings(["US", "us", " us"]) == {"US": 0, " US": 0, "us": 1, " us": 2, "  us": 2}


def test_a_common_word_that_only_begins_a_label_does_not_count_for_it():
    pieces = {"Theft": [0, 1], "spam": [2]}

    def about_to_write_the(tokens):
        return np.log([1e-9, 1e-6, 1e-9, 1] if tokens else [0.9, 1e-9, 0.01, 0.09])

    search = decided(["theft", "spam"], encode=lambda text: pieces.get(text, [1, 1, 1]), after=about_to_write_the)
    assert search.choose(0, None) == 1
    assert search.mass == pytest.approx(0.01, rel=0.01)
