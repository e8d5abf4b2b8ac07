"""Checks a model's files before the engine sees them, and describes the model."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.findings import Finding, error, finding
from ..core.units import count, format_size, shorten
from ..views.blocks import Block, Callout, Code, Folded, Table, Title
from ..views.viewable import Viewable
from . import names
from .header import MAGIC, Header, Skipped, Tensor, gguf_constants, read_header

MAX_LAYERS = 1024
_BLOCK = re.compile(r"(?:^|\.)blk\.(\d{1,6})\.")
_ATTENTION = re.compile(r"\.attn_(q|k|qkv)\.weight$")
_COMPANIONS = {
    "adapter": "a LoRA adapter",
    "mmproj": "a vision or audio projector",
    "clip": "a vision or audio projector",
    "imatrix": "an importance matrix",
    "controlvector": "a control vector",
    "eagle3": "a draft head",
    "dflash": "a draft head",
    "gemma4-assistant": "a draft head",
}
_COMPANION_FIXES = {
    "adapter": "Load its base model, and name this file with `--adapter`.",
    "mmproj": "Load the model that it belongs to, and name this file with `--projector`.",
    "clip": "Load the model that it belongs to, and name this file with `--projector`.",
}
# Ollama's own names for architectures that the engine calls something else, or does not have.
_OLLAMA_ARCHITECTURES = ("gptoss", "qwen25vl", "deepseekocr", "glmocr", "glm4moelite", "mllama")
_PROJECTOR_TENSORS = ("v.", "a.", "mm.")  # Ollama keeps these in the model's file; the engine wants them apart
STAND_IN_PREFIX = ".stand-in-"  # of a folder whose files are headers over holes


def layer_of(tensor: Tensor) -> int | None:
    match = _BLOCK.search(tensor.name)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class ModelInfo(Viewable):
    """What a model's headers say."""

    parts: tuple[Path, ...]
    size: int
    metadata: dict[str, Any] = field(repr=False)
    tensors: tuple[Tensor, ...] = field(repr=False)
    _notes: tuple[Finding, ...] = field(default=(), repr=False, compare=False)  # on how its file was chosen
    projector: Path | None = field(default=None, kw_only=True)
    adapter: Header | None = field(default=None, kw_only=True, repr=False)

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def layers(self) -> int:
        return _largest(self, "block_count")

    @property
    def context(self) -> int:
        """The context it was trained for; 0 if the file does not say."""
        return _largest(self, "context_length")

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    @property
    def template(self) -> str | None:
        template = self.metadata.get("tokenizer.chat_template")
        return template if isinstance(template, str) and template.strip() else None

    @property
    def embeds(self) -> bool:
        """Whether it is an embedding model rather than one that writes."""
        return _setting(self, "attention.causal") is False or _largest(self, "pooling_type") > 0

    @property
    def quant(self) -> str:
        declared = self.metadata.get("general.file_type")
        for kind in gguf_constants().LlamaFileType:
            if kind == declared and kind.name != "GUESSED":
                return str(kind.name).removeprefix("MOSTLY_").removeprefix("ALL_")
        sizes = Counter[str]()
        for tensor in self.tensors:
            sizes[tensor.type] += tensor.size
        return sizes.most_common(1)[0][0] if sizes else ""

    @property
    def findings(self) -> list[Finding]:
        """Flaws that do not stop it from loading."""
        found = list(self._notes)
        if self.metadata.get("tokenizer.ggml.model") == "gpt2" and not self.metadata.get("tokenizer.ggml.pre"):
            found.append(finding("missing-pretokenizer", evidence="tokenizer.ggml.pre is absent"))
        if not self.template and not self.embeds:
            found.append(finding("chat-template-fallback", evidence="tokenizer.chat_template is absent"))
        return found

    def _blocks(self) -> Iterable[Block]:
        kind = "reranker" if is_reranker(self) else "embedding model"
        yield Title(names.stem(self.parts[0].name), kind if self.embeds else "")
        facts = {
            "Architecture": f"{self.architecture}, {count(self.layers, 'layer')}",
            "Size": f"{format_size(self.size)}, {self.parameters:,} parameters",
            "Quantisation": self.quant,
            "Context": f"{self.context:,} tokens" if self.context else "not stated",
            "Parts": "\n".join(map(str, self.parts)),
        }
        if self.projector:
            facts["Projector"] = str(self.projector)
        if self.adapter:
            facts["Adapter"] = str(self.adapter.path)
        yield Table([], list(facts.items()))
        if self.template:
            yield Folded("Chat template", Code(self.template))
        # Every layer repeats the same tensors, so each kind is listed once.
        kinds = Counter((_BLOCK.sub("blk.*.", t.name), t.shape, t.type, t.size) for t in self.tensors)
        rows = [
            (name, number, " × ".join(map(str, shape)), kind, format_size(size * number))
            for (name, shape, kind, size), number in kinds.items()
        ]
        yield Folded(count(len(self.tensors), "tensor"), Table(["Tensor", "Count", "Shape", "Type", "Size"], rows))
        shown = {k: f"({v.length:,} long)" if isinstance(v, Skipped) else str(v) for k, v in self.metadata.items()}
        yield Folded("Metadata", Table([], [(k, shorten(" ".join(v.split()), 80)) for k, v in shown.items()]))
        yield from map(Callout, self.findings)


