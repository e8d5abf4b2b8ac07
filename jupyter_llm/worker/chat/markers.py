"""Cutting a template's text without cutting through one of its special tokens."""

from __future__ import annotations

import re

from ...core.sequences import common_prefix

MARKER = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,20}\]")
_ATOM = re.compile(rf"{MARKER.pattern}|.", re.DOTALL)


def shared_start(first: str, second: str) -> str:
    atoms = _ATOM.findall(first)
    length = common_prefix(atoms, _ATOM.findall(second))
    return "".join(atoms[:length])


def shared_end(first: str, second: str) -> str:
    atoms = _ATOM.findall(first)
    length = common_prefix(atoms[::-1], _ATOM.findall(second)[::-1])
    return "".join(atoms[len(atoms) - length :])
