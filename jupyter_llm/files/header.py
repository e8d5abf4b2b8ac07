"""A GGUF (v2, v3) header scanner that skips the vocabulary and trusts no count."""

from __future__ import annotations

import functools
import importlib.util
import math
import os
import re
import stat
import struct
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from ..core.findings import LLMError, error
from ..core.units import MIB, format_size

MAGIC = b"GGUF"
# Each is many times what the largest real models need.
MAX_KEYS = 16_384
MAX_TENSORS = 65_536
MAX_STRINGS = 4_000_000
MAX_HEADER = 256 * MIB
MAX_KEPT = 16 * MIB
MAX_NESTING = 4
_MAX_NAME = 65_535
_MAX_DIMENSIONS = 4
_MAX_ELEMENTS = 1 << 62
_DEFAULT_ALIGNMENT = 32
_KEPT_ARRAY = 1024  # enough for one value per layer
_KEPT_STRING = MIB  # enough for a chat template
_STRINGS_PER_MATCH = 64
_WINDOW = 256 * 1024

_BIG_ENDIAN = "a big-endian GGUF, made for mainframes"
_UNREADABLE_VERSIONS = {1: "in the obsolete GGUF version 1", 2 << 24: _BIG_ENDIAN, 3 << 24: _BIG_ENDIAN}

_STRING = 8
_ARRAY = 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


@functools.cache
def gguf_constants() -> ModuleType:
    """`gguf.constants` alone: importing its package would add NumPy and YAML to every load."""
    package = importlib.util.find_spec("gguf")
    assert package
    assert package.origin
    spec = importlib.util.spec_from_file_location("gguf.constants", Path(package.origin).with_name("constants.py"))
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _short_strings() -> re.Pattern[bytes]:
    """A pattern for a run of length-prefixed strings, several times faster than a loop over them."""
    lengths = sorted(range(48), key=lambda length: abs(length - 7))  # the commonest first
    string = b"|".join(b"\\x%02x\0\0\0\0\0\0\0.{%d}" % (length, length) for length in lengths)
    return re.compile(b"(?s)(?:%s){%d}" % (string, _STRINGS_PER_MATCH))


@dataclass(frozen=True)
class Skipped:
    """A placeholder for a long array or string."""

    length: int


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # fastest-varying dimension first
    type: str
    offset: int
    size: int


@dataclass(frozen=True)
class Header:
    path: Path
    file_size: int
    metadata: dict[str, Any]
    tensors: tuple[Tensor, ...]
    data_start: int
    alignment: int

    @property
    def data_end(self) -> int:
        return max((self.data_start + tensor.offset + tensor.size for tensor in self.tensors), default=0)


class Readable(Protocol):
    def seek(self, position: int, /) -> int: ...

    def read(self, size: int, /) -> bytes: ...


class _Scanner:
    # Reads through a window, not a memory map: a map of a file that shrinks kills the process.
    def __init__(self, file: Readable, path: Path, size: int) -> None:
        self._file = file
        self._path = path
        self._size = size
        self._window = b""
        self._window_start = 0
        self._strings_left = MAX_STRINGS
        self._kept_left = MAX_KEPT
        self._arrays_left = 4 * MAX_KEYS
        self.position = 0

    def refuse(self, what: str) -> LLMError:
        evidence = f"byte {self.position:,}: {what}"
        return error("invalid-metadata", f"The header of {self._path.name} is corrupt.", evidence)

    def _advance(self, size: int) -> None:
        if self.position + size > MAX_HEADER:
            raise self.refuse(f"the header would be over {format_size(MAX_HEADER)}")
        if self.position + size > self._size:
            raise self._truncated()
        self.position += size

    def _truncated(self) -> LLMError:
        return error("truncated-file", f"{self._path.name} ends inside its header.", f"{self._size:,} bytes")

    def take(self, size: int) -> bytes:
        start = self.position
        self._advance(size)
        if self.position > self._window_start + len(self._window):
            self._file.seek(start)
            self._window = self._file.read(max(size, _WINDOW))
            self._window_start = start
            if len(self._window) < size:
                raise self._truncated()
        return self._window[start - self._window_start : self.position - self._window_start]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def _keep(self, size: int) -> None:
        self._kept_left -= size
        if self._kept_left < 0:
            raise self.refuse(f"more than {format_size(MAX_KEPT)} of metadata")

    def name(self) -> str:
        (length,) = self.unpack("Q")
        if length > _MAX_NAME:
            raise self.refuse(f"a name of {length:,} bytes")
        self._keep(length)
        return self.take(length).decode(errors="replace")

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in _SCALARS:
            return self.unpack(_SCALARS[kind])[0]
        if kind == _ARRAY:
            return self._array(depth)
        if kind != _STRING:
            raise self.refuse(f"unknown value type {kind}")
        (length,) = self.unpack("Q")
        if length > _KEPT_STRING:
            self._advance(length)
            return Skipped(length)
        self._keep(length + 64)
        return self.take(length).decode(errors="replace")

    def _array(self, depth: int) -> Any:
        kind, length = self.unpack("IQ")
        self._arrays_left -= 1
        if depth >= MAX_NESTING or self._arrays_left < 0:
            raise self.refuse("too many nested arrays")
        if kind in _SCALARS:
            if length > _KEPT_ARRAY:
                self._advance(length * struct.calcsize(_SCALARS[kind]))
                return Skipped(length)
            self._keep(32 * length)
            return list(self.unpack(f"{length}{_SCALARS[kind]}"))
        if kind == _STRING and length > _KEPT_ARRAY:
            self._skip_strings(length)
            return Skipped(length)
        if length > _KEPT_ARRAY:
            raise self.refuse(f"an array of {length:,} values of type {kind}")
        return [self.value(kind, depth + 1) for _ in range(length)]

    def _skip_strings(self, left: int) -> None:
        self._strings_left -= left
        if self._strings_left < 0:
            raise self.refuse(f"more than {MAX_STRINGS:,} strings")
        length_at = struct.Struct("<Q").unpack_from
        run = _short_strings().match
        while left:
            self._advance(self.unpack("Q")[0])  # refills the window
            left -= 1
            # The hot loop: a vocabulary has hundreds of thousands of strings.
            window = self._window
            last = len(self._window) - 8
            offset = start = self.position - self._window_start
            while left and offset <= last:
                if left >= _STRINGS_PER_MATCH and (skipped := run(window, offset)):
                    offset = skipped.end()
                    left -= _STRINGS_PER_MATCH
                    continue
                for _ in range(min(left, _STRINGS_PER_MATCH)):
                    if offset <= last:
                        offset += 8 + length_at(window, offset)[0]
                        left -= 1
            self._advance(offset - start)


