import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
LESSONS = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))[1:]


@pytest.mark.parametrize("name", LESSONS)
def test_a_notebook_passes_nbval_with_its_exercises_solved(name, smol_path, alone, tmp_path):
    notebook = nbformat.read(NOTEBOOKS / name, 4)
    for exercise, solution in itertools.pairwise(notebook.cells):
        if "# your answer" in exercise.source:
            exercise.source = re.search("`(.+)`", solution.source)[1] + "\n" + exercise.source.partition("\n")[2]
    nbformat.write(notebook, tmp_path / name)
    for helper in NOTEBOOKS.glob("*.py"):
        shutil.copy(helper, tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "-q", "-x", name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def test_choosing_gpus_uses_the_cards_when_there_are_some(smol_path, cards):
    notebook = nbformat.read(NOTEBOOKS / "02-choosing-gpus.ipynb", 4)
    nbclient.execute(notebook, cwd=NOTEBOOKS)
    chat = next(cell for cell in notebook.cells if cell.source.startswith("%%chat"))
    assert " + ".join(card.name for card in cards[:2]) in chat.outputs[0].data["text/plain"]


def test_the_answer_is_saved_in_the_notebook(smol_path, alone):
    notebook = nbformat.read(NOTEBOOKS / "01-quick-start.ipynb", 4)
    chat = next(cell for cell in notebook.cells if cell.source.startswith("%%chat"))
    notebook.cells = notebook.cells[: notebook.cells.index(chat) + 1]
    nbclient.execute(notebook)
    (output,) = chat.outputs
    assert "Paris" in output.data["text/markdown"] and "Paris" in output.data["text/plain"]


def test_warnings_from_dask_workers_show_in_the_cell_that_computes(smol_path, alone):
    notebook = nbformat.read(NOTEBOOKS / "08-dask.ipynb", 4)
    mapped = next(number for number, cell in enumerate(notebook.cells) if cell.source.startswith("%%llm_map"))
    counting = nbformat.v4.new_code_cell("mood.count().compute()")
    notebook.cells[mapped + 1 : -1] = [counting]
    nbclient.execute(notebook)
    assert "rows: 107" in "".join(output.get("text", "") for output in counting.outputs)


def test_the_index_lists_every_notebook():
    assert re.findall(r"\]\((.+?)\)", (NOTEBOOKS / "00-index.ipynb").read_text()) == LESSONS
