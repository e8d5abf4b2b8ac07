import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.mark.parametrize("name", sorted(path.name for path in NOTEBOOKS.glob("*.ipynb")))
def test_a_notebook_passes_nbval(name, smol_path, alone):
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "-q", "-x", name]
    result = subprocess.run(command, cwd=NOTEBOOKS, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def test_the_answer_is_saved_in_the_notebook(smol_path, alone):
    notebook = nbformat.read(NOTEBOOKS / "01-quick-start.ipynb", 4)
    chat = next(cell for cell in notebook.cells if cell.source.startswith("%%chat"))
    notebook.cells = notebook.cells[: notebook.cells.index(chat) + 1]
    nbclient.execute(notebook)
    (output,) = chat.outputs
    assert "Paris" in output.data["text/markdown"] and "Paris" in output.data["text/plain"]
