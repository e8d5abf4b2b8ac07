"""Accepts connections and moves their frames. A slow or silent peer holds up only its own two threads."""

from __future__ import annotations

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable

from ...core.findings import LLMError
from ...protocol import codec, framing
from ...protocol.events import Event, Failed, Heartbeat, News
from ...protocol.requests import Holder, Request
from ..tasks.task import Ticket

MAX_CONNECTIONS = 256


class Peer:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._outbox: queue.SimpleQueue[tuple[int, Event] | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self.holder: Holder | None = None
        self.named_ctx = 0
        self.prompt_cache = 0
        self.tickets: dict[int, Ticket] = {}

    def send(self, number: int, event: Event) -> None:
        self._outbox.put((number, event))

    def tell(self, news: News) -> None:
        self.send(0, news)

    def hang_up(self) -> None:
        """Close, once everything queued has been sent."""
        self._outbox.put(None)

    def join(self, deadline: float) -> None:
        self._writer.join(max(0, deadline - time.monotonic()))

    def serve(self, secret: str, receive: Callable[[Peer, int, Request], None]) -> None:
        try:
            reader = framing.handshake(self._socket, secret, as_worker=True)
            self._writer.start()
            while True:
                frame = reader.read(framing.MAX_REQUEST)
                number = frame.get("id")
                if not isinstance(number, int):
                    raise ConnectionError("the peer sent a frame with no id")
                try:
                    receive(self, number, codec.decode_request(frame))
                except LLMError as problem:
                    self.send(number, Failed(problem.finding))
        except OSError:  # gone, or not speaking our protocol
            self.hang_up()
            framing.close(self._socket)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                try:
                    batch = [self._outbox.get(timeout=framing.HEARTBEAT_SECONDS)]
                except queue.Empty:
                    batch = [(0, Heartbeat())]
                while not self._outbox.empty():
                    batch.append(self._outbox.get())
                self._socket.sendall(b"".join(codec.encode_event(*entry) for entry in batch if entry))
                if None in batch:
                    break
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)


class Listener:
    def __init__(
        self, secret: str, receive: Callable[[Peer, int, Request], None], leave: Callable[[Peer], None]
    ) -> None:
        self._secret = secret
        self._receive = receive
        self._leave = leave
        self._free_connections = threading.BoundedSemaphore(MAX_CONNECTIONS)

    def accept_on(self, server: socket.socket) -> None:
        """Accept connections in the background, until that socket is closed."""
        threading.Thread(target=self._accept, args=(server,), daemon=True).start()

    def _accept(self, server: socket.socket) -> None:
        while server.fileno() != -1:
            try:
                sock, _ = server.accept()
            except OSError:  # closed, or out of descriptors for now
                time.sleep(0.1)
                continue
            if self._free_connections.acquire(blocking=False):
                threading.Thread(target=self._serve, args=(sock,), daemon=True).start()
            else:
                sock.close()

    def _serve(self, sock: socket.socket) -> None:
        peer = Peer(sock)
        try:
            peer.serve(self._secret, self._receive)
        finally:
            self._leave(peer)
            self._free_connections.release()
