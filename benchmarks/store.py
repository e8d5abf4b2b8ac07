"""What a large checkpoint costs: one row beside many, and replaying all of them without the model."""

import logging
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import jupyter_llm as llm
from benchmarks.contenders import timed
from jupyter_llm.backends.base import backend_of
from jupyter_llm.protocol.events import Answer

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"


def fill(model, prompts, path):
    """Only the store is measured, so the rows are answered without the engine."""

    def answer(request, handler, cancellation):
        handler(Answer("stop", "The capital of France is Paris."))

    with mock.patch.object(backend_of(model), "open_batch", lambda: answer):
        model.map(prompts, checkpoint=path)


def main():
    logging.getLogger("jupyter_llm").setLevel(logging.ERROR)
    model = llm.load(CHAT, gpu="cpu")
    print(
        "| Rows stored | One row, first call | One row, second call | All rows, without the model |\n|---|---|---|---|"
    )
    for rows in (50_000, 100_000, 200_000):
        prompts = [f"What is the capital of country {number}?" for number in range(rows)]
        with tempfile.TemporaryDirectory() as folder:
            fill(model, prompts, Path(folder, "written"))
            # A copy is new to this process, as any file is to a new kernel.
            one, every = (shutil.copy(Path(folder, "written"), Path(folder, name)) for name in ("one", "every"))
            seconds = [timed(lambda: model.map(prompts[:1], checkpoint=one))[0] for _ in range(2)]  # noqa: B023
            with mock.patch.dict(os.environ, {"JUPYTER_LLM_REPLAY_ONLY": "1"}):
                seconds.append(timed(lambda: llm.load(CHAT).map(prompts, checkpoint=every))[0])  # noqa: B023
        print(f"| {rows:,} | {' | '.join(f'{each:.2g} s' for each in seconds)} |", flush=True)
    model.unload()


if __name__ == "__main__":
    main()
