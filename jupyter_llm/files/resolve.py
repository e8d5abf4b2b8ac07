"""From what the user typed to a GGUF on disk, downloading and converting if need be."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ..core.findings import LLMError, error, invalid, suggest
from ..core.progress import Progress, silent
from ..core.units import shorten
from . import catalog, hub, modelfile, names
from .check import check
from .convert import cache, checkpoint
from .source import Source


def resolve(source: str | os.PathLike[str], quant: str | None = None, progress: Progress = silent) -> Source:
    text = os.fspath(source) if isinstance(source, os.PathLike) else source
    if not isinstance(text, str) or not text.strip() or "\0" in text or len(text) > 4096:
        raise invalid(f"{shorten(repr(source), 80)} does not name a model.", "Give a path, a name or owner/repo.")
    try:
        return _resolve(
            text if os.path.lexists(text) else text.strip(), quant and names.canonical_quant(quant), progress
        )
    except OSError as problem:
        raise error("model-path-unopenable", f"Cannot open {problem.filename or text}: {problem.strerror}.") from None


def _resolve(text: str, quant: str | None, progress: Progress) -> Source:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if os.path.isdir(path):
        return _from_folder(path, quant, progress)
    if any(map(os.path.lexists, names.parts_of(path))):
        return _from_file(path, quant, progress)
    reference = hub.parse(text)
    if reference:
        repo, selector = reference[0], reference[1] and names.canonical_quant(reference[1])
        if quant and selector and quant != selector:
            raise invalid(f"{text} and `quant={quant}` disagree.", "Give the quantisation once.")
        converted = cache.hub_target(repo, selector or quant)
        if converted.exists():
            return Source.of(converted)
    if entry := catalog.find(text):
        return _requantised(
            entry.source(),
            quant,
            progress,
        )
    if not reference:
        raise _not_found(text, path)
    fetched = hub.fetch(repo, selector or quant, progress)
    return Source.of(cache.convert(fetched, converted, selector or quant, progress) if fetched.is_dir() else fetched)


def _from_file(path: Path, quant: str | None, progress: Progress) -> Source:
    if modelfile.is_modelfile(path):
        return modelfile.read(path, lambda base: _base_of(path, base, quant, progress))
    if path.suffix == ".safetensors" and (path.parent / "config.json").exists():
        return _from_checkpoint(path.parent, quant, progress)
    return _requantised(Source.of(path), quant, progress)


def _base_of(path: Path, base: str, quant: str | None, progress: Progress) -> Source:
    """The model in a Modelfile's FROM, where a path is relative to the Modelfile."""
    beside = path.parent / os.path.expanduser(base)
    if os.path.isfile(beside):
        return _requantised(Source.of(Path(os.path.abspath(beside))), quant, progress)
    if os.path.isdir(beside):
        return _from_folder(beside, quant, progress, follow_modelfile=False)
    if os.path.exists(base) or (names.is_gguf_name(base) and not hub.parse(base)):
        raise _not_found(base, beside)
    return _resolve(base, quant, progress)


def _from_folder(folder: Path, quant: str | None, progress: Progress, follow_modelfile: bool = True) -> Source:
    files = os.listdir(folder)
    models = names.models_among(files) or sorted(filter(names.is_gguf_name, files))
    convertible = "config.json" in files and any(name.endswith(".safetensors") for name in files)
    if convertible and not names.matching(models, quant):
        return _from_checkpoint(folder, quant, progress)
    if len(models) == 1:
        return _requantised(Source.of(folder / models[0]), quant, progress)
    if models:
        return Source.of(folder / names.choose(models, quant, str(folder), "model-path-unopenable"))
    if follow_modelfile and "Modelfile" in files:
        return _from_file(folder / "Modelfile", quant, progress)
    raise error("model-path-unopenable", f"{folder} holds no GGUF file and no safetensors checkpoint.")


def _from_checkpoint(folder: Path, quant: str | None, progress: Progress) -> Source:
    files = [
        folder / "config.json",
        *(folder / name for name in checkpoint.SMALL_FILES),
        *checkpoint.weight_files(folder),
    ]
    target = cache.local_target(folder.name, files, quant)
    return Source.of(target if target.exists() else cache.convert(folder, target, quant, progress))


def _requantised(source: Source, quant: str | None, progress: Progress) -> Source:
    if not quant or quant == names.quant_in(source.path.name) or quant == (info := check(source.path)).quant:
        return source
    if info.quant not in ("F16", "BF16", "F32"):
        summary = f"{source.name} is already {info.quant}; quantising it again to {quant} would spoil it."
        raise invalid(summary, f"Leave out `quant`, or get a {quant} or F16 file.")
    checkpoint.check_quant(quant)
    name = source.name.removesuffix(f"-{info.quant}")
    path = cache.quantise(info.parts[0], cache.local_target(name, info.parts, quant), quant, progress)
    return replace(source, path=path, name=f"{name}-{quant}")


def _not_found(text: str, path: Path) -> LLMError:
    known = [entry.name for entry in catalog.entries()]
    if os.path.isdir(path.parent):
        known += [
            os.path.join(os.path.dirname(text), name) for name in os.listdir(path.parent) if names.is_gguf_name(name)
        ]
    otherwise = "Give a path, a name from `%llm_models`, or a hub repository as `hf.co/owner/repo:QUANT`."
    return error(
        "model-path-unopenable",
        f"There is no file or model called {text}.",
        f"looked for {path}",
        suggest(text, known, otherwise),
    )