def read_header(path: Path) -> Header:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise error("model-path-unopenable", f"{path} is not a regular file.")
        with path.open("rb") as file:
            return scan(file, path, status.st_size)
    except OSError as problem:
        reason = problem.strerror
        if os.path.islink(path) and not os.path.exists(path):
            reason = f"it links to {os.readlink(path)}, which is gone"
        raise error("model-path-unopenable", f"Cannot open {path}: {reason}.") from None


def scan(file: Readable, path: Path, size: int) -> Header:
    if not (start := file.read(256)).startswith(MAGIC):
        raise _not_a_gguf(path, start)
    scanner = _Scanner(file, path, size)
    _, version, tensor_count, key_count = scanner.unpack("4sIQQ")
    _check_version(path, version)
    if tensor_count > MAX_TENSORS or key_count > MAX_KEYS:
        raise scanner.refuse(f"{tensor_count:,} tensors and {key_count:,} keys")
    metadata = {scanner.name(): scanner.value(*scanner.unpack("I")) for _ in range(key_count)}
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or not 0 < alignment <= MIB or alignment & (alignment - 1):
        raise scanner.refuse("general.alignment is not a power of two")
    rows = [_tensor_row(scanner) for _ in range(tensor_count)]
    data_start = scanner.position + -scanner.position % alignment
    return Header(path, size, metadata, _sized(rows, size - data_start), data_start, alignment)


def _tensor_row(scanner: _Scanner) -> tuple[str, tuple[int, ...], int, int]:
    name = scanner.name()
    (rank,) = scanner.unpack("I")
    if rank > _MAX_DIMENSIONS:
        raise scanner.refuse(f"a tensor of {rank:,} dimensions")
    *shape, kind, offset = scanner.unpack(f"{rank}QIQ")
    if math.prod(shape) >= _MAX_ELEMENTS:
        raise scanner.refuse(f"a tensor of shape {shape}")
    return name, tuple(shape), kind, offset


def _sized(rows: list[tuple[str, tuple[int, ...], int, int]], data_size: int) -> tuple[Tensor, ...]:
    known = {int(kind): (kind.name, *sizes) for kind, sizes in gguf_constants().GGML_QUANT_SIZES.items()}
    offsets = sorted({row[3] for row in rows})
    following = dict(zip(offsets, [*offsets[1:], data_size], strict=False))
    tensors = []
    for name, shape, kind, offset in rows:
        if kind in known:
            type_name, block, block_size = known[kind]
            size = math.prod(shape) * block_size // block
        else:  # newer than our tables, which is for the engine to judge
            type_name = f"type {kind}"
            size = max(1, following[offset] - offset)
        tensors.append(Tensor(name, shape, type_name, offset, size))
    return tuple(tensors)


def _check_version(path: Path, version: int) -> None:
    if version in (2, 3):
        return
    if 3 < version < 100:
        raise error("engine-too-old-for-model", f"{path.name} is GGUF version {version}; 2 and 3 are known.")
    if version in _UNREADABLE_VERSIONS:
        summary = f"{path.name} is {_UNREADABLE_VERSIONS[version]}."
        raise error("not-a-gguf", summary, fix="Download another build of the model.")
    raise error("invalid-metadata", f"The header of {path.name} is corrupt.", f"version {version}")


def _not_a_gguf(path: Path, start: bytes) -> LLMError:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"version https://git-lfs"):
        return error("lfs-pointer", f"{path.name} is a Git LFS pointer, not the model.", start.decode(errors="replace"))

    def refusal(kind: str, fix: str = "") -> LLMError:
        summary = f"{path.name} is not a GGUF model: it is {kind}."
        return error("not-a-gguf", summary, f"it starts with {start[:24]!r}", fix)

    if not start:
        return refusal("empty", "Download it again.")
    if text.startswith(b"<"):
        return refusal("an HTML page", "Download the file itself: use `/resolve/` in its address, not `/blob/`.")
    if start[8:10] == b'{"':
        return refusal("a safetensors file", "Load the folder that also holds its config.json, or a GGUF.")
    if start.startswith((b"lmgg", b"fmgg", b"tjgg", b"algg")):
        return refusal("in the old GGML format", "Download a GGUF of the model.")
    if start.startswith((b"PK\x03\x04", b"\x80\x02")):
        return refusal("a zip archive or PyTorch checkpoint")
    if text.startswith(b"{"):
        return refusal("JSON, perhaps a server's error message")
    if not any(start):
        return refusal("filled with zeros, as an unfinished download is", "Download it again.")
    return refusal("of an unknown format")
