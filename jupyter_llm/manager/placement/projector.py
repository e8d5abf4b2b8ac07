"""How much memory a projector needs, and how many tokens it may make of an image."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from ...core.findings import Finding, LLMError, error, finding
from ...core.options import BATCH, CARD_IMAGE_TOKENS, CPU_IMAGE_TOKENS
from ...core.process import run_job
from ...core.storage import digest, read_memo, write_memo
from ...core.units import shorten
from ...files.check import ModelInfo
from ..devices.inventory import pin

_SECONDS = 300.0


@dataclass(frozen=True)
class ProjectorSize:
    weights: int
    compute: int
    limit: int | None  # on an image's tokens, if it is not the model's own
    most: int  # tokens that an image can then take
    causal: bool  # if not, all of an image must be in one batch


@dataclass(frozen=True)
class ProjectorFootprint:
    unlimited: ProjectorSize
    on_cpu: ProjectorSize
    on_card: ProjectorSize

    def size(self, *, offloaded: bool) -> ProjectorSize:
        return self.on_card if offloaded else self.on_cpu

    def reduction(self, *, offloaded: bool) -> Finding | None:
        size = self.size(offloaded=offloaded)
        if size.most >= self.unlimited.most:
            return None
        why = "To save memory" if offloaded else "To be quick on the CPU"
        summary = f"{why}, an image is scaled to at most {size.most:,} tokens, not {self.unlimited.most:,}."
        return finding("images-reduced", summary)

    def departure_from(self, image_tokens: int) -> Finding | None:
        """If naming that number has changed nothing."""
        most = self.on_cpu.most
        if most != self.unlimited.most or most == image_tokens:
            return None
        summary = f"`image_tokens={image_tokens}` does nothing: this model gives an image up to {most:,} tokens anyway."
        return finding("option-not-applied", summary, fix="Leave it out.")


def measure_projector(info: ModelInfo, image_tokens: int | None, version: object) -> ProjectorFootprint:
    """`version` stands for the model's files, the projector's and the engine build. It raises if they do not fit."""
    limits = [image_tokens or CPU_IMAGE_TOKENS, image_tokens or CARD_IMAGE_TOKENS]
    memo = f"projector-2-{digest([version, image_tokens, limits])}"
    sizes = read_memo(memo)
    if not sizes:
        arguments = {
            "path": str(info.parts[0]),
            "projector": str(info.projector),
            "limits": limits,
            "named": bool(image_tokens),
        }
        outcome = run_job("size_projector", arguments, env=pin([])[0], timeout=_SECONDS)
        if not outcome.ok:
            raise _refusal(info, outcome.log)
        sizes = outcome.result
        write_memo(memo, sizes)
    footprint = ProjectorFootprint(*msgspec.convert(sizes, list[ProjectorSize]))
    if not footprint.on_cpu.causal and footprint.on_cpu.most > BATCH:
        summary = f"This model reads an image in one batch, which holds {BATCH} tokens, not {footprint.on_cpu.most:,}."
        raise error("unsupported", summary, fix=f"Load it with `--image-tokens {BATCH}` or less.")
    return footprint


def _refusal(info: ModelInfo, log: str) -> LLMError:
    assert info.projector
    lines = log.strip().splitlines()
    evidence = shorten(next((line for line in reversed(lines) if "error" in line.lower()), "\n".join(lines[-3:])), 400)
    if "mtmd" in evidence and "hared library" in evidence:
        summary = "The engine was built without its library for images."
        return error("projector-unusable", summary, evidence, "Run `jupyter llm setup`.")
    if "mismatch between text model" in evidence:
        return error("projector-unusable", f"{info.projector.name} belongs to another model.", evidence)
    if "max_pixels" in evidence:
        return error("invalid-argument", "`image_tokens` is less than this model needs.", evidence, "Raise it.")
    return error("projector-unusable", f"The engine cannot load the projector {info.projector.name}.", evidence)
