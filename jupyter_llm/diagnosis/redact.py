"""Removes user names, home paths and secrets from a report."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket

_SECRET_NAME = r"token|secret|passw(?:or)?d|api[_-]?key|credential"
_PATTERNS = [
    (r"(?i)(?:[a-z]:)?[\\/]+(?:Users|Documents and Settings)[\\/]+[^\\/\n\"']+(?=[\\/])", "~"),
    (r"(?i)(?:[a-z]:)?(?:[\\/]+(?:export|nfs|data|mnt))?[\\/]+(?:home\d*|Users)[\\/]+[^\\/\s\"']+", "~"),
    (r"\b(?:hf_|sk-|gh[pousr]_|github_pat_)[\w-]{8,}", "<secret>"),
    (r"(?i)\b(Bearer|Basic) +[\w.~+/=-]{6,}", r"\1 <secret>"),
    (rf"(?i)((?:{_SECRET_NAME})[\"']?\s*[=:]\s*[\"']?)[^\s\"'&\]]{{4,}}", r"\1<secret>"),
    (r"(?<=://)[^\s/@]+@", "<secret>@"),
    (r"\b[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "<address>"),
    (r"[^\s:]+(?= \(pid \d+\) holds)", "<user>"),
]


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if re.search(_SECRET_NAME, name, re.IGNORECASE) and len(value) >= 6:
            text = text.replace(value, "<secret>")
    if len(home := os.path.expanduser("~")) > 1:
        text = re.sub(rf"{re.escape(home)}(?![\w.-])", "~", text)
    for pattern, replacement in _PATTERNS:
        text = re.sub(pattern, replacement, text)
    users = {os.path.basename(home), os.environ.get("JUPYTERHUB_USER", "")}
    with contextlib.suppress(OSError, KeyError):
        users.add(getpass.getuser())
    for word, mask in [*((user, "<user>") for user in users), (socket.gethostname(), "<host>")]:
        if len(word) > 1:
            text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", mask, text)
    return text
