import pandas as pd
import polars as pl
import pytest

from jupyter_llm.client.conversation import history_file as history
from jupyter_llm.notebook.magics.fields import fill
from jupyter_llm.notebook.magics.line import split_line
from tests.support.helpers import fails


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r'C:\models\a.gguf "D:\my models\b"', [r"C:\models\a.gguf", r"D:\my models\b"]),
        ('--schema {"a": {"b": "c d"}} -x', ["--schema", '{"a": {"b": "c d"}}', "-x"]),
        ("--system 'It's \"so\"' --regex [a-z]+\\d # why", ["--system", 'It\'s "so"', "--regex", "[a-z]+\\d"]),
        ('--system="a b" “c d” e\\ f ""', ["--system=a b", "c d", "e f", ""]),
    ],
)
def test_lines(line, words):
    assert split_line(line) == words


def test_fields_are_inserted_once_and_other_braces_pass():
    namespace = {"x": "{{y}}", "y": 2 + 3j, "d": {"k": [4, 5]}}
    assert fill("""{{x}} {{ y.imag }} {{d["k"][-1]}} {{d['k']}}""", namespace) == ("{{y}} 3.0 5 [4, 5]", [])
    untouched = r'{"a": {"b": 1}} \frac{x}{y} {{"k": 1}} f"{z:>4}" {{}} e^{x}'
    assert fill(untouched, namespace) == (untouched, [])


def test_hints_and_mistakes():
    prompt, notes = fill("{x} {{boom()}}", {"x": 1, "boom": pytest.fail})
    assert prompt == "{x} {{boom()}}"
    assert "write {{x}}" in notes[1]
    assert "not evaluated" in notes[0]
    with fails("invalid-argument", "`total`", "--raw"):
        fill("{{totl}}", {"total": 1})
    with fails("invalid-argument", "KeyError"):
        fill('{{d["k"]}}', {"d": {}})


@pytest.mark.parametrize("library", [pd, pl])
def test_a_table_is_bounded_and_says_what_was_cut(library):
    prompt, notes = fill("{{df}}", {"df": library.DataFrame({f"c{n}": ["x" * 500] * 1000 for n in range(50)})})
    assert len(prompt) < 8000
    assert all(part in prompt and part in notes[0] for part in ("of 1,000 rows", "30 of 50 columns", "80 characters"))
    assert fill("{{s}}", {"s": library.DataFrame({"a": [1]})["a"]})[0].endswith("a\n1")


def test_history_files(tmp_path):
    (path := tmp_path / "h.json").write_text(
        '[{"role": "user", "content": "é"}, {"role": "assistant", "content": "b"}]', "utf-16"
    )
    history.save(first := history.load(path), path)
    assert history.load(path).messages == first.messages
    assert len(first.messages) == 2
    path.write_text(path.read_text("utf-8").replace('"version": 1', '"version": 3'), "utf-8")
    with fails("invalid-argument", "version 3"):
        history.load(path)
    path.write_text("my thesis")
    with fails("invalid-argument", "left alone"):
        history.save(first, path)
