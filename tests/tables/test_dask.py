"""A map on Dask's threads gives what one on pandas does, and does nothing until it is asked."""

import dataclasses
import datetime
import decimal
import enum
import pickle
import subprocess
import sys
from typing import Literal

import cloudpickle
import dask
import dask.dataframe as dd
import pandas as pd
import pydantic
import pytest
from IPython.core.interactiveshell import InteractiveShell

import jupyter_llm as llm
from jupyter_llm.backends.base import backend_of
from jupyter_llm.backends.endpoint import Endpoint
from jupyter_llm.backends.origin import Origin
from jupyter_llm.backends.recipe import RemoteRecipe
from jupyter_llm.backends.remote import RemoteBackend
from jupyter_llm.results import store
from tests.support.helpers import fails, ids, watch_requests
from tests.support.tiny import write_model

TOO_LONG = "b" * 9000
TABLE = pd.DataFrame(
    {"text": ["one", "two", None, None, TOO_LONG, "three", "four", TOO_LONG + "c"], "note": ["x", None] * 4},
    index=pd.Index(range(10, 90, 10), name="id"),
)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Flag:
    on: bool
    colour: Colour | None


class Row(pydantic.BaseModel):
    day: datetime.date
    colour: Colour
    flag: Flag
    size: Literal["s", "m"] = pydantic.Field(alias="Size")
    count: int = pydantic.Field(ge=1, le=3)


def uneven(table):
    """The second partition lacks all its text, and the third is empty."""
    return dd.from_pandas(table, npartitions=1).repartition(divisions=[10, 30, 45, 46, 70, 80])


def in_parts(values, partitions):
    return dd.from_pandas(pd.Series(values), npartitions=partitions)


def assert_same(computed, expected):
    if isinstance(expected, pd.Series):
        computed, expected = computed.to_frame(), expected.to_frame()
    pd.testing.assert_frame_equal(computed, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 3},
        {"max_tokens": 3, "missing": "blank", "details": True, "examples": [("a", "b")]},
        {"choices": [1, 2], "details": True},
        {"choices": Colour},
        {"schema": Row, "details": True},
        {"schema": Flag},
        {"schema": Colour},
        {"schema": {"type": "object", "properties": {"n": {"enum": [1, 2.5]}, "b": {"type": "boolean"}}}},
    ],
)
def test_values_types_index_and_findings_are_those_of_pandas(tiny, options):
    table, template = uneven(TABLE), "{{text}} {note}"
    expected = tiny.map(template, TABLE, exact=True, **options)
    lazy = tiny.map(template, table, exact=True, **options)
    computed = lazy.compute()
    assert_same(computed, expected)
    assert computed.attrs["findings"]
    assert sorted(map(str, computed.attrs["findings"])) == sorted(map(str, expected.attrs["findings"]))
    assert lazy.divisions == table.divisions
    for partition in [lazy._meta, *dask.compute(*lazy.to_delayed())]:
        assert_same(partition.iloc[:0], expected.iloc[:0])


@pytest.mark.parametrize("convert", [True, False])
def test_a_series_of_prompts_with_and_without_string_conversion(tiny, convert):
    prompts = pd.Series(["a", None, "b"], index=["p", "q", "r"], dtype=object)
    with dask.config.set({"dataframe.convert-string": convert}):
        lazy = tiny.map(dd.from_pandas(prompts, npartitions=3), schema=Colour, exact=True)
        assert lazy.compute().to_dict() == tiny.map(prompts, schema=Colour, exact=True).to_dict()
        assert tiny.map("{{answer}}", lazy, max_tokens=1).compute().isna().tolist() == [False, True, False]


def test_long_rows_are_cut_and_blank_fields_left_empty(tiny_path):
    model = llm.load(tiny_path, ctx=128, name="short", kv_type="f32")
    options = {"choices": ["x", "y"], "overflow": "truncate", "missing": "blank", "details": True, "exact": True}
    computed = model.map("{{note}} {{text}}", uneven(TABLE), **options).compute()
    assert_same(computed, model.map("{{note}} {{text}}", TABLE, **options))
    assert computed.truncated.sum() == 2
    assert computed.answer.isna().sum() == 1


