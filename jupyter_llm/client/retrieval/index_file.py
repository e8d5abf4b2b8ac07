"""A saved index: one line of JSON, and then the vectors as little-endian float32."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import numpy.typing as npt

from ...core.findings import invalid, writing
from ...core.storage import replacing

FORMAT, VERSION = "jupyter-llm-index", 1
_START = json.dumps({"format": FORMAT}).encode()[:-1]
Vectors = npt.NDArray[np.float32]


class Passage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    text: str
    source: str | int
    place: str


@dataclass(frozen=True)
class Saved:
    model: object  # its identity
    model_name: str
    passages: list[Passage]
    vectors: Vectors


def save(path: Path, saved: Saved) -> None:
    header = {"format": FORMAT, "version": VERSION, "model": saved.model, "model_name": saved.model_name}
    header |= {"width": saved.vectors.shape[1], "passages": msgspec.to_builtins(saved.passages)}
    with writing(path), replacing(path.resolve()) as file:  # through a link, not over it
        file.write(json.dumps(header).encode() + b"\n")
        file.write(saved.vectors.astype("<f4", copy=False).tobytes())


def load(path: Path) -> Saved | None:
    """None if there is no such file yet."""
    with writing(path):
        if not path.parent.is_dir():
            raise invalid(f"There is no folder {path.parent}.", "Create it, or choose another `path`.")
        if not path.exists() or not path.stat().st_size:
            return None
        with path.open("rb") as file:
            if file.read(len(_START)) != _START:
                raise invalid(f"{path} is not an index, so it was left alone.", "Choose another `path`.")
            line, data = _START + file.readline(), file.read()
    try:
        header = json.loads(line)
        if header["version"] != VERSION:
            summary = f"{path} is a version {header['version']} index; this release reads {VERSION}."
            raise invalid(summary, "Upgrade jupyter-llm.")
        passages = msgspec.convert(header["passages"], list[Passage])
        vectors = np.frombuffer(data, "<f4").reshape(len(passages), header["width"])
        return Saved(header["model"], header["model_name"], passages, vectors)
    except (ValueError, KeyError, TypeError):
        raise invalid(f"The index {path} is damaged.", "Delete it, and it will be made again.") from None
