import os
import shutil

import pytest

from jupyter_llm.files import fingerprint as module
from jupyter_llm.files.fingerprint import fingerprint
from jupyter_llm.files.header import read_header
from tests.support.tiny import write_model


@pytest.mark.parametrize("sampled", [False, True])
def test_a_copy_is_the_same_model_and_a_fine_tune_of_any_one_tensor_is_not(tmp_path, monkeypatch, sampled):
    if sampled:
        monkeypatch.setattr(module, "_WHOLE", 0)
        monkeypatch.setattr(module, "_SAMPLED", 1)
    base = write_model(tmp_path / "base.gguf", layers=1)
    header, seen = read_header(base), {fingerprint(base)}
    assert fingerprint(shutil.copy(base, tmp_path / "copy.gguf")) in seen
    for number, tensor in enumerate(header.tensors):
        tuned = shutil.copy(base, tmp_path / f"tuned{number}.gguf")
        with tuned.open("r+b") as file:
            file.seek(header.data_start + tensor.offset + tensor.size // 2)
            file.write(b"\1\2\3")
        seen.add(fingerprint(tuned))
    assert len(seen) == 1 + len(header.tensors)


def test_a_replacement_of_the_same_size_and_time_is_noticed(tmp_path):
    path, other = write_model(tmp_path / "a.gguf"), write_model(tmp_path / "b.gguf", seed=1)
    before, status = fingerprint(path), path.stat()
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    other.replace(path)
    assert fingerprint(path) != before


def test_the_sampling_is_part_of_the_stored_format(tmp_path):
    assert (module._WHOLE, module._SAMPLED, module._PIECE, module._LEAST_PIECES) == (1 << 28, 1 << 25, 1 << 14, 3)
