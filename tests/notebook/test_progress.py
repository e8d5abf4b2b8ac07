"""Progress of Python calls, in a notebook that never loads the magics."""

import nbformat
from nbclient import NotebookClient

# The map lasts until its bar has been drawn, as each row's validator waits for that.
SLOW_MAP = """
import time, pydantic

bars, publisher = [], get_ipython().display_pub
publisher.register_hook(lambda message: bars.append(message["content"]["data"]) or message)

class Row(pydantic.BaseModel):
    on: bool

    @pydantic.model_validator(mode="after")
    def slowly(self):
        if not bars:
            time.sleep(0.2)
        return self

rows = model.map([f"row {n}" for n in range(60)], schema=Row)
assert len(rows) == 60 and "<progress" in bars[0]["text/html"]
"""


def test_a_load_and_a_map_leave_nothing_in_the_notebook(tiny_path):
    cells = [f"import jupyter_llm as llm\nmodel = llm.load({str(tiny_path)!r}, gpu='cpu', parallel=1)", SLOW_MAP]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    load, rows = NotebookClient(notebook).execute().cells
    assert len(load.outputs) <= 1
    assert len(rows.outputs) == 1
    for output in load.outputs + rows.outputs:
        assert output.output_type == "display_data"
        assert not any(output.data.values())
