"""What a chat is told of the notebook, in a real kernel."""

import re

import pytest

from tests.support.echo import echo_server
from tests.support.kernel import Kernel


@pytest.fixture(scope="module")
def kernel(tiny_path):
    kernel = Kernel()
    kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu")
    yield kernel
    kernel.close()


def ask(kernel, flags, question="Why?", cell_id=None):
    """What was sent, and the footer."""
    shown = kernel.ok(f"%%chat --new --max-tokens 1 {flags}\n{question}", cell_id).shown()
    kernel.ok("%llm_history --out h")
    return "\n".join(message["content"] for message in kernel.value("h")[:-1]), shown


def test_functions_and_classes_go_in_as_source_and_bare_reprs_get_a_note(kernel):
    function = "@functools.cache\ndef double(x):\n    return 2 * x"
    kind = "@dataclasses.dataclass(repr=False)\nclass Point:\n    x: int"
    kernel.ok(f"%time 1\nimport dataclasses, functools\n{function}\n{kind}\npoints = [Point(1)]")
    sent, shown = ask(kernel, "", "{{double}}\n{{Point}}")
    assert sent == f"{function}\n{kind}"
    assert "tells the model nothing" not in shown
    assert "{{points}} went in with <__main__.Point object at 0x" in ask(kernel, "", "{{points}}")[1]


def test_fields_work_in_the_system_message(kernel):
    kernel.ok("tone = 'brief'")
    sent, shown = ask(kernel, "--system 'Be {{tone}} in {{unknown}}'")
    assert sent.startswith("Be brief in {{unknown}}")
    assert "no variable unknown" in shown
    assert ask(kernel, "--raw --system '{{tone}}'")[0].startswith("{{tone}}")


def test_an_error_brings_the_columns_of_the_failing_lines_tables(kernel):
    kernel.ok("import pandas as pd, polars as pl\nsales = pd.DataFrame({'Price ': [1.5]})\nother = sales")
    kernel.run("other.head()\ndef total(table):\n    return table['Price'].sum()\ntotal(sales)")
    sent = ask(kernel, "--error")[0]
    assert "`table` is a pandas DataFrame of 1 row, with the columns 'Price ' (float64)." in sent
    assert "`other`" not in sent
    kernel.run("stock = pl.DataFrame({'n': [1, 2]})\nstock['m']")
    assert "`stock` is a polars DataFrame of 2 rows, with the columns 'n' (Int64)." in ask(kernel, "--error")[0]


def test_earlier_cells(kernel):
    number = kernel.value("len(In)")
    kernel.ok("a = 20")
    kernel.ok("a + 22")
    kernel.ok("%%chat --max-tokens 1\nunrelated")
    last = f"Cell {number + 1}:\n```python\na + 22\n```\n\nIts result:\n```\n42\n```\n\nWhy?"
    assert ask(kernel, "--cell")[0] == last
    assert ask(kernel, f"--cell {number}-{number + 2}")[0] == f"Cell {number}:\n```python\na = 20\n```\n\n{last}"
    for word in ("9999", "-9999", "x", "0"):
        assert "`-1`" in kernel.run(f"%%chat --cell {word}\nWhy?").traceback


def test_a_file_and_its_warning(kernel, tmp_path):
    (tmp_path / "my notes.txt").write_bytes("café {{a}}".encode("cp1252"))
    sent, shown = ask(kernel, f"--file '{tmp_path / 'my notes.txt'}'")
    assert "café {{a}}" in sent
    assert re.search(r"read as cp125\d: café", shown)


def test_hits_go_in_whole_and_numbered_and_are_listed_under_the_answer(kernel, tiny_path, embedder_path):
    kernel.ok(f"%llm_load '{embedder_path}' --out embedder\n%llm_load '{tiny_path}' --gpu cpu")
    kernel.ok("hits = embedder.index({'cats.md': 'A kitten naps. ' * 20, 'tax.md': 'Rates rose.'}).search('cat')")
    sent, shown = ask(kernel, "", "{{hits}}")
    assert sent == f"[1] cats.md, line 1\n{('A kitten naps. ' * 20).strip()}\n\n[2] tax.md, line 1\nRates rose."
    assert "[1] cats.md, line 1\n[2] tax.md, line 1" in shown


def test_arrays_results_and_tables_go_in_whole_where_there_is_room(kernel):
    kernel.ok("import numpy as np, pandas as pd\nnumbers = np.arange(1200)\ntable = pd.DataFrame({'n': range(300)})")
    assert " 600 " in ask(kernel, "", "{{numbers}}")[0]
    sent, shown = ask(kernel, "", "{{table}}")
    assert sent.endswith("\n298\n299")
    assert "summary" not in shown
    kernel.ok("'x' * 5000 + 'END'")
    assert "xEND" in ask(kernel, "--cell")[0]


def test_an_error_s_message_is_whole_or_gets_a_note(kernel):
    kernel.run("raise ValueError('x' * 3000 + chr(69))")
    assert "xE" in ask(kernel, "--error")[0]
    kernel.run("raise ValueError('x' * 300_000)")
    assert "message was cut" in ask(kernel, "--error")[1]