def is_reranker(info: ModelInfo) -> bool:
    """Many a reranker's file states no pooling, but has the head that scores."""
    pooling = _setting(info, "pooling_type")
    if pooling:
        return bool(pooling == gguf_constants().PoolingType.RANK)
    return info.embeds and any(tensor.name in ("cls.weight", "cls.output.weight") for tensor in info.tensors)


def check(path: Path) -> ModelInfo:
    """The model that this file is, or is a part of. Raises the finding that would stop it from loading."""
    if Path(os.path.realpath(path)).parent.name.startswith(STAND_IN_PREFIX):
        summary = f"{path} is a stand-in that was made for planning, and holds no weights."
        raise error("not-a-model", summary, fix="Load the model by its repository's name.")
    return check_headers(_read_parts(path))


def check_headers(headers: Sequence[Header]) -> ModelInfo:
    """The model that has these parts, wherever they are."""
    _check_split(headers)
    for header in headers:
        check_length(header)
    tensors = tuple(tensor for header in headers for tensor in header.tensors)
    info = ModelInfo(tuple(h.path for h in headers), sum(h.file_size for h in headers), headers[0].metadata, tensors)
    _check_kind(info)
    _check_layout(info)
    _check_counts(info)
    _check_tensors(info)
    return info


def _read_parts(path: Path) -> list[Header]:
    parts = names.parts_of(path)
    first = _read_whole(next((part for part in parts if os.path.lexists(part)), path))
    declared = first.metadata.get("split.count")
    if type(declared) is not int or declared <= 1:  # perhaps merged, whatever its name says
        if first.path != path and path.exists():
            return [_read_whole(path)]
        return [first]
    if declared != len(parts):
        number = first.metadata.get("split.no")
        which = f"part {number + 1}" if type(number) is int else "one part"
        summary = f"{path.name} is {which} of {declared}, and its name does not lead to the others."
        rest = f"NAME-00001-of-{declared:05d}.gguf to NAME-{declared:05d}-of-{declared:05d}.gguf"
        raise error("split-part-missing", summary, f"missing: the rest of {rest}")
    if missing := [part.name for part in parts if not os.path.exists(part)]:
        summary = f"The model has {declared} parts; missing: {shorten(', '.join(missing), 600)}."
        raise error("split-part-missing", summary, f"looked in {path.parent}")
    return [first, *map(_read_whole, parts[1:])]


def _check_split(headers: Sequence[Header]) -> None:
    declared = headers[0].metadata.get("split.count")
    if type(declared) is not int or declared <= 1:
        return
    if declared != len(headers):
        summary = f"{headers[0].path.name} is one of {declared} parts, and its name does not lead to the others."
        raise error("split-part-missing", summary)
    for number, header in enumerate(headers):
        if (header.metadata.get("split.no"), header.metadata.get("split.count")) != (number, declared):
            summary = f"{header.path.name} is not part {number + 1} of {declared}, whatever its name says."
            raise error("split-part-missing", summary, fix="Download that part again.")


def _setting(info: ModelInfo, key: str) -> Any:
    return info.metadata.get(f"{info.architecture}.{key}")


