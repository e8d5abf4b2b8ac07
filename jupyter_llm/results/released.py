"""The one importer. It alone knows the keys and formats of 65eb06b and bc5de8e, and `tests/released` pins them.

Their lines have keys without a group. Each that is asked for is copied under today's key, and the original stays.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.abc
import importlib.machinery
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from ..backends.base import Backend, ModelId
from ..backends.origin import Origin
from ..core.findings import LLMError, invalid
from ..core.json_values import JsonObject
from ..core.storage import digest
from ..core.units import MIB
from ..files.fingerprint import files_of, fingerprint, local_fingerprint
from ..files.header import read_header
from ..protocol.messages import text_of
from ..protocol.requests import Chat, Generate
from .keys import AnswerKey, Key, RowForm, RowKey
from .lines import Line, Lines
from .records import Record, StoredAnswer, StoredVector

_WHOLE = 256 * MIB  # a file up to this size was hashed whole
_SAMPLED = 32 * MIB  # and of a larger one, about this much
_PIECE = 16 * 1024
_LEAST_PIECES = 3
_MOVED = {
    "evaluation": "tables.evaluation",
    "microscope": "microscope",
    "retrieval": "retrieval",
    "tables": "tables",
    "tools": "prompts.tools",
}
_INDEX_START = b'{"format": "jupyter-llm-index", "version": 1,'


class _Identity(NamedTuple):
    content: list[Any]
    files: list[Any]  # by which 65eb06b knew a model
    projector: str | None = None


def _identity(backend: Backend, model: ModelId) -> _Identity | None:
    """None if the files on disk are no longer that model's."""
    source = backend.info.source
    if backend.info.is_remote:
        address = [backend.recipe()["urls"][0], backend.info.name]
        return _Identity(address, address)
    with contextlib.suppress(OSError, LLMError):
        if source and fingerprint(source.path, source.adapter) == model.weights:
            projector = source.describe().projector if model.projector else None
            sight = digest([sampled_fingerprint(projector), model.image_tokens], 32) if projector else ""
            content = sampled_fingerprint(source.path, source.adapter)
            return _Identity([content, model.kv_type], [source.stamps(), model.kv_type], sight)
    return None


class Importer:
    """Those releases could take two models for one, so the first to import their lines claims them."""

    def __init__(self, lines: Lines, identity: _Identity, claim: Line, *, is_claimed: bool) -> None:
        self._lines = lines
        self._identity = identity
        self._claim = [] if is_claimed else [claim]
        self._signatures: dict[RowForm, list[str]] = {}

    @classmethod
    def of(cls, lines: Lines, backend: Backend, model: ModelId) -> Importer | None:
        identity = _identity(backend, model) if lines.has_group("") else None
        if not identity:
            return None
        claim = {"key": f"imported/{digest(identity.content)}", "by": model.weights}
        earlier = lines.get(claim["key"])
        return cls(lines, identity, claim, is_claimed=bool(earlier)) if earlier in (None, claim) else None

    def claim(self) -> list[Line]:
        """What to write with the first record that is imported."""
        claim = self._claim
        self._claim = []
        return claim

    def find(self, key: Key) -> Record | None:
        for released in filter(self._lines.knows, self._keys(key)):
            with contextlib.suppress(msgspec.ValidationError):
                return _record(key, self._lines.get(released) or {})
        return None

    def _keys(self, key: Key) -> Iterator[str]:
        content, _, projector = self._identity
        if isinstance(key, AnswerKey):
            prompt = key.request.prompt
            model = [content, projector] if isinstance(prompt, Chat) and prompt.has_images else content
            yield "chat-" + digest([model, json.dumps(msgspec.to_builtins([prompt, key.request.options]))], 32)
        elif isinstance(key, RowKey):
            if key.form.empty_row.label_opening:  # which no release had
                return
            if key.form not in self._signatures:
                asked = _as_first_sent(key.form.empty_row, key.form.constraint)
                models = content, self._identity.files
                self._signatures[key.form] = [digest([model, asked, str(key.form.constraint)]) for model in models]
            signatures = self._signatures[key.form]
            for signature in [digest([signatures[0], projector], 32)] if key.has_images else signatures:
                yield digest([signature, key.prompt], 32) + ("" if key.repeat is None else f"-{key.repeat}")
        elif key.query is None:
            yield "vector-" + digest([content, key.text], 32)


