import os

import pytest

from jupyter_llm.core import storage


@pytest.fixture
def polled_on_windows(monkeypatch):
    """There, replacing a file fails for as long as another process has it open."""
    refusals, replace = [], os.replace

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(storage, "_OPEN_FILES_ARE_LOCKED", True)
    monkeypatch.setattr(os, "replace", refusing)
    return refusals


def test_a_write_outlasts_a_reader(tmp_path, polled_on_windows):
    polled_on_windows += [PermissionError(13, "Access is denied")] * 3
    storage.write_atomically(tmp_path / "record.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]
    assert not polled_on_windows


def test_a_refusal_that_lasts_is_raised(tmp_path, polled_on_windows, monkeypatch):
    monkeypatch.setattr(storage, "_SHARING_SECONDS", 0)
    polled_on_windows += [PermissionError(13, "Access is denied")] * 1000
    with pytest.raises(PermissionError):
        storage.write_atomically(tmp_path / "record.json", "new")
    assert not list(tmp_path.iterdir())