def _largest(info: ModelInfo, key: str) -> int:
    """A count, or the largest of its per-layer counts; 0 if it is absent or no count."""
    value = _setting(info, key)
    counts = value if isinstance(value, list) else [value]
    return max((number for number in counts if type(number) is int and number > 0), default=0)


def check_length(header: Header) -> None:
    if header.data_end > header.file_size:
        evidence = f"{header.file_size:,} of {header.data_end:,} bytes ({header.file_size / header.data_end:.0%})"
        raise error("truncated-file", f"{header.path.name} is shorter than its header says.", evidence)


def _read_whole(path: Path) -> Header:
    header = read_header(path)
    check_length(header)
    end = max(header.data_end, header.data_start)
    if "split.count" in header.metadata and header.file_size > end + header.alignment:
        with path.open("rb") as file:
            # A part without tensors may lack its padding.
            file.seek(max(len(MAGIC), end - (0 if header.tensors else header.alignment)))
            if MAGIC in file.read(2 * header.alignment + len(MAGIC)):
                raise error("split-parts-concatenated", evidence=f"{path.name} has a second header near byte {end:,}")
    return header


def _check_kind(info: ModelInfo) -> None:
    for key in ("general.type", "general.architecture"):
        value = str(info.metadata.get(key))
        if value in _COMPANIONS:
            summary = f"{info.parts[0].name} is {_COMPANIONS[value]}, not a model."
            raise error("not-a-model", summary, f"{key} = {value}", _COMPANION_FIXES.get(value, ""))
    drafting = _largest(info, "nextn_predict_layers")
    layers = {layer for layer in map(layer_of, info.tensors) if layer is not None}
    if drafting and layers and min(layers) >= info.layers - drafting:
        evidence = f"of {info.layers} blocks it has only the last {len(layers)}, which are for drafting"
        raise error("not-a-model", f"{info.parts[0].name} is a draft head, not a model.", evidence)


def _check_layout(info: ModelInfo) -> None:
    embedded = [tensor.name for tensor in info.tensors if tensor.name.startswith(_PROJECTOR_TENSORS)]
    if info.architecture in _OLLAMA_ARCHITECTURES:
        raise error("ollama-only-model", evidence=f"general.architecture = {info.architecture}")
    if embedded and (_setting(info, "vision.block_count") or _setting(info, "audio.block_count")):
        evidence = f"it holds its projector's tensors too, such as {shorten(embedded[0], 80)}"
        raise error("ollama-only-model", evidence=evidence)


def _check_counts(info: ModelInfo) -> None:
    name = info.parts[0].name
    if not info.architecture:
        raise error("invalid-metadata", f"{name} does not name its architecture.", "general.architecture is absent")
    needed = ["block_count", "embedding_length"]
    if any(_ATTENTION.search(tensor.name) for tensor in info.tensors):  # recurrent models rightly have no heads
        needed.append("attention.head_count")
    for key in needed:
        if not _largest(info, key) or info.layers > MAX_LAYERS:
            value = "absent" if _setting(info, key) is None else shorten(str(_setting(info, key)), 80)
            raise error("invalid-metadata", f"{name} has no valid {key}.", f"{info.architecture}.{key}: {value}")


def _check_tensors(info: ModelInfo) -> None:
    name = info.parts[0].name
    declared = info.metadata.get("split.tensors.count")
    if not info.tensors:
        raise error("missing-tensors", f"{name} has no tensors at all.")
    present = {layer_of(tensor) for tensor in info.tensors}
    widths = _setting(info, "feed_forward_length")
    if not isinstance(widths, list):
        widths = []
    # Pruned models declare empty layers, and the layers for drafting are optional.
    empty = {layer for layer, width in enumerate(widths) if width == 0}
    required = range(info.layers - _largest(info, "nextn_predict_layers"))
    if present != {None} and (missing := [n for n in required if n not in present and n not in empty]):
        blocks = shorten(", ".join(f"blk.{layer}" for layer in missing), 200)
        summary = f"{name} declares {info.layers} blocks but lacks {len(missing)}."
        raise error("missing-tensors", summary, f"no tensors for {blocks}")
    if len(info.parts) > 1 and declared not in (None, len(info.tensors)):
        raise error("missing-tensors", f"The parts of {name} hold {len(info.tensors)} tensors, not {declared}.")
