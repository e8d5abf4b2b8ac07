"""What GGUF file names say: the parts of a split, the quantisation, and whether a file is a model at all."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ..core.findings import Finding, LLMError, error, finding, suggest

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?<![a-z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?FP?(?:16|32)|(?:MX|NV)FP4(?:_MOE)?))(?![a-z0-9])",
    re.IGNORECASE,
)
_DRAFT_KINDS = "mtp|eagle3|dflash|dspark"
_DRAFT_HEAD = re.compile(rf"(?:^|/)(?:(?:{_DRAFT_KINDS})/|(?:{_DRAFT_KINDS})-[^/]*$)", re.IGNORECASE)
# In lower case only, as the engine has it: `toy-MTP-Q8_0.gguf` is a whole model that includes its head.
_DRAFT_MARK = re.compile(rf"[-_.](?:{_DRAFT_KINDS})-[^/]*$")
_DYNAMIC = "UD-"  # Unsloth's prefix, which people leave out
_PROJECTOR_QUANTS = ("F16", "BF16", "F32", "Q8_0")  # in order of preference
_MAX_PARTS = 4096
DEFAULT_QUANT = "Q4_K_M"


def is_gguf_name(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_companion(name: str) -> bool:
    return bool(re.search(r"mmproj|imatrix\.gguf$", PurePosixPath(name).name, re.IGNORECASE))


def is_projector(name: str) -> bool:
    return is_gguf_name(name) and "mmproj" in PurePosixPath(name).name.lower()


def projectors_for(model: str, files: Iterable[str], *, published_together: bool = False) -> list[str]:
    """The projectors that belong to this model, best first. Another model's may load, and then show it nonsense.

    A projector belongs to the models that it is named after. One that is named after none belongs to a model that was
    `published_together` with it, or that has the folder to itself. If both hold, so does any projector.
    """
    files = list(files)
    projectors = sorted(filter(is_projector, files), key=_precision)
    named = [name for name in projectors if _family(name) and _family(model).startswith(_family(name))]
    if named:
        longest = max(len(_family(name)) for name in named)
        return [name for name in named if len(_family(name)) == longest]
    is_alone = len({_family(name) for name in models_among(files)}) <= 1
    if is_alone and published_together:
        return projectors
    if is_alone or published_together:
        return [name for name in projectors if not _family(name)]
    return []


def _family(name: str) -> str:
    """What is left of a name without its quantisation, and the words that every such file has."""
    words = re.split(r"[-_ ]+|\.(?!\d)", _QUANT.sub("", stem(PurePosixPath(name).name)).casefold())
    return "".join(f"{word}-" for word in words if word not in ("", "mmproj", "model", "ggml"))


def _precision(name: str) -> tuple[int, str]:
    quant = quant_in(name)
    if quant in _PROJECTOR_QUANTS:
        return _PROJECTOR_QUANTS.index(quant), name
    return len(_PROJECTOR_QUANTS), name


def is_draft_head(name: str, others: Iterable[str] = ()) -> bool:
    """Whether it only drafts tokens for a model. Names are relative to their repository or folder.

    A mark in the middle of a name counts only beside a model of the same name without it.
    """
    if _DRAFT_HEAD.search(name):
        return True
    mark = _DRAFT_MARK.search(name)
    if not mark:
        return False
    family = name[: mark.start() + 1]
    return any(other.startswith(family) and not _DRAFT_MARK.search(other) for other in others)


def part_names(name: str) -> list[str]:
    """The names of all parts of the split that this name belongs to; just itself if there is none."""
    match = _PART.search(name)
    if not match or not 0 < int(match[1]) <= int(match[2]) <= _MAX_PARTS:
        return [name]
    return [f"{name[: match.start(1)]}{n:05d}{name[match.end(1) :]}" for n in range(1, int(match[2]) + 1)]


def parts_of(path: Path) -> list[Path]:
    return [path.with_name(name) for name in part_names(path.name)]


def stem(name: str) -> str:
    whole = _PART.sub("", name)
    return whole[: -len(".gguf")] if is_gguf_name(whole) else whole


def canonical_quant(quant: str) -> str:
    return quant.upper().replace("FP16", "F16").replace("FP32", "F32")


def quant_in(name: str) -> str:
    found = _QUANT.findall(stem(name))
    return canonical_quant(found[-1]) if found else ""


def same_quant(one: str, other: str) -> bool:
    return one.removeprefix(_DYNAMIC) == other.removeprefix(_DYNAMIC)


def are_one_family(models: Iterable[str]) -> bool:
    """Whether the names differ only in their quantisations."""
    return len({_QUANT.sub("", stem(name)).casefold() for name in models}) == 1


def models_among(names: Iterable[str]) -> list[str]:
    """One name (its first part's) for each model among these files."""
    files = {part_names(name)[0] for name in names if is_gguf_name(name) and not is_companion(name)}
    return sorted(name for name in files if not is_draft_head(name, files))


def called(files: Iterable[str], selector: str) -> list[str]:
    """The files with this name, given with or without its folder and suffix."""
    wanted = stem(selector).upper()
    return [name for name in files if wanted in (stem(name).upper(), stem(PurePosixPath(name).name).upper())]


def matching(models: list[str], selector: str | None) -> list[str]:
    """The models that a quantisation, or a file's name, selects."""
    if not selector:
        return models
    quant = canonical_quant(stem(selector))
    exact = called(models, selector) or [name for name in models if quant_in(name) == quant]
    return exact or [name for name in models if quant_in(name) == _DYNAMIC + quant]


def preferred(models: list[str], selector: str | None) -> list[str]:
    """The models that match the selector, or without one, the default quantisation if there is one."""
    if selector:
        return matching(models, selector)
    return matching(models, DEFAULT_QUANT) or models


def explain_choice(chosen: str, models: list[str], selector: str | None, place: str) -> list[Finding]:
    """A finding, if the choice was ours rather than the user's."""
    choices = selectors(models)
    taken = choices[models.index(chosen)]
    if not selector and len(models) > 1:
        summary = f"No quantisation was named, so {taken} was taken from {place}."
    elif selector and quant_in(chosen) == _DYNAMIC + canonical_quant(selector):
        summary = f"{place} has {selector} only as {quant_in(chosen)}, so that was taken."
    else:
        return []
    return [finding("quant-chosen", summary, f"It has: {', '.join(choices)}")]


def selectors(models: list[str]) -> list[str]:
    """The shortest way to ask for each model."""
    quants = [quant_in(name) for name in models]
    return [q if q and quants.count(q) == 1 else stem(name) for name, q in zip(models, quants, strict=True)]


def choose(models: list[str], selector: str | None, place: str, missing: str) -> str:
    """The one model that `selector` means, or an error of the kind `missing` that lists them."""
    found = preferred(models, selector)
    if len(found) == 1:
        return found[0]
    choices = dict(zip(models, selectors(models), strict=True))
    if found:
        raise ambiguous([choices[name] for name in found], place)
    listing = f"It has: {', '.join(choices.values())}"
    raise error(missing, f"{place} has no {selector} model.", listing, suggest(selector or "", choices.values()))


def ambiguous(choices: list[str], place: str) -> LLMError:
    example = DEFAULT_QUANT if DEFAULT_QUANT in choices else choices[0]
    summary = f"{place} has {len(choices)} models."
    fix = f"Choose one, such as `--quant {example}`."
    return error("model-ambiguous", summary, f"It has: {', '.join(choices)}", fix)
