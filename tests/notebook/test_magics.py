"""The magics, in real kernels."""

import itertools
import subprocess
import sys

import pytest

import jupyter_llm as llm
from tests.support.helpers import eventually, gone, kill
from tests.support.kernel import Kernel


@pytest.fixture(scope="module")
def started(smol_path, tiny_path):
    kernel = Kernel()
    kernel.ok(
        f"path = {str(tiny_path)!r}\n%llm_load '{smol_path}' --name smol --gpu cpu\n%llm_load {{path}} --gpu "
        "cpu --out m"
    )
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(started):
    started.ok("%llm_history --clear")
    return started


def questions(kernel, flags=""):
    kernel.ok(f"%llm_history {flags} --out h")
    return kernel.value("[message['content'] for message in h if message['role'] == 'user']")


def test_an_answer_streams_into_one_saved_display(kernel):
    cell = kernel.ok("%%chat smol --temperature 0 --out answer\nWhat is the capital of France?")
    answer = kernel.value("answer")
    assert "Paris" in answer
    assert len(cell.displays) == 1
    assert not cell.streams
    partial = [text for message in cell.updates if answer.startswith(text := message["content"]["data"]["text/plain"])]
    assert 0 < len(partial[0]) < len(answer)
    assert cell.shown().startswith(answer)
    assert "smol · CPU · " in cell.shown("text/markdown")
    assert "tokens/s" in cell.shown()
    times = [message["header"]["date"] for message in cell.updates[:-1]]
    assert all((later - earlier).total_seconds() >= 0.1 for earlier, later in itertools.pairwise(times))


def test_html_in_an_answer_is_shown_not_run(kernel):
    cell = kernel.ok("%%chat --regex <script>x</script>\na")
    assert cell.shown("text/markdown").startswith("&lt;script>")
    assert cell.shown().startswith("<script>")


def test_rerunning_a_cell_replaces_its_turn(kernel):
    for name in "abc":
        kernel.ok(f"%%chat --max-tokens 1\n{name}", cell_id=name)
    assert "replaced the cell's turn" in kernel.ok("%%chat --max-tokens 1\nB", cell_id="b").shown()
    assert kernel.run("%%chat\n" + "x" * 9000, cell_id="a").status == "error"  # a failed re-run loses nothing
    kernel.ok("%%chat --max-tokens 1\nno id")
    kernel.ok("for q in 'xy': get_ipython().run_cell_magic('chat', '--max-tokens 1', q)", cell_id="loop")
    assert questions(kernel) == ["a", "B", "c", "no id", "x", "y"]


def test_conversations(kernel, tmp_path):
    for flags, text in [("", "a"), ("-c side", "b"), ("--no-history", "c"), ("", "d")]:
        kernel.ok(f"%%chat --max-tokens 1 {flags}\n{text}")
    kernel.ok(f"%llm_history --save '{tmp_path}/h.json'\n%llm_history load '{tmp_path}/h.json' -c copy")
    kernel.ok("%%chat --max-tokens 1 --new\ne")
    assert [questions(kernel, flags) for flags in ("", "-c side", "-c copy")] == [["e"], ["b"], ["a", "d"]]


def test_values_and_errors_reach_the_prompt(kernel):
    kernel.run("import json\ndef parse(x):\n    return json.loads(x)\nvalue = 'nope'\nparse(value)")
    kernel.run("%%chat --eror\nWhy?")
    kernel.ok("%%chat --max-tokens 1 --error --system '{value} $value'\nWhy {{value}}?")
    kernel.ok("%%chat --max-tokens 1 --raw\n{{value}}")
    kernel.ok("%%chat --max-tokens 1 --error")
    first, second, _ = questions(kernel)
    assert all(part in first for part in ("JSONDecodeError", "in parse: return json.loads(x)", "Why nope?"))
    assert "raw_decode" not in first
    assert (second, kernel.value("h[0]['content']")) == ("{{value}}", "{value} $value")


