"""Which addresses this user's own gateways listen on. Any user may listen on a port once it is free."""

from __future__ import annotations

import contextlib
import ipaddress
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from .runtime import runtime_dir, scope
from .storage import digest, is_locked

Address = tuple[str, int]


def _lock_file(address: Address, token: str) -> Path:
    return runtime_dir() / f"gateway-{digest([scope(), address, token], 32)}.lock"


@contextlib.contextmanager
def registered(addresses: Iterable[Address], token: str) -> Iterator[None]:
    """For as long as this process listens there. A lock cannot outlive it."""
    with contextlib.ExitStack() as stack:
        for address in addresses:
            path = _lock_file(address, token)
            stack.callback(path.unlink, missing_ok=True)
            stack.enter_context(filelock.FileLock(path))
        yield


def forget_killed(folder: Path) -> None:
    for path in folder.glob("gateway-*.lock"):
        with contextlib.suppress(OSError, filelock.Timeout), filelock.FileLock(path, timeout=0):
            path.unlink()


def is_own_gateway(peer: Address, token: str) -> bool:
    """Whether the other end of a connection is a gateway that this user started with that token."""
    host, port = peer
    hosts = [host]
    if ipaddress.ip_address(host).is_loopback:
        hosts.append("::" if ":" in host else "0.0.0.0")
    return any(is_locked(_lock_file((each, port), token)) for each in hosts)