def test_a_warning_is_in_the_footer_and_nowhere_else(kernel):
    cell = kernel.ok("%%chat --new --max-tokens 2 --out answer\na")
    assert cell.shown().count("max_tokens=2") == 1
    assert not cell.streams


def test_a_cell_comes_with_what_it_printed_and_displayed(kernel):
    kernel.ok("import sys\nprint('1%\\r\\x1b[31m99%')\ndisplay([1])\nprint('oh', file=sys.stderr)\n'result'")
    assert ask(kernel, "--cell")[0].endswith(
        "It printed:\n```\n99%\n[1]\noh\n```\n\nIts result:\n```\n'result'\n```\n\nWhy?"
    )
    kernel.ok("for n in range(100_000): print(n)")
    sent, shown = ask(kernel, "--cell")
    assert "```\n0\n1\n" in sent
    assert "\n99999\n```" in sent
    assert "was cut" in shown


def test_a_table_comes_with_its_name_and_library(kernel):
    kernel.ok("import pandas as pd, polars as pl\nsales = pd.DataFrame({'a': [1], 'b': [2]})\nstock = pl.Series([1])")
    assert ask(kernel, "", "Plot {{sales}}")[0].startswith("Plot `sales`, a pandas DataFrame of 1 row and 2 columns")
    assert ask(kernel, "", "{{stock}}")[0].startswith("`stock`, a polars Series of 1 row")
    assert ask(kernel, "", '{{sales[["a"]]}}')[0].startswith('`sales[["a"]]`, a pandas DataFrame of 1 row and 1 column')
    assert "of 0 rows" in ask(kernel, "", "{{sales[sales.a > 1]}}")[0]


def test_slices_and_subscripts_are_evaluated_and_nothing_is_called(kernel):
    kernel.ok("text, items, i, calls = 'abcdef', [5, 6], 1, []")
    assert ask(kernel, "", "{{text[:3]}} {{ items[i] }} {{items[i - 1]}} {{text[::-2]}}")[0] == "abc 6 5 fdb"
    for unevaluated in ("{{items[calls.append(1)]}}", "{{i + 1}}", "{{items[(i := 0)]}}", "{{text | upper}}"):
        sent, shown = ask(kernel, "", unevaluated)
        assert sent == unevaluated
        assert f"{unevaluated} was sent as it is" in shown
    assert kernel.value("[calls, i]") == [[], 1]
    assert "no variable `j`" in kernel.run("%%chat\n{{items[j]}}").traceback


def test_an_error_brings_the_values_on_its_line_but_no_secret(kernel):
    kernel.ok("import numpy as np, pandas as pd\nprices = pd.DataFrame({'p': range(50)})\nunused = 7")
    kernel.ok("n, grid, long, api_key, auth = '3', np.zeros((2, 3)), 'x' * 9999, 'sk-1', {'password': 'sk-2'}")
    kernel.run("n + 1, grid, long, api_key, auth, prices, np, 'unused'")
    sent = ask(kernel, "--error")[0]
    assert "`n` is of type str of length 1: '3'" in sent
    assert "`grid` is of type ndarray of shape (2, 3) and dtype float64" in sent
    assert "It begins:\np\n0\n1\n2\n\n" in sent
    assert not re.search(r"sk-\d|`np`|`unused`|x{400}", sent)


def test_the_notebook_above_goes_in_as_far_as_it_fits(tiny_path):
    kernel = Kernel()
    try:
        kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu", "load")
        kernel.ok("print('first')", "a")
        kernel.ok("6 * 7", "b")
        cells = (
            "```python\nprint('first')\n```\nOutput:\n```\nfirst\n```\n\n```python\n6 * 7\n```\nOutput:\n```\n42\n```"
        )
        assert ask(kernel, "--notebook", cell_id="q")[0].endswith(f"{cells}\n\nWhy?")
        kernel.ok("below = 1", "c")
        assert ask(kernel, "--notebook", cell_id="q")[0].endswith(f"{cells}\n\nWhy?")

        outline = [{"id": "t", "type": "markdown", "source": "# Title"}, {"id": "b", "source": "6 * 7"}]
        outline += [{"id": "saved", "source": "old()", "output": "from last week"}, {"id": "q"}, {"id": "a"}]
        kernel.send_outline("q", outline)
        assert re.fullmatch(
            r"(?s)The notebook so far:\s+# Title.*42.*from last week\W+Why\?", ask(kernel, "--notebook", cell_id="q")[0]
        )

        for number in range(12):
            kernel.ok(f"print('{number}:' + 'z' * 9000)", f"long{number}")
        sent, shown = ask(kernel, "--notebook", cell_id="last")
        assert "'11:'" in sent
        assert "'9:'" not in sent
        assert "for which there is no room" in sent
        assert re.search(r"Of the \d+ cells above, \d+ had to be left out", shown)
        assert "The middle of 1 long output" in shown
    finally:
        kernel.close()


def test_the_first_chat_finds_the_plot_just_drawn():
    with echo_server() as server:
        kernel = Kernel()
        try:
            kernel.ok(f"%llm_connect {server.url}\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);")
            kernel.run("%%chat --image\nWhat is it?")
            assert server.messages[0]["content"][0]["image_url"]["url"].startswith("data:image/png")
        finally:
            kernel.close()
