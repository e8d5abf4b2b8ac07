"""What goes into a row's prompt, and what comes back in a frame."""

import dataclasses
import datetime
import enum
from typing import Literal

import pandas as pd
import polars as pl
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jupyter_llm as llm
from jupyter_llm.tables.inputs.rows import Rows
from jupyter_llm.tables.inputs.template import parse_template
from tests.support.helpers import fails, ids, prompt_of, watch_requests


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Inner:
    on: bool


class Row(pydantic.BaseModel):
    day: datetime.date
    colour: Colour
    inner: Inner
    size: Literal["s", "m"] = pydantic.Field(alias="Size")
    tags: set[Literal["x", "y"]]
    seven: Literal[1, 7] = 7

    @pydantic.field_validator("size")
    @classmethod
    def shout(cls, size):
        return size.upper()

    @pydantic.model_validator(mode="before")
    @classmethod
    def as_if_the_model_left_it_out(cls, data):
        return {name: value for name, value in data.items() if name != "seven"}


def test_a_frame_holds_what_a_list_would(tiny):
    options, prompts = {"schema": Row, "exact": True}, ["a", None, "b"]
    first, _, last = listed = tiny.map(prompts, **options)
    frame = tiny.map(pd.Series(prompts), **options)
    assert list(frame) == ["day", "colour", "inner", "Size", "tags", "seven"]
    assert frame.iloc[1].isna().all()
    assert [list(frame.iloc[n]) for n in (0, 2)] == [list(dict(row).values()) for row in (first, last)]
    assert first.seven == 7
    assert first.size.isupper()
    assert str(frame.seven.dtype) == "Int64"
    table = tiny.map(pl.Series(prompts), **options)
    assert table.row(0) == (first.day, first.colour.value, {"on": first.inner.on}, first.size, sorted(first.tags), 7)
    assert table["day"].dtype == pl.Date
    assert table.row(1) == (None,) * 6
    assert table.findings == listed.findings


@pytest.mark.parametrize("labels", [Colour, enum.Enum("Numbers", "one two"), ["a", 1]])
def test_polars_takes_any_labels_beside_a_missing_row_and_has_findings(tiny, labels):
    result = tiny.map(pl.Series([None, "a", "b" * 9000]), choices=labels)
    assert result[0] is None
    assert result[1] in [getattr(label, "value", label) for label in labels]
    assert "context-overflow" in ids(result.findings)


def test_details_say_why_each_row_has_no_answer(tiny):
    result = tiny.map(["a", None, "b" * 9000], max_tokens=2, details=True)
    assert list(result) == ["answer", "finish_reason", "error"]
    assert result.finish_reason.fillna("").tolist() == ["length", "", ""]
    assert pd.isna(result.error[0])
    assert "missing" in result.error[1]
    assert "context-overflow" in result.error[2]
    cut = tiny.map(pl.Series(["a"]), schema=Inner, max_tokens=1, details=True)
    assert cut.columns == ["on", "finish_reason", "error"]
    assert cut.row(0)[:2] == (None, "length")
    with fails("invalid-argument", "`error`"):
        tiny.map(["a"], schema={"type": "object", "properties": {"error": {"type": "boolean"}}}, details=True)


@pytest.mark.parametrize(
    ("field", "fix"),
    [
        ('row["Order Text"]', "`{{Order Text}}`"),
        ("row['Order Text']", "`{{Order Text}}`"),
        ('"Order Text"', "`{{Order Text}}`"),
        ("row.n", "`{{n}}`"),
        ('n|default("")', 'missing="blank"'),
        ('f("x")', "Choose from"),
    ],
)
def test_an_expression_is_never_sent_as_text(field, fix):
    with fails("invalid-argument", fix):
        Rows("{{n}} {{" + field + "}}", pd.DataFrame({"n": [1], "Order Text": ["a"]}))


def test_what_looks_like_a_field_and_is_sent_as_text_gets_a_warning(tiny):
    table = pl.DataFrame({"a": [1], 'b "in"': [2], "c": [3]})
    result = tiny.map('{{a}} {{b "in"}} {c} {% if a %}', table, choices=["x"])
    assert ids(result.findings) == ["template-text"] * 2


@given(st.lists(st.text(), min_size=2, max_size=2), st.text("ab \n}"), st.text("ab \n"))
def test_spans_are_the_cells(cells, before, between):
    template = parse_template(before + "{{x}}" + between + "{{ y }}", ["x", "y"])
    assert [template.fill(cells)[start:end] for start, end in template.spans(cells)] == cells


def test_a_missing_side_field_can_be_blank(tiny, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)
    table = pd.DataFrame({"text": ["a", None], "note": [None, None]})
    assert tiny.map("{{text}}|{{note}}|", table, max_tokens=1, missing="blank").notna().tolist() == [True, False]
    assert [request.prompt.messages[-1].text for request in sent] == ["a||"]


def test_truncating_cuts_the_longest_field_and_never_the_instruction(tiny_path, monkeypatch, alone):
    model = llm.load(tiny_path, ctx=256)
    sent = watch_requests(model, monkeypatch)
    table = pd.DataFrame({"title": ["TITLE" * 4, "T"], "body": ["é" + "b" * 9_000_000, "short"]}, index=["long", "ok"])
    template = "Read {{title}} and {{body}} then ANSWER"
    result = model.map(template, table, choices=["x", "y"], overflow="truncate", details=True, describe=False)
    assert result.truncated.tolist() == [True, False]
    assert result.answer.notna().all()
    (cut,) = [found for found in result.attrs["findings"] if found["id"] == "input-truncated"]
    assert "rows: long" in cut["evidence"]
    prompt = prompt_of(model, sent[0])
    assert f"Read {'TITLE' * 4} and ébbb" in prompt
    assert "b then ANSWER" in prompt
    assert prompt.count("b") > 150
    assert model.map("i" * 300 + "{{body}}", table, overflow="truncate").isna().all()
    with fails("invalid-argument", "map(template, df)"):
        model.map(["a"], overflow="truncate")


def test_embed_takes_a_column_and_names_a_missing_row(embedder_path):
    embedder = llm.load(embedder_path)
    table = pd.DataFrame({"text": ["a cat", "a dog"], "note": ["x", None]}, index=["p", "q"])
    expected = embedder.embed(["a cat", "a dog"])
    for one_column in (table[["text"]], pl.DataFrame({"text": ["a cat", "a dog"]})):
        assert embedder.embed(one_column) == pytest.approx(expected)
    for texts, phrase in [(table, "text, note"), (table.note, "Row q"), (["a", None], "Row 1"), ({"k": "v"}, "values")]:
        with fails("invalid-argument", phrase):
            embedder.embed(texts)
