"""From what the user typed to a GGUF on disk, downloading and converting if need be."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.findings import LLMError, error, invalid, suggest
from ..core.options import LoadOptions
from ..core.paths import expand_home
from ..core.units import shorten
from . import catalog, hub, modelfile, names
from .check import check
from .companions.attach import with_companions
from .companions.projector import beside
from .convert import cache, checkpoint, peft
from .hub.repository import Located
from .source import Source

_MAX_NAME = 4096


def resolve(
    source: str | os.PathLike[str],
    quant: str | None = None,
    *,
    headers_only: bool = False,
    options: LoadOptions | None = None,
) -> Source:
    """The model that `source` names. With `headers_only`, a hub's GGUF stays there: it can be planned, not loaded.

    The load `options` may name its projector and its adapter.
    """
    text = name_as_text(source)
    with _opening(text):
        found = _Resolver(quant and names.canonical_quant(quant), headers_only).resolve(text)
        found = with_companions(found, options or LoadOptions())
    if not headers_only:
        cache.mark_as_wanted(found.path)
    return found


def draft_named_by(options: LoadOptions) -> Source | None:
    """It is no part of its model's source, as no answer depends on it."""
    return resolve(str(options.draft), options=LoadOptions(projector=False)) if options.draft else None


def preview(source: str) -> Source | None:
    """A repository's model, with nothing large downloaded or made. None for a checkpoint, or for no repository."""
    text = name_as_text(source)
    reference = hub.parse(text)
    if not reference or os.path.lexists(text):
        return None
    repo = reference[0]
    selector = reference[1] and names.canonical_quant(reference[1])
    with _opening(text):
        known = _already_here(text, repo, selector)
        if known:
            return known
        located = hub.peek(repo, selector)
    return _from_hub(located) if located else None


def name_as_text(source: str | os.PathLike[str]) -> str:
    text = os.fspath(source) if isinstance(source, os.PathLike) else source
    if not isinstance(text, str) or not text.strip() or "\0" in text or len(text) > _MAX_NAME:
        raise invalid(f"{shorten(repr(source), 80)} does not name a model.", "Give a path, a name or owner/repo.")
    return text if os.path.lexists(text) else text.strip()


@contextlib.contextmanager
def _opening(text: str) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise error("model-path-unopenable", f"Cannot open {problem.filename or text}: {problem.strerror}.") from None


def _already_here(text: str, repo: str, selector: str | None) -> Source | None:
    """What a name in the form of a repository means outside the hub's cache."""
    converted = cache.hub_target(repo, selector)
    if converted.exists():
        return Source.of(converted)
    entry = catalog.find(text)
    if entry and entry.origin != catalog.HUB_CACHE:
        return entry.source()
    return None


def _from_hub(located: Located) -> Source:
    if located.remote:
        return Source(located.path, names.stem(located.path.name), findings=located.findings, remote=located.remote)
    return replace(Source.of(located.path), findings=located.findings)