def test_a_value_that_its_declared_column_cannot_hold_is_refused(tiny):
    class Price(pydantic.BaseModel):
        amount: Literal[1, 2]
        _exact = pydantic.field_validator("amount")(lambda amount: decimal.Decimal(amount) / 3)

    with fails("invalid-argument", "`amount`", "Int64"):
        tiny.map(in_parts(["a"], 1), schema=Price).compute()


def test_building_reads_nothing_and_loads_nothing(tmp_path):
    model = llm.load(write_model(tmp_path / "idle.gguf", layers=1))
    model.unload()
    table = dd.from_map(lambda _: pytest.fail("a partition was read"), range(3), meta=TABLE.iloc[:0])
    for idle in (model, pickle.loads(pickle.dumps(model))):
        for options in ({"choices": ["x", "y"], "calibrate": True}, {"temperature": 1, "seed": 1}):
            for source in (table, table.set_index("note")):
                assert idle.map("{{text}}", source, checkpoint=tmp_path / "rows", **options).name == "answer"
        assert not backend_of(idle).status().held
        assert not backend_of(idle).occupies_memory()


def test_mistakes_fail_before_anything_is_computed(tiny, tmp_path):
    table, other = uneven(TABLE), tmp_path / "data.csv"
    other.write_text("a,b")
    for arguments, options, phrase in [
        (("{{txet}}", table), {}, "`text`"),
        (("{{text}}", table), {"max_tokens": 0}, "max_tokens"),
        (("{{text}}", table), {"calibrate": True}, "needs `choices`"),
        (("{{text}}", table), {"choices": ["x"], "examples": [("a", "b")]}, "not among"),
        (("{{text}}", table), {"examples": table}, "compute()"),
        (("{{text}}", table), {"checkpoint": other}, "left alone"),
        ((table,), {}, "map(template, df)"),
        ((table.index,), {}, "to_series"),
        ((in_parts([1], 1),), {}, "not text"),
    ]:
        with fails("invalid-argument", phrase):
            tiny.map(*arguments, **options)
    with fails("cannot-write"):
        tiny.map("{{text}}", table, checkpoint=tmp_path / "nowhere" / "rows")
    with fails("invalid-argument", "Dask", "compute()"):
        tiny.evaluate("{{text}}", table, truth="note")


def test_head_computes_one_partition_and_reports_on_it(tiny, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)
    lazy = tiny.map(in_parts(list("abcdef"), 3), max_tokens=1)
    assert ids(lazy.findings) == ["rows-left-out"]
    assert len(lazy.head(2)) == len(sent) == 2
    assert lazy.findings[0].evidence == "rows: 0, 1"
    assert lazy.findings[1].summary == "These findings are of 1 of the 3 partitions."


