import re

import pandas as pd
import polars as pl
import pytest

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.core.findings import finding
from jupyter_llm.protocol.events import Answer, Failed
from tests.support.helpers import fails

LONG = "\n\n".join(f"Fact{number} is here. " + "And so it goes on. " * 30 for number in range(120))


@pytest.fixture(scope="module")
def model(smol_path):
    return llm.load(smol_path, gpu="cpu", ctx=1024)


@pytest.fixture
def asked(model, monkeypatch):
    """The model's summary is the facts of its prompt, so that none can go missing unseen."""
    prompts = []

    def submit(request, handler, cancellation):
        prompts.append(request.prompt.messages[-1].text)
        is_broken = "Broken" in prompts[-1]
        handler(
            Failed(finding("not-a-number"))
            if is_broken
            else Answer("stop", " ".join(re.findall(r"Fact\d+", prompts[-1])))
        )

    monkeypatch.setattr(backend_of(model), "open_batch", lambda: submit)
    return prompts


def test_every_part_is_read_in_order_and_stored(model, asked, tmp_path):
    options = {"instruction": "Be dry.", "checkpoint": tmp_path / "steps.jsonl"}
    summary = model.summarize(LONG, **options)
    assert summary.split() == [f"Fact{number}" for number in range(120)]
    assert max(len(model.tokenize(prompt)) for prompt in asked) < 1024 - 256
    assert all("Be dry." in prompt for prompt in asked)
    asked.clear()
    assert model.summarize(LONG, **options) == summary
    assert not asked


def test_files_columns_and_groups(model, asked, tmp_path):
    (tmp_path / "a.txt").write_text("Fact1")
    (tmp_path / "b.html").write_text("<p>Fact2</p><script>Fact3</script>")
    assert model.summarize(tmp_path) == model.summarize([str(tmp_path / "a.txt"), tmp_path / "b.html"]) == "Fact1 Fact2"
    assert model.summarize(str(tmp_path / "a.txt")) == "Fact1"
    columns = {"shop": ["x", "y", "x", "z"], "text": ["Fact1", LONG, "Fact2", None]}
    by_shop = model.summarize(pd.DataFrame(columns).groupby("shop")["text"])
    assert by_shop["x"] == "Fact1 Fact2"
    assert len(by_shop["y"].split()) == 120
    assert pd.isna(by_shop["z"])
    in_polars = model.summarize(pl.DataFrame(columns).group_by("shop"))
    assert in_polars.rows() == [("x", by_shop["x"]), ("y", by_shop["y"]), ("z", None)]
    assert model.summarize(pd.Series(["Fact1", None, "Fact2"])) == "Fact1 Fact2"


def test_a_summary_is_never_of_less_than_was_given(model, asked):
    with fails("not-a-number"):
        model.summarize(f"{LONG} Broken")
    for source, phrase in [(" ", "no text"), ("reprot.pdf", "Cannot read"), (3, "int")]:
        with fails("invalid-argument", phrase):
            model.summarize(source)
    with fails("context-overflow", "no room"):
        model.summarize("a", max_tokens=1000)


def test_the_real_model_summarises_more_than_its_context(model):
    assert model.summarize(LONG[:6000], max_tokens=20).strip()
