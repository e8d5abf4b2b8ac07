"""The notebooks, in real kernels. What each claims of its outputs is asserted in its own last cell."""

import contextlib
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import jupyter_llm as llm
from tests.conftest import stop_workers

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
INDEX, *NAMES = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))
LESSONS = [name for name in NAMES if name > "11"]
STAGED = ["03-why-is-it-on-the-cpu.ipynb", "05-why-do-requests-queue.ipynb"]
CLAIMS_ARE_CHECKED = 'assert "PYTEST_CURRENT_TEST" in os.environ'


def read(name):
    return nbformat.read(NOTEBOOKS / name, 4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def links(notebook):
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return re.findall(r"\]\((.+?)\)", prose)


def exercises(notebook):
    """Each exercise's cell, and its source with the solution below it in place of the student's part."""
    for cell, following in itertools.pairwise(notebook.cells):
        if "exercise" in cell.metadata.get("tags", []):
            solution = re.search(r"```python\n(.+?)```", following.source, re.DOTALL)[1]
            yield cell, solution + cell.source.splitlines()[-1]


@contextlib.contextmanager
def open_kernel():
    """Gives a function that runs one cell, raises if it fails, and returns the text that it shows."""
    notebook = nbformat.v4.new_notebook()
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(NOTEBOOKS)}})

    def run(source):
        notebook.cells.append(nbformat.v4.new_code_cell(source))
        outputs = client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1).outputs
        return "".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)

    with client.setup_kernel():
        yield run


def run_all(run, notebook):
    shown = {cell.id: run(cell.source) for cell in code_cells(notebook)}
    run(CLAIMS_ARE_CHECKED)
    return shown


@pytest.fixture(scope="class")
def one_readers_workers():
    stop_workers()
    yield
    stop_workers()


class TestInOrder:
    """Each meets the workers that those before it left, as a reader's would."""

    @pytest.mark.parametrize("name", NAMES)
    def test_a_notebook_runs(self, name, smol_path, one_readers_workers, tmp_path):
        if name in LESSONS:
            check_lesson(name)
        else:
            check_worked_example(name, tmp_path)


def check_worked_example(name, tmp_path):
    notebook = read(name)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS_ARE_CHECKED))
    nbformat.write(notebook, tmp_path / name)
    shutil.copy(NOTEBOOKS / "staging.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "-q", "-x", name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def check_lesson(name):
    """It runs unsolved, and then takes its solutions and any cell again."""
    notebook = read(name)
    with open_kernel() as run:
        shown = run_all(run, notebook)
        workers = {worker.pid for worker in llm.ps()}
        assert any("<Figure" in text for text in shown.values())
        for cell, solved in exercises(notebook):
            assert shown[cell.id].startswith("✏️ Not answered yet.")
            assert run(solved).startswith("✅ Right.")
        for cell in reversed(code_cells(notebook)[1:-1]):
            run(cell.source)
        assert workers
        assert {worker.pid for worker in llm.ps()} <= workers  # an earlier notebook's may have expired


def test_a_lesson_that_is_handed_out_with_its_results_needs_no_model(smol_path, alone, tmp_path, monkeypatch):
    lesson = read("17-judging-labels.ipynb")
    storing = f"%load_ext jupyter_llm\n%config LLMMagics.checkpoint = {str(tmp_path / 'results.jsonl')!r}"
    with open_kernel() as run:
        run(storing)
        teachers = run_all(run, lesson)
    stop_workers()
    for variable in ("JUPYTER_LLM_CACHE_DIR", "HF_HOME", "HF_HUB_CACHE"):
        monkeypatch.setenv(variable, str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with open_kernel() as run:
        run(f"{storing}\n%config LLMMagics.replay_only = True")
        students = run_all(run, lesson)
    assert not llm.ps()
    scores = [re.findall(r"\d+% right.*|Accuracy: .*", "".join(shown.values())) for shown in (teachers, students)]
    assert scores[0] == scores[1] != []


@pytest.mark.parametrize("name", STAGED)
def test_a_staged_notebook_leaves_the_model_of_a_running_lesson_alone(name, smol_path, alone):
    with open_kernel() as in_lesson:
        in_lesson(code_cells(read(LESSONS[0]))[0].source)
        (before,) = llm.ps()
        with open_kernel() as run:
            shown = "".join(run_all(run, read(name)).values())
            stage = Path(run("print(os.environ['JUPYTER_LLM_RUNTIME_DIR'], end='')"))
        assert [worker.pid for worker in llm.ps()] == [before.pid]
        assert not stage.exists()
        assert in_lesson("model.chat('Hello', regex='a').text and model.pid") == str(before.pid)
    assert ("parallel=4 (it has 1)" if "queue" in name else "Stand-in RTX 4090") in shown


def test_choosing_gpus_uses_the_cards_when_there_are_some(smol_path, cards):
    notebook = read("02-choosing-gpus.ipynb")
    nbclient.execute(notebook, cwd=NOTEBOOKS)
    chat = next(cell for cell in notebook.cells if cell.source.startswith("%%chat"))
    assert " + ".join(card.name for card in cards[:2]) in chat.outputs[0].data["text/plain"]


def test_the_answer_is_saved_in_the_notebook(smol_path, alone):
    notebook = read("01-quick-start.ipynb")
    chat = next(cell for cell in notebook.cells if cell.source.startswith("%%chat"))
    notebook.cells = notebook.cells[: notebook.cells.index(chat) + 1]
    nbclient.execute(notebook)
    (output,) = chat.outputs
    assert "Paris" in output.data["text/markdown"]
    assert "Paris" in output.data["text/plain"]


def test_warnings_from_dask_workers_show_in_the_cell_that_computes(smol_path, alone):
    notebook = read("08-dask.ipynb")
    mapped = next(number for number, cell in enumerate(notebook.cells) if cell.source.startswith("%%llm_map"))
    counting = nbformat.v4.new_code_cell("mood.count().compute()")
    notebook.cells[mapped + 1 :] = [counting]
    nbclient.execute(notebook)
    assert "rows: 107" in "".join(output.get("text", "") for output in counting.outputs)


def test_the_index_lists_every_notebook_and_each_leads_back_to_it_and_on_to_the_next():
    assert links(read(INDEX)) == NAMES
    for name, following in itertools.zip_longest(NAMES, NAMES[1:], fillvalue=INDEX):
        assert {INDEX, following} <= set(links(read(name))) <= {INDEX, *NAMES}, name


@pytest.mark.parametrize("name", NAMES)
def test_assertions_are_folded_away_in_the_last_cell_and_run_only_in_tests(name):
    *cells, tests = code_cells(read(name))
    assert not [cell.source for cell in cells if re.search(r"^\s*(assert |%llm_unload)", cell.source, re.MULTILINE)]
    assert tests.metadata.jupyter.source_hidden
    _, guard, claims = tests.source.partition('if "PYTEST_CURRENT_TEST" in os.environ:\n')
    assert guard
    assert "assert " in claims
    assert all(line.startswith(" ") for line in claims.splitlines() if line)


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_has_three_exercises_whose_cells_give_nothing_away(name):
    cells = [cell for cell, _ in exercises(read(name))]
    assert len(cells) == 3
    for cell in cells:
        assert re.fullmatch(r"(\w+ = None|def \w+\(.*\):\n    return None)\n+check\.\w+\(.*\)", cell.source)