@dataclass(frozen=True)
class _Resolver:
    quant: str | None
    headers_only: bool

    def resolve(self, text: str) -> Source:
        path = Path(os.path.abspath(expand_home(text)))
        if os.path.isdir(path):
            return self._from_folder(path)
        if any(map(os.path.lexists, names.parts_of(path))):
            return self._from_file(path)
        reference = hub.parse(text)
        if reference:
            return self._from_repository(text, *reference)
        entry = catalog.find(text)
        if not entry:
            raise _not_found(text, path)
        return self._requantised(entry.source())

    def _from_repository(self, text: str, repo: str, selector: str | None) -> Source:
        selector = selector and names.canonical_quant(selector)
        if self.quant and selector and not names.same_quant(self.quant, selector):
            raise invalid(f"{text} and `quant={self.quant}` disagree.", "Give the quantisation once.")
        selector = selector or self.quant
        known = _already_here(text, repo, selector)
        if known:
            return self._requantised(known)
        located = hub.peek(repo, selector) if self.headers_only else None
        located = located or hub.fetch(repo, selector)
        if located.path.is_dir():
            return Source.of(cache.convert(located.path, cache.hub_target(repo, selector), selector))
        return _from_hub(located)

    def _from_file(self, path: Path) -> Source:
        if modelfile.is_modelfile(path):
            return modelfile.read(path, lambda base: self._base_of(path, base))
        if path.suffix == ".safetensors" and (path.parent / "config.json").exists():
            return self._from_checkpoint(path.parent)
        return self._requantised(Source.of(path))

    def _base_of(self, path: Path, base: str) -> Source:
        """The model in a Modelfile's FROM, where a path is relative to the Modelfile."""
        relative = path.parent / expand_home(base)
        if os.path.isfile(relative):
            return self._requantised(Source.of(Path(os.path.abspath(relative))))
        if os.path.isdir(relative):
            return self._from_folder(relative, follow_modelfile=False)
        if os.path.exists(base) or (names.is_gguf_name(base) and not hub.parse(base)):
            raise _not_found(base, relative)
        return self.resolve(base)

    def _from_folder(self, folder: Path, follow_modelfile: bool = True) -> Source:
        files = os.listdir(folder)
        models = names.models_among(files)
        if peft.CONFIG in files and "config.json" not in files and not models and "Modelfile" not in files:
            fix = "Load its base model, and name this folder with `--adapter`."
            raise error("not-a-model", f"{folder} holds a LoRA adapter, not a model.", fix=fix)
        convertible = "config.json" in files and any(name.endswith(".safetensors") for name in files)
        if convertible and not names.matching(models, self.quant):
            return self._from_checkpoint(folder)
        if len(models) == 1:
            return self._requantised(Source.of(folder / models[0]))
        if models:
            return self._choose(folder, models)
        if follow_modelfile and "Modelfile" in files:
            return self._from_file(folder / "Modelfile")
        companions = sorted(filter(names.is_gguf_name, files))
        if companions:
            summary = f"{folder} holds only draft heads or other companions to a model."
            raise error("not-a-model", summary, shorten(", ".join(companions), 600))
        raise error("model-path-unopenable", f"{folder} holds no GGUF file and no safetensors checkpoint.")

    def _choose(self, folder: Path, models: list[str]) -> Source:
        if not self.quant and not names.are_one_family(models):  # the default would choose a model, not a size
            raise names.ambiguous(names.selectors(models), str(folder))
        chosen = names.choose(models, self.quant, str(folder), "model-path-unopenable")
        findings = names.explain_choice(chosen, models, self.quant, str(folder))
        return replace(Source.of(folder / chosen), findings=findings)

    def _from_checkpoint(self, folder: Path) -> Source:
        target = cache.local_target(folder.name, checkpoint.files_of(folder), self.quant)
        return Source.of(target if target.exists() else cache.convert(folder, target, self.quant))

    def _requantised(self, source: Source) -> Source:
        quant = self.quant
        if not quant or names.same_quant(quant, names.quant_in(source.path.name)):
            return source
        info = check(source.path)
        if quant == info.quant:
            return source
        if info.quant not in ("F16", "BF16", "F32"):
            summary = f"{source.name} is already {info.quant}; quantising it again to {quant} would spoil it."
            raise invalid(summary, f"Leave out `quant`, or get a {quant} or F16 file.")
        checkpoint.check_quant(quant)
        name = source.name.removesuffix(f"-{info.quant}")
        path = cache.quantise(info.parts[0], cache.local_target(name, info.parts, quant), quant)
        projector = source.projector or beside(source.path)
        return replace(source, path=path, name=f"{name}-{quant}", projector=projector)


def _not_found(text: str, path: Path) -> LLMError:
    known = [entry.name for entry in catalog.entries()]
    if os.path.isdir(path.parent):
        known += [os.path.join(os.path.dirname(text), name) for name in names.models_among(os.listdir(path.parent))]
    otherwise = "Give a path, a name from `%llm_models`, or a hub repository as `hf.co/owner/repo:QUANT`."
    fix = suggest(text, known, otherwise)
    return error("model-path-unopenable", f"There is no file or model called {text}.", f"looked for {path}", fix)
