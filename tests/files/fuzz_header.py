"""Coverage-guided fuzzing of the header scanner and the checks behind it. See docs/contributing.md."""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["jupyter_llm"]):
    from jupyter_llm.core.findings import LLMError
    from jupyter_llm.files.check import check

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.support.tiny import write_model

with tempfile.TemporaryDirectory() as folder:
    corpus, target = Path(folder, "corpus"), Path(folder, "m.gguf")
    no_vocabulary = dict.fromkeys(f"tokenizer.ggml.{key}" for key in ("tokens", "scores", "token_type"))
    for number, extra in enumerate(
        [{"general.file_type": 1}, {"split.count": 2, "split.no": 0}, {"llama.feed_forward_length": [1]}]
    ):
        small = {
            "layers": 1,
            "width": 1,
            "heads": 1,
            "kv_heads": 1,
            "feed_forward": 1,
            "tied": True,
            "without": "token",
        }
        write_model(corpus / str(number), metadata=no_vocabulary | extra, template="x", **small)

    def one(data):
        target.write_bytes(data)
        with contextlib.suppress(LLMError):
            check(target)._repr_html_()

    atheris.Setup([*sys.argv, "-timeout=5", "-rss_limit_mb=512", str(corpus)], one)
    atheris.Fuzz()
