"""The tiny model writes noise, so whatever it quotes was enforced."""

import json

import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jupyter_llm as llm
from tests.support.echo import echo_server
from tests.support.helpers import fails

QUOTATION = {"type": "string", "format": "quotation"}


class Claim(pydantic.BaseModel):
    is_firm: bool
    words: llm.Quotation


class Reading(pydantic.BaseModel):
    main: llm.Quotation = pydantic.Field(description="what it is about", max_length=12)
    claims: list[Claim] = pydantic.Field(min_length=1, max_length=2)
    aside: llm.Quotation | None = None


@settings(max_examples=30)
@given(st.text('ab "\\\n\t,é中🙂', min_size=1, max_size=20).filter(str.strip), st.integers(0, 99))
def test_a_quotation_is_a_passage_of_its_row(tiny, text, seed):
    (quoted,) = tiny.map(
        "Quote this: {{text}}", pd.DataFrame({"text": [text]}), schema=llm.Quotation, temperature=2, seed=seed
    )
    assert quoted.strip()
    assert quoted in text


def test_quotations_hold_within_objects_lists_and_unions(tiny):
    table = pd.DataFrame(
        {"title": ["Pear trees"] * 8, "body": [f"We bought {n} of them, on Monday." for n in range(8)]}
    )
    result = tiny.map("Zebra {{title}} zebra {{body}}", table, schema=Reading, temperature=2, seed=1)
    for row, read in zip(table.itertuples(), result.itertuples(), strict=True):
        assert len(read.main) <= 12
        for words in [read.main, *(claim.words for claim in read.claims), "" if pd.isna(read.aside) else read.aside]:
            assert words in row.title or words in row.body


def test_a_chat_quotes_what_the_user_wrote(tiny):
    schema = {"type": "object", "properties": {"a": QUOTATION, "b": QUOTATION | {"type": ["string", "null"]}}}
    for seed in range(5):
        reply = tiny.chat("one two", system="other", schema=schema, temperature=2, seed=seed)
        assert all((value or "") in "one two" for value in json.loads(reply.text).values())


def test_a_quotation_that_cannot_be_enforced_is_refused(tiny):
    with fails("constraint-unsupported", "`pattern`"):
        _ = tiny.chat("a", schema=QUOTATION | {"pattern": "a"}).text
    with echo_server() as server, pytest.raises(llm.LLMError, match="quotation"):
        llm.connect(server.url).map(["a"], schema=llm.Quotation)
