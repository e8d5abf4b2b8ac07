import collections

import numpy as np
import pytest

from jupyter_llm.microscope.distribution import draw
from jupyter_llm.notebook.widgets.explorer import Explorer
from tests.support.helpers import eventually

TEXT = "My favourite animal is the"


@pytest.fixture
def explorer(smol):
    return Explorer(smol, TEXT)


def available(explorer):
    return sum(not button.disabled for button in explorer.buttons)


@pytest.mark.parametrize(("slider", "value"), [("top_k", 3), ("top_p", 0.2), ("min_p", 0.5), ("temperature", 0)])
def test_tokens_that_a_slider_rules_out_are_marked_and_disabled_until_it_moves_back(explorer, smol, slider, value):
    left = sum(bool(token.chance) for token in smol.next_tokens(TEXT, **{slider: value})[:10])
    assert left < 10
    assert available(explorer) == 10
    assert "✕" not in explorer.chart.value
    before, explorer.sliders[slider].value = explorer.sliders[slider].value, value
    eventually(lambda: "are ruled out" in explorer.chart.value)
    assert [button.disabled for button in explorer.buttons] == [False] * left + [True] * (10 - left)
    assert str(explorer.next_tokens).count("✕") == (10 - left) + 2  # and the other tokens' row, and the note
    explorer.sliders[slider].value = before
    eventually(lambda: available(explorer) == 10)


def test_a_click_on_a_token_that_is_ruled_out_adds_nothing(explorer):
    explorer.sliders["top_k"].value = 1
    eventually(lambda: available(explorer) == 1)
    best = explorer.next_tokens[0].text
    explorer.buttons[5].click()
    explorer.sample.click()
    eventually(lambda: f"{TEXT}{best}▌" in explorer.text.value)


def test_sampling_at_temperature_zero_writes_what_the_model_would_and_can_be_undone(smol):
    start = "1, 2, 3, 4, 5, 6, 7, 8, 9,"
    explorer = Explorer(smol, start)
    explorer.sliders["temperature"].value = 0
    explorer.sample_many.click()
    explorer.sample.click()
    eventually(lambda: f"{start} 10, 11, 12▌" in explorer.text.value)
    assert "a chance of 100.0%" in explorer.text.value
    explorer.undo.click()
    eventually(lambda: f"{start} 10, 11, 1▌" in explorer.text.value)
    explorer.reset.click()
    explorer.undo.click()
    explorer.sample.click()
    eventually(lambda: f"{start} ▌" in explorer.text.value)


def test_draws_follow_the_chances(smol):
    shaped, generator = smol.next_tokens(TEXT, top_k=4, temperature=0.5), np.random.default_rng(0)
    drawn = collections.Counter(draw(shaped, generator).id for _ in range(1000))
    assert drawn.keys() == {token.id for token in shaped[:4]}
    for token in shaped[:4]:
        assert drawn[token.id] / 1000 == pytest.approx(token.chance, abs=0.05)


def test_a_chart_names_its_text_and_its_model(smol):
    assert str(smol.next_tokens(TEXT)).startswith(f"Next token after “{TEXT}”  {smol.name}\n")
    title = smol.next_tokens("word " * 50 + "<b>\nend")._repr_html_()
    assert "“…" in title
    assert "&lt;b&gt;↵end”" in title
