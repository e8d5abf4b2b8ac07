"""Writes a checkpoint as an F16 GGUF, one tensor in memory at a time."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import gguf
import numpy as np

from ...core.findings import writing
from ..prefixes import write_prefixes
from ..tokenizer import OWN_TOKENIZER
from . import bert, llama, lora, peft, smolvlm
from .checkpoint import PREPROCESSOR, PROMPTS, is_encoder, read_config, read_json, refuse, sees, weight_files
from .vocabulary import TokenizerConverter
from .weights import Pending, read_weights

_ALWAYS_F32 = ("position_embd.weight", "token_types.weight", "v.position_embd.weight", "v.patch_embd.weight")
# The engine's token ids for some texts, given a GGUF.
Tokenize = Callable[[Path, Iterable[str]], list[list[int]]]


def convert(folder: Path, name: str, target: Path, tokenize: Tokenize) -> None:
    with _converting(target):
        _convert(folder, name, target, tokenize)


def convert_projector(folder: Path, name: str, target: Path) -> None:
    with _converting(target):
        config = read_config(folder, name)
        weights = read_weights(weight_files(folder))
        writer = gguf.GGUFWriter(target, "clip")
        writer.add_name(name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        _write(writer, smolvlm.describe_projector(writer, config, read_json(folder / PREPROCESSOR), weights))


def convert_adapter(folder: Path, head_size: int, target: Path) -> None:
    with _converting(target):
        writer = gguf.GGUFWriter(target, "llama")
        weights = read_weights([folder / peft.WEIGHTS])
        _write(writer, lora.describe(writer, peft.read_config(folder), weights, head_size))


@contextlib.contextmanager
def _converting(target: Path) -> Iterator[None]:
    try:
        with writing(target):
            yield
    except (KeyError, TypeError, ValueError, IndexError, re.error) as problem:
        raise refuse("its settings are incomplete or unusual", f"{type(problem).__name__}: {problem}") from None


def _convert(folder: Path, name: str, target: Path, tokenize: Tokenize) -> None:
    config = read_config(folder, name)
    weights = read_weights(weight_files(folder))
    if sees(config):
        weights = smolvlm.text_weights(weights)
    tokenizer = TokenizerConverter(folder, config)

    def begin(pre_tokenizer: str) -> tuple[gguf.GGUFWriter, dict[str, Pending]]:
        writer = gguf.GGUFWriter(target, "bert" if is_encoder(config) else "llama")
        writer.add_name(name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        tokenizer.write(writer, pre_tokenizer)
        if is_encoder(config):
            write_prefixes(writer, name, read_json(folder / PROMPTS))
            return writer, bert.describe(writer, config, weights, folder)
        return writer, llama.describe(writer, config, weights)

    def write_with_own_tokenizer() -> None:
        writer, tensors = begin(tokenizer.pre_tokenizers()[0])
        writer.add_string(OWN_TOKENIZER, tokenizer.as_json())
        _write(writer, tensors)

    if tokenizer.is_unigram:
        return write_with_own_tokenizer()
    expected = tokenizer.expected()
    disagreement = ""
    for candidate in tokenizer.pre_tokenizers():
        _write(begin(candidate)[0], {})  # the vocabulary alone is enough to try it
        actual = dict(zip(expected, tokenize(target, expected), strict=True))
        wrong = next((text for text in expected if actual[text] != expected[text]), None)
        if wrong is None:
            return _write(*begin(candidate))
        disagreement = disagreement or f"{wrong!r}\noriginal: {expected[wrong]}\nengine: {actual[wrong]}"
    if is_encoder(config):
        return write_with_own_tokenizer()
    raise refuse("the engine would split text differently from its tokenizer", disagreement)


def _write(writer: gguf.GGUFWriter, tensors: dict[str, Pending]) -> None:
    dtypes = {}
    for name, (shape, _) in tensors.items():
        is_half = len(shape) > 1 and name not in _ALWAYS_F32
        dtypes[name] = np.dtype(np.float16 if is_half else np.float32)
        writer.add_tensor_info(name, shape, dtypes[name], math.prod(shape) * dtypes[name].itemsize)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, (_, read) in tensors.items():
        with np.errstate(over="ignore"):
            values = read().astype(dtypes[name])
        if not np.isfinite(values).all():
            raise refuse(f"its tensor {name} has values that F16 cannot hold")
        writer.write_tensor_data(values)
    writer.close()
