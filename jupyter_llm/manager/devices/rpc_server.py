"""Runs llama.cpp's RPC server, in a child process."""

from __future__ import annotations

import contextlib
import json
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

from ...core.findings import error
from ...core.process import describe_exit, python_command, spawn
from ...hardware.host import default_threads
from .inventory import choose_cards, inventory, pin


def _bindable(host: str, port: int) -> tuple[str, int]:
    """The engine neither resolves names, nor picks a port, nor says why it cannot listen."""
    try:
        with socket.create_server((socket.gethostbyname(host), port)) as trial:
            address, chosen = trial.getsockname()
            return address, chosen
    except OSError as problem:
        summary = f"Cannot listen on {host}:{port}: {problem.strerror}."
        raise error("invalid-argument", summary, fix="Choose another `--host` (IPv4) or `--port`.") from None


@contextlib.contextmanager
def rpc_server(
    host: str, port: int, gpu: str | list[str] | None, threads: int | None
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yields its endpoint and process once it listens."""
    devices = inventory()
    if "RPC" not in devices.survey.backends:
        raise error("rpc-unavailable")
    cards = [] if gpu else devices.preferred
    if isinstance(gpu, list):
        cards = choose_cards(devices, gpu)
    environment, names = pin([(card.uuid, card.engine_name) for card in cards])
    host, port = _bindable(host, port)
    arguments = {"endpoint": f"{host}:{port}", "threads": threads or default_threads(), "names": names}
    command = python_command("jupyter_llm.worker.jobs", "serve_rpc", json.dumps(arguments))
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the child goes too
    with spawn(command, environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as child:
        try:
            while not _answers("127.0.0.1" if host == "0.0.0.0" else host, port):
                if child.poll() is not None:
                    raise error(
                        "rpc-unreachable",
                        "The RPC server did not start.",
                        describe_exit(child.returncode),
                        "See its output above.",
                    )
                time.sleep(0.05)
            yield f"{host}:{port}", child
        finally:
            child.kill()
            signal.signal(signal.SIGTERM, previous)


def _answers(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False
