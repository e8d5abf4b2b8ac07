"""Length-prefixed JSON over a socket, after a mutual proof of a secret."""

from __future__ import annotations

import hmac
import json
import os
import socket
import struct
import time

from ..core.json_values import JsonObject
from ..core.units import MIB

VERSION = 7
MAX_REQUEST = 64 * MIB
MAX_EVENT = (1 << 32) - 1  # all that the prefix can say: a client takes whatever it has asked for
HEARTBEAT_SECONDS = 2.0
HANDSHAKE_SECONDS = 10.0
_MAX_HANDSHAKE_FRAME = 1024
_LENGTH = struct.Struct("<I")


def encode(frame: JsonObject) -> bytes:
    body = json.dumps(frame, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    return _LENGTH.pack(len(body)) + body


class FrameReader:
    """Reads frames from a socket. A timeout loses nothing: call `read` again."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._buffer = bytearray()

    def read(self, limit: int, deadline: float | None = None) -> JsonObject:
        while (frame := self._take(limit)) is None:
            if deadline is not None:
                self._socket.settimeout(max(0.001, deadline - time.monotonic()))
            if not (data := self._socket.recv(1 << 16)):
                raise ConnectionError("the peer closed the connection")
            self._buffer += data
        return frame

    def _take(self, limit: int) -> JsonObject | None:
        if len(self._buffer) < _LENGTH.size:
            return None
        (size,) = _LENGTH.unpack_from(self._buffer)
        if size > limit:
            raise ConnectionError("the peer sent an oversized frame")
        end = _LENGTH.size + size
        if len(self._buffer) < end:
            return None
        try:
            frame = json.loads(self._buffer[_LENGTH.size : end])
        except (ValueError, RecursionError):
            frame = None
        if not isinstance(frame, dict):
            raise ConnectionError("the peer sent a malformed frame")
        del self._buffer[:end]
        return frame


def handshake(sock: socket.socket, secret: str, *, as_worker: bool) -> FrameReader:
    """Each side proves that it knows the secret without sending it. Raises OSError otherwise."""

    def proof(by_worker: bool, nonce: object) -> bytes:
        return hmac.new(secret.encode(), f"{by_worker}:{nonce!a}".encode(), "sha256").hexdigest().encode()

    reader = FrameReader(sock)
    nonce = os.urandom(16).hex()
    deadline = time.monotonic() + HANDSHAKE_SECONDS
    sock.sendall(encode({"version": VERSION, "nonce": nonce}))
    greeting = reader.read(_MAX_HANDSHAKE_FRAME, deadline)
    if greeting.get("version") != VERSION:
        raise ConnectionError("the peer speaks another protocol version")
    sock.sendall(encode({"proof": proof(as_worker, greeting.get("nonce")).decode()}))
    claimed = str(reader.read(_MAX_HANDSHAKE_FRAME, deadline).get("proof")).encode(errors="replace")
    if not hmac.compare_digest(claimed, proof(not as_worker, nonce)):
        raise ConnectionError("the peer does not know the secret")
    sock.settimeout(None)
    return reader


def close(sock: socket.socket) -> None:
    """Close, and wake any thread that is blocked on the socket."""
    try:
        sock.shutdown(socket.SHUT_RDWR)
    except OSError:
        pass  # already disconnected
    finally:
        sock.close()