@pytest.mark.parametrize("options", [{}, {"calibrate": True}, {"temperature": 1, "seed": 1}])
def test_as_a_column_of_a_table_whose_index_repeats_each_row_is_computed_once(tiny, monkeypatch, tmp_path, options):
    texts = [f"row {number}" for number in range(6)]
    for part in range(3):
        pd.DataFrame({"text": texts[2 * part : 2 * part + 2], "n": part}).to_csv(tmp_path / f"{part}.csv", index=False)
    options = options | {"choices": ["x", "y"], "details": True, "exact": True}
    expected = tiny.map(texts, **options)
    sent = watch_requests(tiny, monkeypatch)
    table = dd.read_csv(tmp_path / "*.csv")
    lazy = tiny.map("{{text}}", table, **options)
    table.assign(answer=lazy.answer, p=lazy.p_x).to_parquet(tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out")
    assert written.text.tolist() == texts
    assert written.answer.tolist() == expected.answer.tolist()
    assert len(sent) == 6
    assert written.p.tolist() == pytest.approx(expected.p_x.tolist())


def test_a_wide_parquet_table_keeps_its_partitions(tiny, tmp_path):
    uneven(TABLE.assign(a=1, b=2, c=3)).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    assert tiny.map("{{note}}", table).optimize().npartitions == table.npartitions == 5


def test_samples_are_numbered_rightly_or_not_at_all_when_dask_joins_files(tiny, tmp_path):
    table = pd.DataFrame({"text": list("abc") * 4, "a": 1, "b": 2, "c": 3})
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    options = {"temperature": 2, "seed": 3, "max_tokens": 4, "exact": True}
    lazy = tiny.map("{{text}}", dd.read_parquet(tmp_path, columns=["text"]), **options)
    assert lazy.optimize().npartitions < 6
    assert lazy.compute().tolist() == tiny.map("{{text}}", table, **options).tolist()
    with fails("unsupported", "optimization.tune.active"):
        lazy.partitions[1].compute()
    with dask.config.set({"optimization.tune.active": False}):
        assert lazy.partitions[1].compute().equals(lazy.compute()[2:4])


def test_findings_are_logged_early_and_summed_when_the_rows_never_come_back(tiny, caplog):
    table = dd.from_pandas(pd.DataFrame({"text": ["a", "a", TOO_LONG] * 12}), npartitions=12)
    lazy = tiny.map("{{text}}", table, choices=["x", "y"], exact=True)
    for _ in range(2):
        assert table.assign(answer=lazy).answer.count().compute() == 24
    found = {found.id: found for found in lazy.findings}
    assert found["context-overflow"].evidence.startswith("rows: 2, 5, 8, 11, 14, 17")
    assert "24 of 24 rows" in found["labels-one-sided"].summary
    assert "rows-left-out" not in found
    assert caplog.text.count("In one partition: 1 row failed") == 2
    assert caplog.text.count("12 rows failed") == 2


def test_one_sided_partitions_of_a_balanced_table_get_no_warning(tiny):
    prompts = ["a"] * 10 + ["b"] * 10
    computed = tiny.map(in_parts(prompts, 2), choices=["x", "y"], calibrate=True, exact=True).compute()
    assert computed.value_counts().tolist() == [10, 10]
    assert computed[:10].nunique() == 1
    found = [found["id"] for found in computed.attrs["findings"]]
    assert "labels-calibrated" in found
    assert "labels-one-sided" not in found


def test_equal_prompts_in_different_partitions_get_samples_of_their_own(tiny):
    options = {"temperature": 2, "seed": 3, "max_tokens": 8, "exact": True}
    one = dd.from_pandas(pd.Series(["a", None, "a"]), npartitions=1)
    lazy = tiny.map(dd.concat([one, one[one == "none"], one, one]), **options)
    expected = tiny.map(["a"] * 6, **options)
    assert lazy.compute().dropna().tolist() == expected
    assert len(set(expected)) == 6
    assert lazy.partitions[3].compute().dropna().tolist() == expected[4:]


@pytest.mark.parametrize("options", [{}, {"temperature": 1}])
def test_a_checkpoint_resumes_under_pandas_and_other_partitions(tiny, tmp_path, monkeypatch, options):
    prompts, options = list("abcabcxyz"), options | {"max_tokens": 6, "checkpoint": tmp_path / "rows.jsonl"}
    prompts = prompts if "temperature" in options else prompts[3:]
    first = tiny.map(in_parts(prompts, 3), **options).compute().tolist()
    sent = watch_requests(tiny, monkeypatch)
    assert first == tiny.map(prompts, **options) == tiny.map(in_parts(prompts, 2), **options).compute().tolist()
    assert not sent
    options["checkpoint"].unlink()
    tiny.map(in_parts(prompts, 2), **options).compute()
    assert len(sent) == len(prompts)


@pytest.mark.parametrize("refreshes_again", [True, False])
def test_a_stopped_refresh_continues_over_the_whole_table(tiny, tmp_path, monkeypatch, refreshes_again):
    table, options = in_parts(list("abcdef"), 3), {"max_tokens": 1, "checkpoint": tmp_path / "rows.jsonl"}
    tiny.map(table, **options).compute()
    sent = watch_requests(tiny, monkeypatch)
    tiny.map(table, refresh=True, **options).head(2)
    assert len(sent) == 2
    tiny.map(table, refresh=refreshes_again, **options).compute()
    assert len(sent) == 6
    tiny.map(table, refresh=True, **options).compute()
    assert len(sent) == 12


def test_each_sampling_of_a_table_is_stored_apart(tiny, tmp_path):
    table = in_parts(list("abab"), 2)
    options = {"temperature": 2, "max_tokens": 8, "checkpoint": tmp_path / "rows.jsonl"}
    first, second = tiny.map(table, **options), tiny.map(table, **options)
    assert first.compute().tolist() == first.compute().tolist() != second.compute().tolist()


def test_a_process_parses_each_stored_row_once(tiny, tmp_path, monkeypatch):
    prompts, options = list(map(str, range(12))), {"max_tokens": 1, "checkpoint": tmp_path / "rows.jsonl"}
    tiny.map(prompts, **options)
    parsed, convert = [], store.msgspec.convert

    def counting(value, kind, **settings):  # the connection's thread converts too
        parsed.append(value)
        return convert(value, kind, **settings)

    monkeypatch.setattr(store.msgspec, "convert", counting)
    tiny.map(in_parts(prompts, 6), **options).compute()
    assert sum("key" in row for row in parsed) == 12


def test_examples_are_taken_as_they_were_when_the_map_was_made(tiny, monkeypatch):
    examples, sent = pd.DataFrame({"text": ["a"], "answer": ["then"]}), watch_requests(tiny, monkeypatch)
    lazy = tiny.map("{{text}}", in_parts(["b"], 1).to_frame("text"), examples=examples, max_tokens=1)
    examples["answer"] = "now"
    lazy.compute()
    assert [message.text for message in sent[0].prompt.messages] == ["a", "then", "b"]


def test_a_remote_models_key_is_not_in_the_graph():
    recipe = RemoteRecipe(["http://127.0.0.1/v1"], "served-name", 2, Origin("", ""))
    model = llm.Model("far", RemoteBackend(Endpoint(recipe.urls[0], "sk-secret"), recipe))
    lazy = model.map("{{text}}", uneven(TABLE))
    for shipped in (lazy, lazy.optimize().expr, dict(lazy.dask)):
        pickled = cloudpickle.dumps(shipped)
        assert b"served-name" in pickled
        assert b"sk-secret" not in pickled


def test_the_magic_is_lazy_and_takes_variables_as_they_are_now(tiny_path, monkeypatch):
    shell = InteractiveShell.instance()
    try:
        shell.run_line_magic("load_ext", "jupyter_llm")
        shell.run_line_magic("llm_load", f"{tiny_path} --gpu cpu --out model")
        sent = watch_requests(shell.user_ns["model"], monkeypatch)
        shell.user_ns.update(table=in_parts(["a", "b"], 2).to_frame("text"), topic="soup")
        shell.run_cell_magic("llm_map", "table --out result --max-tokens 1", "{{topic}}: {{text}}")
        shell.user_ns["topic"] = "fish"
        assert not sent
        assert shell.user_ns["result"].compute().notna().all()
        assert sorted(request.prompt.messages[-1].text for request in sent) == ["soup: a", "soup: b"]
        for flag, phrase in [("--show-prompt", "head()"), ("--truth text", "compute()")]:
            with fails("invalid-argument", phrase):
                shell.run_cell_magic("llm_map", f"table --out result {flag}", "{{text}}")
    finally:
        InteractiveShell.clear_instance()


def test_dask_is_not_imported_unless_it_is_in_use():
    code = "import sys, jupyter_llm.notebook.magics.commands, jupyter_llm.client.model; print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