def test_formats(kernel):
    code = kernel.ok("%%chat -f code --regex '```py\\nran = 1\\n```'\na")
    assert [(p["source"], p["text"]) for p in code.payload] == [("set_next_input", "ran = 1")]
    assert not kernel.value("'ran' in dir()")
    assert not kernel.ok("%%chat -f text --max-tokens 2\na").shown("text/markdown")
    kernel.ok('%%chat smol -f json --new --temperature 0 --max-tokens 60 --out d\nReply with {"a": 1}')
    kernel.ok('%%chat --schema {"enum": [7]} --out n\na')
    assert kernel.value("type(d).__name__, n".join("()")) == ("dict", 7)


def test_labels_and_tools_show_in_the_cell(kernel):
    assert "%" in kernel.ok("%%chat --choices yes,no\na").shown()
    kernel.ok("def lamp(on: bool): return 'switched'")
    assert "→ switched" in kernel.ok("%%chat --tools lamp --tool-choice required --max-tokens 80\na").shown(
        "text/markdown"
    )


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("%%chat --temprature 1\na", "`--temperature`"),
        ("%%chat smoll\na", "`smol`"),
        ("%%chat smol extra\na", "`extra`"),
        ("%%chat --out 1x\na", "variable"),
        ("%llm_load $path --gpu 99", "gpu-not-visible"),
        ("%llm_ps --al", "no option"),
    ],
)
def test_mistakes_are_short_errors(kernel, code, phrase):
    cell = kernel.run(code)
    assert cell.status == "error"
    assert phrase in cell.traceback
    assert "Traceback" not in cell.traceback


@pytest.mark.parametrize("code", ["%%chat --out part\na", "%%chat smol --out part\n" + "word " * 7000])
def test_stop(kernel, code):
    cell = kernel.run(code, on_display=kernel.once(lambda cell: True, kernel.manager.interrupt_kernel))
    assert (cell.status, cell.traceback) == ("error", "Stopped.")
    assert cell.shown().endswith("cancelled")
    assert len(cell.shown()) > len(kernel.value("part"))
    assert bool(kernel.value("part")) == ("smol" not in code)
    eventually(lambda: not any(status.running for status in llm.ps()))
    kernel.ok("%%chat --max-tokens 1 --new\na")


def test_a_killed_worker_costs_no_variable(kernel):
    pid = kernel.value("m.pid")
    cell = kernel.run("%%chat\na", on_display=kernel.once(lambda cell: True, lambda: kill(pid)))
    assert "worker-crashed" in cell.traceback
    assert "incomplete" in cell.shown()
    assert "loaded again" in kernel.ok("%%chat --max-tokens 1\na").shown()
    assert kernel.value("m.pid") != pid


def test_a_stopped_map_keeps_its_rows_and_continues(kernel):
    kernel.ok("import pandas as pd\ndf = pd.DataFrame({'n': range(300)})")
    code = "%%llm_map df --out rows --max-tokens 30\nrow {{n}}"
    cell = kernel.run(
        code, on_display=kernel.once(lambda cell: "left" in cell.shown(), kernel.manager.interrupt_kernel)
    )
    done = kernel.value("int(rows.notna().sum())")
    assert 0 < done < 300
    assert "again to continue" in cell.shown()
    assert "kept from before" in kernel.ok(code).shown()
    assert kernel.value("bool(rows.notna().all())")