def _as_first_sent(empty_row: Generate, constraint: Any) -> Line:
    assert isinstance(empty_row.prompt, Chat)
    options = msgspec.to_builtins(empty_row.options)
    if "schema" in options:
        options["schema"] = constraint
    messages = [
        {"role": message.role, "content": text_of(message.content, lambda image: f"<image {image.digest}>")}
        for message in empty_row.prompt.messages
    ]
    asked = {"op": "generate", "bulk": True, "messages": messages, "options": options}
    if empty_row.prompt.template:  # which no release had, so nothing is found
        asked["template"] = empty_row.prompt.template
    return asked


def _record(key: Key, line: Line) -> Record:
    if isinstance(key, AnswerKey):  # only whole answers were stored
        return msgspec.convert(line | {"finish_reason": "stop"}, StoredAnswer)
    if not isinstance(key, RowKey):
        return msgspec.convert(line, StoredVector)
    row = msgspec.convert(line, StoredAnswer)
    findings = [replace(each, severity="warning") if each.id == "max-tokens-reached" else each for each in row.findings]
    return msgspec.structs.replace(row, findings=tuple(findings))


def recipe(data: JsonObject) -> JsonObject:
    """A pickled model's, in today's form."""
    if "origin" in data:
        return data
    if data["kind"] == "local":
        origin = Origin.of(data["reference"] or data["path"], data["options"] | {"quant": data["quant"]})
        return data | {"origin": origin, "chat_template": None}
    urls = data["urls"] if data["kind"] == "servers" else [data["url"]]
    shared = {name: data[name] for name in ("model", "parallel", "doubted") if name in data}
    return shared | {"kind": "servers", "urls": urls, "origin": Origin.of(urls[0], data)}


class MovedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A pickled result, such as a map's list or a search's hits, names the module that its class was in."""

    def find_spec(self, name: str, *_: object, **__: object) -> importlib.machinery.ModuleSpec | None:
        for old, new in _MOVED.items():
            if f"{name}.".startswith(f"jupyter_llm.client.{old}."):
                home = name.replace(f"client.{old}", new, 1)
                return importlib.machinery.ModuleSpec(name, self, loader_state=home, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        contents = vars(importlib.import_module(module.__spec__.loader_state))
        vars(module).update({name: value for name, value in contents.items() if isinstance(value, type)})


class FirstIndex(NamedTuple):
    passages: list[Any]  # each a text, its source and its place
    vectors: list[StoredVector]
    model_name: str
    is_this_model_s: bool


def read_first_index(path: Path, backend: Backend) -> FirstIndex | None:
    """None for any other file. This one is a line of JSON, and then the vectors as little-endian float32."""
    try:
        with path.open("rb") as file:
            if file.read(len(_INDEX_START)) != _INDEX_START:
                return None
            header = json.loads(_INDEX_START + file.readline())
            data = file.read()
        size = 4 * header["width"]
        if len(data) != size * len(header["passages"]):
            raise ValueError("the vectors are not whole")
        vectors = [StoredVector(data[start : start + size]) for start in range(0, len(data), size)]
        identity = _identity(backend, backend.model_id(portable=True))
        is_same = bool(identity and identity.content == header["model"])
        return FirstIndex(header["passages"], vectors, header["model_name"], is_same)
    except OSError:
        return None
    except (ValueError, KeyError, TypeError):
        raise invalid(f"The index {path} is damaged.", "Delete it, and it will be made again.") from None


def sampled_fingerprint(path: Path, adapter: Path | None = None) -> str:
    return digest([_sampled_hash(file, local_fingerprint(file)) for file in files_of(path, adapter)], 32)


@functools.lru_cache(64)
def _sampled_hash(path: Path, version: str) -> str:
    size = path.stat().st_size
    content = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start, length in _ranges(path, size):
            file.seek(start)
            content.update(file.read(length))
    return content.hexdigest()


def _ranges(path: Path, size: int) -> Iterator[tuple[int, int]]:
    if size <= _WHOLE:
        yield from ((start, MIB) for start in range(0, size, MIB))
        return
    header = read_header(path)
    yield 0, header.data_start
    for tensor in header.tensors:
        start = header.data_start + tensor.offset
        pieces = max(_LEAST_PIECES, tensor.size * _SAMPLED // size // _PIECE)
        if tensor.size <= pieces * _PIECE:
            yield start, tensor.size
        else:
            yield from ((start + (tensor.size - _PIECE) * n // (pieces - 1), _PIECE) for n in range(pieces))
