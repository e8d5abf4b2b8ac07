"""A notebook with a checkpoint, in a real kernel and across a restart."""

import contextlib

from tests.support.kernel import Kernel

CELLS = [
    "%%chat --system Brief --regex [a-z]{12} --out first\nOne",
    "%%chat --regex [a-z]{12} --logprobs 1 --show-prompt --format code --out second\nAfter {{first}}",
    "%%chat --choices yes,no --out third\nThree",
    "import pandas; table = pandas.DataFrame({'word': ['a', 'b']})",
    "%%llm_map table --out rows --regex [a-z]{12} --temperature 1\n{{word}}",
    "%llm_history --out history",
]
RESULTS = "(first, second, third, list(rows), history)"


def test_run_all_is_replayed_after_a_restart(tiny_path, tmp_path):
    path, own = tmp_path / "notebook.jsonl", tmp_path / "own.jsonl"

    def run_all():
        kernel.ok(f"%config LLMMagics.checkpoint = {str(path)!r}\n%llm_load '{tiny_path}' --gpu cpu")
        return [kernel.ok(code, f"cell {number}") for number, code in enumerate(CELLS)]

    with contextlib.closing(Kernel()) as kernel:
        first, results, stored = run_all(), kernel.value(RESULTS), path.read_text()
        assert not any("replayed" in cell.shown() for cell in first)
        kernel.restart()
        for _ in range(2):
            again = run_all()
            assert kernel.value(RESULTS) == results
            assert path.read_text() == stored
            for cell in again[:3]:
                assert "tiny · replayed · " in cell.shown()
                assert "tokens/s" not in cell.shown()
                assert "replayed from notebook.jsonl" in cell.shown()
                assert not cell.streams
        assert again[1].payload == first[1].payload
        assert "Perplexity" in again[1].shown()
        assert "Prompt of" in again[1].shown()
        assert "computed now" not in again[1].shown()
        assert "of the model's probability" in again[2].shown()
        assert "2 kept from before" in again[4].shown()

        assert "replayed" not in kernel.ok(CELLS[0].replace("--out", "--refresh --out"), "cell 0").shown()
        refreshed = kernel.value("first")
        assert "replayed" in kernel.ok(CELLS[0], "cell 0").shown()
        assert kernel.value("first") == refreshed != results[0]

        stored = path.read_text()
        for code in (CELLS[0], CELLS[4]):
            kernel.ok(code.replace("--out", f"--checkpoint '{own}' --out"))
        assert path.read_text() == stored
        assert own.read_text().count('"text"') == 3

        kernel.ok("%config LLMMagics.checkpoint = True")
        assert "`checkpoint` cannot be True" in kernel.run(CELLS[0]).traceback
        kernel.ok("%config LLMMagics.checkpoint = None")
        assert "`refresh` needs a `checkpoint`" in kernel.run("%%chat --refresh\nOne").traceback


def test_a_loop_s_warning_is_shown_once_in_each_run_of_its_cell(tiny_path):
    with contextlib.closing(Kernel()) as kernel:
        kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu --out model")
        loop = "for _ in range(3): model.chat('a', regex='[a-z]{9}', max_tokens=1).text"
        assert [kernel.ok(loop).streams.count("max-tokens-reached") for _ in range(2)] == [1, 1]
