"""The tokens that ask a model to fill a gap in a file, laid out as llama-server lays them out."""

from __future__ import annotations

from ...core.findings import error
from ...protocol.requests import Gap
from ..engine.vocab import Vocab

_PROJECT = "myproject\n"
_FILE = "filename\n"


def infill_tokens(vocab: Vocab, prefix: str, gap: Gap) -> list[int]:
    marks = vocab.infill
    if min(marks.prefix, marks.suffix, marks.middle) < 0:
        if not gap.is_optional:
            summary = "This model has no fill-in-the-middle tokens, so it cannot take the text after the gap."
            raise error(
                "unsupported", summary, fix="Use a code model that has them, such as Qwen2.5-Coder, or send no suffix."
            )
        return vocab.with_bos(vocab.encode("\n\n".join([*(text for _, text in gap.other_files), prefix + gap.start])))
    tokens = []
    if marks.repository >= 0:
        tokens += [marks.repository, *vocab.encode(_PROJECT)]
    for name, text in gap.other_files:
        if marks.file >= 0:
            tokens += [marks.file, *vocab.encode(f"{name}\n{text}")]
        else:
            tokens += vocab.encode(f"{text}\n\n")
    if marks.file >= 0:
        tokens += [marks.file, *vocab.encode(_FILE)]
    tokens += [marks.prefix, *vocab.encode(prefix), marks.suffix, *vocab.encode(gap.suffix), marks.middle]
    return vocab.with_bos(tokens + vocab.encode_continuation(gap.start))
