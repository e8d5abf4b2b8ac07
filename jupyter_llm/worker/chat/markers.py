"""Cutting a template's text without cutting through one of its special tokens."""

from __future__ import annotations

import re

MARKER = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,20}\]")
_ATOM = re.compile(rf"{MARKER.pattern}|.", re.DOTALL)


def _shared(first: list[str], second: list[str]) -> list[str]:
    shared = []
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        shared.append(one)
    return shared


def shared_start(first: str, second: str) -> str:
    return "".join(_shared(_ATOM.findall(first), _ATOM.findall(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(reversed(_shared(_ATOM.findall(first)[::-1], _ATOM.findall(second)[::-1])))
