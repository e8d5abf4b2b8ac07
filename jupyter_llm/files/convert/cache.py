"""Converted and quantised models: made once, in a child process, and moved into the cache whole."""

from __future__ import annotations

import contextlib
import shutil
import urllib.parse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ...core import activity
from ...core.findings import error, writing
from ...core.process import run_job
from ...core.storage import cache_dir, digest, locked, stamps_of
from ...core.units import MIB, format_size
from ...hardware.host import usable_cores
from ...logs.diagnose.judge import explain
from .. import names
from . import checkpoint, peft

UNQUANTISED = "F16"


def root() -> Path:
    # The number is the layout's version.
    return cache_dir() / "models" / "1"


def hub_folder(repo: str) -> Path:
    name, at, revision = repo.partition("@")
    return root() / (name.replace("/", "--").lower() + at + urllib.parse.quote(revision, safe=""))


def repo_of(folder: Path) -> str | None:
    """The repository, in lower case, whose conversions are in this folder."""
    if "--" not in folder.name:
        return None
    return urllib.parse.unquote(folder.name.replace("--", "/", 1))


def hub_target(repo: str, quant: str | None) -> Path:
    _, *name = repo.split("/")
    return hub_folder(repo) / f"{'-'.join(name)}-{quant or UNQUANTISED}.gguf"


def local_target(name: str, sources: Iterable[Path], quant: str | None) -> Path:
    """The path of a local model's conversion. It changes with the sources, so a stale one is never used."""
    return root() / digest(stamps_of(sources)) / f"{name}-{quant or UNQUANTISED}.gguf"


def intermediate_mark(path: Path) -> Path:
    """A file that exists if the model was made only on the way to a quantisation, and goes with the last one."""
    return path.with_suffix(".intermediate")


def mark_as_wanted(path: Path) -> None:
    if path.parent.parent == root():
        with contextlib.suppress(OSError):  # a read-only cache, from which nothing can be removed either
            intermediate_mark(path).unlink()


def lock(folder: Path, waiting: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    return locked(folder / "making.lock", waiting=waiting)


def convert(folder: Path, target: Path, quant: str | None) -> Path:
    """The checkpoint as a GGUF at `target`. The unquantised one is kept beside it for other quantisations."""
    checkpoint.check_quant(quant)
    sees = checkpoint.sees(checkpoint.read_config(folder, folder.name))
    needed = [folder / "tokenizer.json", *checkpoint.weight_files(folder)]
    if sees:
        needed.append(folder / checkpoint.PREPROCESSOR)
    missing = [path.name for path in needed if not path.exists()]
    if missing:
        raise checkpoint.refuse(f"it lacks {', '.join(missing)}")
    name = names.stem(target.name).rpartition("-")[0]
    base = target.with_name(f"{name}-{UNQUANTISED}.gguf")
    size = sum(path.stat().st_size for path in checkpoint.weight_files(folder))
    arguments = {"folder": str(folder), "name": name}
    if sees:  # first, as a model that is there is not converted again
        projector = target.with_name(f"mmproj-{base.name}")
        _make(projector, "convert_projector", arguments, size, f"Converting the projector of {name}")
    made = _make(base, "convert", arguments, size, f"Converting {name} to GGUF")
    if target == base:
        return base
    if made:
        with writing(base.parent):
            intermediate_mark(base).touch()
    return quantise(base, target, str(quant))


def convert_adapter(folder: Path, head_size: int) -> Path:
    """A PEFT folder as a GGUF. Each folder keeps only its latest, as training overwrites it many times."""
    peft.read_config(folder)
    place = cache_dir() / "adapters" / "1" / digest([folder.resolve(), head_size])
    target = place / f"{digest(stamps_of([folder / peft.CONFIG, folder / peft.WEIGHTS]))}.gguf"
    arguments = {"folder": str(folder), "head_size": head_size}
    size = (folder / peft.WEIGHTS).stat().st_size
    if _make(target, "convert_adapter", arguments, size, f"Converting {folder.name} to GGUF"):
        for outdated in set(place.glob("*.gguf")) - {target}:
            with contextlib.suppress(OSError):
                outdated.unlink()
    return target


def quantise(source: Path, target: Path, quant: str) -> Path:
    checkpoint.check_quant(quant)
    arguments = {"source": str(source), "file_type": checkpoint.QUANTS[quant], "threads": usable_cores()}
    _make(target, "quantise", arguments, source.stat().st_size // 2, f"Quantising to {quant}")
    return target


def _make(target: Path, job: str, arguments: dict[str, Any], size: int, stage: str) -> bool:
    """Make the target in a child process. False if it was there already."""
    if target.exists():
        return False
    with writing(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
    with lock(target.parent, lambda holder: activity.report(f"{stage} (in {holder})")):
        if target.exists():
            return False
        scratch = target.parent / ".scratch"
        shutil.rmtree(scratch, ignore_errors=True)  # left by a conversion that was killed
        try:
            if size > (free := shutil.disk_usage(target.parent).free):
                summary = f"{stage} needs about {format_size(size)}; {target.parent} has {format_size(free)}."
                raise error("disk-full", summary)
            with writing(scratch):
                scratch.mkdir()
            draft = scratch / "draft"
            outcome = run_job(job, {**arguments, "target": str(draft)}, tick=lambda: activity.report(stage))
            if not outcome.ok:
                raise explain(outcome.log, _likely_cause(outcome.log, scratch), f"{stage} failed.")
            with writing(target):
                draft.replace(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return True


def _likely_cause(log: str, scratch: Path) -> str:
    if shutil.disk_usage(scratch).free < MIB:
        return "disk-full"
    return "cannot-write" if "iostream error" in log else "conversion-unsupported"
