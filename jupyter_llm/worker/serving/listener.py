"""Accepts connections and moves their messages. A slow or silent peer holds up only its own two threads."""

from __future__ import annotations

import contextlib
import os
import queue
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...core.runtime import short_temp_dir
from ...protocol import framing
from ...protocol.framing import Message
from ...protocol.record import SOCKET_FOLDER_PREFIX, WorkerFiles
from ..tasks.task import Ticket

_MAX_SOCKET_PATH = 100
MAX_CONNECTIONS = 256


def listen(files: WorkerFiles) -> tuple[socket.socket, str | int]:
    if sys.platform == "win32" or not hasattr(socket, "AF_UNIX"):  # the handshake is what keeps other users out
        server = socket.create_server(("127.0.0.1", 0), backlog=128)
        return server, server.getsockname()[1]
    path = files.path("sock")
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        path = Path(tempfile.mkdtemp(prefix=SOCKET_FOLDER_PREFIX, dir=short_temp_dir()), "sock")
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    path.chmod(0o600)
    server.listen(128)
    return server, str(path)


class Peer:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self.holder: Message | None = None
        self.tickets: dict[int, Ticket] = {}

    def send(self, message: Message) -> None:
        self._outbox.put(message)

    def hang_up(self) -> None:
        """Close, once everything queued has been sent."""
        self._outbox.put(None)

    def join(self, deadline: float) -> None:
        self._writer.join(max(0, deadline - time.monotonic()))

    def serve(self, secret: str, receive: Callable[[Peer, Message], None]) -> None:
        try:
            reader = framing.handshake(self._socket, secret, as_worker=True)
            self._writer.start()
            while True:
                receive(self, reader.read())
        except (OSError, KeyError, TypeError):  # gone, or not speaking our protocol
            self.hang_up()
            framing.close(self._socket)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                try:
                    batch = [self._outbox.get(timeout=framing.HEARTBEAT_SECONDS)]
                except queue.Empty:
                    batch = [{"event": "heartbeat"}]
                while not self._outbox.empty():
                    batch.append(self._outbox.get())
                self._socket.sendall(b"".join(framing.encode(message, limit=None) for message in batch if message))
                if None in batch:
                    break
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)


def accept(
    server: socket.socket,
    secret: str,
    receive: Callable[[Peer, Message], None],
    leave: Callable[[Peer], None],
) -> None:
    places = threading.BoundedSemaphore(MAX_CONNECTIONS)

    def serve(sock: socket.socket) -> None:
        peer = Peer(sock)
        try:
            peer.serve(secret, receive)
        finally:
            leave(peer)
            places.release()

    while True:
        try:
            sock, _ = server.accept()
        except OSError:  # out of descriptors, for now
            time.sleep(0.1)
            continue
        if places.acquire(blocking=False):
            threading.Thread(target=serve, args=(sock,), daemon=True).start()
        else:
            sock.close()