def test_a_map_takes_variables_examples_and_a_truth(kernel):
    kernel.ok(
        "import pandas as pd\ntopic, row = 'kettles', {'text': 'stale'}\nshots = [('solved one', 'yes')]\n"
        "table = pd.DataFrame({'text': ['<b>a</b>', 'b'], 'label': ['yes', 'no']})"
    )
    flags = "--choices yes,no --examples shots --details --describe --show-prompt"
    shown = kernel.ok(f"%%llm_map table --out labelled {flags}\nAbout {{{{topic}}}}? {{{{text}}}}").shown()
    assert "kettles" in shown
    assert "solved" in shown
    assert "same in every row: {{topic}}" in shown
    assert {"answer", "p_yes", "confidence"} <= set(kernel.value("list(labelled)"))
    assert "write `{{text}}`" in kernel.run('%%llm_map table --out labelled\n{{label}} {{row["text"]}}').traceback
    assert "every row" in kernel.run("%%llm_map table --out labelled\n{{text}} {{table}}").traceback
    cell = kernel.ok("%%llm_map table --out scores --truth label --calibrate\n{{text}}")
    assert "Accuracy on 2 rows" in cell.shown()
    assert kernel.value("scores['scores'].rows") == 2


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("%llm_ps", "smol"),
        ("%llm_devices", "CPU"),
        ("%%llm_tokens smol\nHello world", "·world"),
        ("%%llm_tokens smol --score\nHello world", "Perplexity"),
        ("%%chat --show-prompt --max-tokens 1\na", "from the cache"),
        ("%%chat --logprobs 2 --max-tokens 3\na", "Perplexity"),
        ("%llm_models", "SmolLM2-135M-Instruct-Q8_0"),
        ("%llm_inspect", "llama"),
        ("%llm_plan $path --ctx 512", "that it was trained for fit"),
        ("%llm_doctor", "Engine backends"),
        ("%%llm_doctor\nllm_load_vocab: missing pre-tokenizer type {x} $y", "missing-pretokenizer"),
    ],
)
def test_reports(kernel, code, phrase):
    cell = kernel.ok(code)
    assert phrase in cell.shown()
    assert phrase in cell.shown("text/html")
    assert not cell.streams


def test_kernels_share_and_reattach(tiny_path, alone):
    first, second = Kernel(), Kernel()
    try:
        assert "%llm_load" in first.run("%%chat\na").traceback
        assert not first.value(
            "[m for m in ('numpy', 'llama_cpp', 'huggingface_hub', 'ipywidgets') if m in __import__('sys').modules]"
        )
        first.ok(f"%config LLMMagics.default_model = {str(tiny_path)!r}\n%llm_load --out m")
        pid = first.value("m.pid")
        first.restart()
        assert "already loaded" in first.ok(f"%llm_load '{tiny_path}' --mlock --ctx 512").shown()
        second.ok(f"import jupyter_llm as llm\nllm.load({str(tiny_path)!r})")
        assert [(status.pid, len(status.holders)) for status in llm.ps()] == [(pid, 2)]
        assert "stays loaded" in first.ok("%llm_unload").shown()
        second.ok("%%chat --max-tokens 1\na")
        assert "Unloaded" in second.ok("%llm_unload").shown()
        assert gone(pid)
    finally:
        first.close()
        second.close()


def test_terminal_ipython_prints_the_answer_once(tiny_path):
    code = (
        f"%load_ext jupyter_llm\n%llm_load '{tiny_path}'\nget_ipython().run_cell_magic('chat', '--regex z{{200}}', 'a')"
    )
    printed = subprocess.run([sys.executable, "-m", "IPython", "-c", code], capture_output=True, text=True)
    assert printed.stdout.count("z" * 10) == 20
    assert "[tiny · " in printed.stdout
    assert not printed.stderr


def test_a_model_that_was_used_again_can_be_unloaded_again(tiny_path, alone):
    kernel = Kernel()
    try:
        kernel.ok(f"%llm_load '{tiny_path}' --out m")
        for _ in range(2):
            assert "Unloaded tiny" in kernel.ok("%llm_unload --all").shown()
            assert not llm.ps()
            assert "No model is loaded" in kernel.ok("%llm_unload --all").shown()
            kernel.ok("m.chat('a', max_tokens=1).text")
            kernel.ok("%%chat --max-tokens 1\na")
    finally:
        kernel.close()


def test_stop_in_the_body_of_a_loop_cancels_the_answer(kernel):
    code = "for piece in m.chat('a', regex='[a-z]{8000}'):\n    display(piece)\n    while True: pass"
    cell = kernel.run(code, on_display=kernel.once(lambda cell: True, kernel.manager.interrupt_kernel))
    assert "KeyboardInterrupt" in cell.traceback
    alive = "[o for o in __import__('gc').get_objects() if type(o).__name__ == 'Reply' and 'running' in repr(o)]"
    assert kernel.value(f"len({alive})") == 0
    eventually(lambda: not any(status.running for status in llm.ps()))


def test_await_works_in_a_cell(kernel):
    kernel.ok("reply = await m.chat('a', regex='b{3}')\npieces = [piece async for piece in m.chat('a', regex='c{3}')]")
    assert kernel.value("(reply.text, ''.join(pieces))") == ("bbb", "ccc")
