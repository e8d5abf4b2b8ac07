import hashlib
import os
import shutil

from jupyter_llm.files import fingerprint as module
from jupyter_llm.files.fingerprint import fingerprint
from jupyter_llm.files.header import read_header
from tests.released.content_cases import write_large_model
from tests.support.tiny import write_model


def test_a_copy_is_the_same_model_and_a_fine_tune_of_any_one_tensor_is_not(tmp_path):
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


def test_one_byte_of_a_large_file_counts_and_it_is_read_once(tmp_path, monkeypatch):
    path = write_large_model(tmp_path / "large.gguf")
    before = fingerprint(path)
    with path.open("r+b") as file:
        file.seek(200_000_001)
        file.write(b"\xff")
    after = fingerprint(path)
    monkeypatch.setattr(module, "_hash", None)
    assert before != after == fingerprint(path)
    path.unlink()


def test_a_digest_in_a_blob_s_name_spares_reading_it_until_it_is_edited(tmp_path, monkeypatch):
    (tmp_path / "blobs").mkdir()
    plain = write_model(tmp_path / "a.gguf")
    expected = fingerprint(plain)
    blob = plain.rename(tmp_path / "blobs" / f"sha256-{hashlib.sha256(plain.read_bytes()).hexdigest()}")
    with monkeypatch.context() as patch:
        patch.setattr(module, "_hash", None)
        assert fingerprint(blob) == expected
    blob.write_bytes(blob.read_bytes()[:-1] + b"x")
    assert fingerprint(blob) != expected
