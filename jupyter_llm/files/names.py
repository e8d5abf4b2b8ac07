"""What GGUF file names say: the parts of a split, and the quantisation."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ..core.findings import error, suggest

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?<![a-z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?))(?![a-z0-9])",
    re.IGNORECASE,
)


def is_gguf_name(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_companion(name: str) -> bool:
    return bool(re.search(r"mmproj|imatrix\.gguf$", PurePosixPath(name).name, re.IGNORECASE))


def part_names(name: str) -> list[str]:
    """The names of all parts of the split that this name belongs to; just itself if there is none."""
    match = _PART.search(name)
    if not match or not 0 < int(match[1]) <= int(match[2]) <= 4096:
        return [name]
    return [f"{name[: match.start(1)]}{n:05d}{name[match.end(1) :]}" for n in range(1, int(match[2]) + 1)]


def parts_of(path: Path) -> list[Path]:
    return [path.with_name(name) for name in part_names(path.name)]


def stem(name: str) -> str:
    whole = _PART.sub("", name)
    return whole[:-5] if is_gguf_name(whole) else whole


def canonical_quant(quant: str) -> str:
    return quant.upper().replace("FP16", "F16").replace("FP32", "F32")


def quant_in(name: str) -> str:
    found = _QUANT.findall(stem(name))
    return canonical_quant(found[-1]) if found else ""


def models_among(names: Iterable[str]) -> list[str]:
    """One name (its first part's) for each model among these files."""
    return sorted({part_names(name)[0] for name in names if is_gguf_name(name) and not is_companion(name)})


def matching(models: list[str], selector: str | None) -> list[str]:
    """The models that a quantisation, or a file's name, selects."""
    if not selector:
        return models
    wanted = stem(selector).upper()
    by_name = [name for name in models if wanted in (stem(name).upper(), stem(PurePosixPath(name).name).upper())]
    return by_name or [name for name in models if quant_in(name) == canonical_quant(wanted)]


def selectors(models: list[str]) -> list[str]:
    """The shortest way to ask for each model."""
    quants = [quant_in(name) for name in models]
    return [q if q and quants.count(q) == 1 else stem(name) for name, q in zip(models, quants, strict=True)]


def choose(models: list[str], selector: str | None, place: str, missing: str) -> str:
    """The one model that `selector` means, or an error of the kind `missing` that lists them."""
    found = matching(models, selector)
    if len(found) == 1:
        return found[0]
    choices = selectors(found or models)
    listing = f"It has: {', '.join(choices)}"
    if not found:
        raise error(missing, f"{place} has no {selector} model.", listing, suggest(selector or "", choices))
    example = "Q4_K_M" if "Q4_K_M" in choices else choices[0]
    raise error(
        "model-ambiguous",
        f"{place} has {len(found)} models.",
        listing,
        f"Choose one, such as `--quant {example}`.",
    )
