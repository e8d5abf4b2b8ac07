"""Sizes, durations and counts, as people write and read them."""

import math
import re
import reprlib

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|min|m|h|d)\s*")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def format_size(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:,.1f} GiB"
    if size >= MIB:
        return f"{size / MIB:,.{0 if size >= 10 * MIB else 1}f} MiB"
    return f"{size / KIB:,.0f} KiB" if size >= KIB else f"{size:.0f} B"


def parse_size(text: str) -> int:
    """`4GiB` and `4G` are binary, `4GB` is decimal."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError("a size such as 4GiB")
    number, prefix, binary = match.groups()
    base = 1000 if not binary and match[0].lower().endswith("b") else 1024
    return int(float(number) * base ** (" kmgt".index((prefix or " ").lower())))


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def parse_duration(text: str) -> float:
    """Seconds from `90`, `15m` or `1h30m`. `forever` and negative values never end."""
    text = text.strip().lower()
    if text in ("forever", "inf") or re.fullmatch(r"-\d+(\.\d+)?[a-z]*", text):
        return math.inf
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise ValueError("seconds, a duration such as 15m or 2h, or forever")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def brief(value: object) -> str:
    """A caller's value for an error message, however large or deeply nested it is."""
    limits = reprlib.Repr()
    limits.maxstring = limits.maxother = 80
    return shorten(limits.repr(value), 80)
