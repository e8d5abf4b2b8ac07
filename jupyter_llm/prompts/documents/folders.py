"""Which files are meant, when someone names a folder or a list, and reading all of them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pathspec

from ...core import activity
from ...core.findings import Finding, LLMError, finding, invalid
from ...core.paths import expand_home
from ...core.storage import read_text
from ...core.units import MIB, count, shorten
from .document import Document
from .reading import read_document

MAX_FILES = 100_000
_NOT_DOCUMENTS = ("__pycache__", "node_modules", "site-packages", "venv", "Thumbs.db", "desktop.ini")
_HIDDEN = (".", "~$")  # the latter is Office's mark that a file is open
_SIGNS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_LIKE_A_PATH = re.compile(
    r"\S{1,1000}\.(txt|md|rst|pdf|csv|py|ipynb|docx?|pptx?|xlsx?|od[tsp]|rtf|epub|eml)", re.IGNORECASE
)


class _Ignored(NamedTuple):
    """What one `.gitignore` names."""

    folder: Path
    patterns: pathspec.GitIgnoreSpec


def paths_in(given: Any) -> list[Path] | None:
    """None if these are texts. A mistyped path must never be taken for a text of one word."""
    if isinstance(given, str | os.PathLike):
        return [expand_home(given)]
    if not isinstance(given, list):
        return None
    are_paths = [isinstance(item, os.PathLike) or names_a_file(item) for item in given]
    if not any(are_paths):
        return None
    if not all(isinstance(item, str | os.PathLike) and "\n" not in str(item) for item in given):
        raise invalid("These can be files or texts, not both.", "Give texts as a dictionary of names and texts.")
    return [expand_home(item) for item in given]


def names_a_file(item: object) -> bool:
    if not isinstance(item, str) or len(item) > 1000:
        return False
    is_spelt_as_one = bool(re.search(r"[/\\]|\.\w", item))  # so that the text "data" is not the folder of that name
    is_address = "://" in item
    return bool(_LIKE_A_PATH.fullmatch(item) and not is_address) or (
        is_spelt_as_one and os.path.exists(expand_home(item))
    )


def read_all(
    paths: list[Path], encoding: str | None, findings: list[Finding], without: Path | None = None
) -> Iterator[tuple[Path, Document]]:
    """A file that was named must be readable. Of a folder's, those that are not get a finding."""
    files = {file: path.is_dir() for path in paths for file in _files(path) if file.absolute() != without}
    skipped = []
    for number, (file, in_a_folder) in enumerate(files.items()):
        activity.report(f"Reading {count(len(files), 'file')}", number / len(files))
        try:
            document = _among_others(file, encoding) if in_a_folder else read_document(file, encoding)
        except LLMError as problem:
            if not in_a_folder:
                raise
            skipped.append(problem.finding.summary)
            continue
        findings += document.findings
        yield file, document
    if skipped:
        summary = f"{count(len(skipped), 'file')} could not be read."
        findings.append(finding("files-skipped", summary, shorten("\n".join(skipped), 1000)))


def _among_others(file: Path, encoding: str | None) -> Document:
    """An `encoding` is for a folder's doubtful files, not for those in UTF-8."""
    document = read_document(file)
    if encoding and any(found.id == "encoding-guessed" for found in document.findings):
        return read_document(file, encoding)
    return document


def _files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    found: list[Path] = []
    inherited: dict[Path, list[_Ignored]] = {}
    for name, folders, names in os.walk(path):
        folder = Path(name)
        if folder != path and _SIGNS_OF_AN_ENVIRONMENT & {*folders, *names}:
            folders.clear()
            continue
        rules = inherited.get(folder.parent, [])
        if ".gitignore" in names:
            patterns = pathspec.GitIgnoreSpec.from_lines(read_text(folder / ".gitignore", MIB).splitlines())
            rules = [_Ignored(folder, patterns), *rules]
        inherited[folder] = rules
        folders[:] = [each for each in folders if _is_wanted(folder / each, "/", rules)]
        found += [folder / each for each in names if _is_wanted(folder / each, "", rules)]
        if len(found) > MAX_FILES:
            raise invalid(f"{path} holds over {MAX_FILES:,} files.", "Name a smaller folder, or list the files.")
    return sorted(found)


def _is_wanted(path: Path, ending: str, nearest_first: list[_Ignored]) -> bool:
    if path.name.startswith(_HIDDEN) or path.name in _NOT_DOCUMENTS:
        return False
    for folder, patterns in nearest_first:
        is_ignored = patterns.check_file(path.relative_to(folder).as_posix() + ending).include
        if is_ignored is not None:
            return not is_ignored
    return True
