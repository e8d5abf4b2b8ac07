import contextlib
import io
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jupyter_llm as llm
from jupyter_llm.files import header
from tests.support.helpers import fails

TEXT = st.text(min_size=1, max_size=12)
SCALARS = [st.integers(-(2**31), 2**31 - 1), st.booleans(), st.floats(width=32, allow_nan=False), TEXT]
VALUES = st.one_of(*SCALARS, *(st.lists(kind, min_size=1, max_size=5) for kind in SCALARS))
TENSORS = st.lists(
    st.tuples(st.sampled_from(["F32", "F16", "Q8_0", "Q4_K"]), st.lists(st.integers(1, 3), max_size=3)), max_size=4
)


def scan(data):
    return header.scan(io.BytesIO(data), Path("x.gguf"), len(data))


def entry(kind, payload, keys=1, tensors=0):
    return struct.pack("<4sIQQQ1sI", b"GGUF", 3, tensors, keys, 1, b"k", kind) + payload


@settings(max_examples=60)
@given(
    st.dictionaries(TEXT.map("k.".__add__), VALUES, max_size=5),
    TENSORS,
    st.sampled_from([0, 1500]),
    st.sampled_from([2, 3]),
)
def test_agrees_with_the_reference_reader(tmp_path, metadata, tensors, words, version):
    writer = gguf.GGUFWriter(path := tmp_path / "x.gguf", "llama")
    writer.add_array("words", [str(n) * (n % 300) for n in range(words)])
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for number, (name, shape) in enumerate(tensors):
        kind = gguf.GGMLQuantizationType[name]
        writer.add_tensor(f"t{number}", np.zeros((*shape, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])

    ours, theirs = header.read_header(path), gguf.GGUFReader(path)
    assert {key: ours.metadata[key] for key in metadata} == {key: theirs.fields[key].contents() for key in metadata}
    assert ours.metadata.get("words") == (header.Skipped(words) if words else None)
    assert [(t.name, t.shape, t.type, t.size, ours.data_start + t.offset) for t in ours.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes, t.data_offset) for t in theirs.tensors
    ]


@pytest.mark.parametrize(
    "data",
    [
        entry(0, b"\0", keys=2**60),
        entry(0, b"\0", tensors=2**60),
        entry(8, struct.pack("<Q", 2**63)),
        entry(9, struct.pack("<IQ", 8, 2**40)),
        entry(9, struct.pack("<IQ", 12, 2**62)),
        entry(9, struct.pack("<IQ", 9, 1) * 10_000),
        entry(9, struct.pack("<IQ", 8, 2000) + struct.pack("<QQ", 0, 2**64 - 1)),
        entry(77, b""),
        entry(0, b"\0" + struct.pack("<Q1sI", 1, b"t", 2**31), tensors=1),
        entry(0, b"\0" + struct.pack("<Q1sI4QIQ", 1, b"t", 4, *[2**60] * 4, 0, 0), tensors=1),
    ],
)
def test_hostile_headers_are_refused(data):
    with fails("invalid-metadata"):
        scan(data + bytes(64))


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 11_000), st.integers(0, 255)), max_size=4), st.integers(0, 12_000))
def test_damage_only_ever_gives_a_finding(tiny_path, changes, length):
    with tiny_path.open("rb") as file:
        data = bytearray(file.read(12_000))
    for at, byte in changes:
        data[at] = byte
    with contextlib.suppress(llm.LLMError):
        assert scan(bytes(data[:length])).data_start <= length + 32


def test_a_tensor_type_newer_than_our_tables_is_sized_by_its_neighbours():
    rows = b"".join(struct.pack("<Q1sIQIQ", 1, name, 1, 64, 200, offset) for name, offset in ((b"a", 0), (b"b", 96)))
    data = entry(0, b"\0" + rows, tensors=2)
    assert [t.size for t in scan(data + bytes(-len(data) % 32 + 160)).tensors] == [96, 64]
