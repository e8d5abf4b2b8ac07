"""Requests and events as frames. Each travels with its request's id; news about the worker has the id 0."""

from __future__ import annotations

from typing import Any, cast

import msgspec

from ..core.findings import invalid
from ..core.json_values import JsonObject
from ..core.units import format_size, shorten
from . import framing
from .events import Event
from .requests import Request


class _RequestFrame(msgspec.Struct, forbid_unknown_fields=True):
    id: int
    request: Request


class _EventFrame(msgspec.Struct, forbid_unknown_fields=True):
    id: int
    event: Event


def _encode(frame: _RequestFrame | _EventFrame) -> bytes:
    # Not msgspec's own JSON, which has no place for a lone surrogate or an infinite keep_alive.
    return framing.encode(cast(Any, msgspec.to_builtins(frame, str_keys=True)))


def encode_request(number: int, request: Request) -> bytes:
    frame = _encode(_RequestFrame(number, request))
    if len(frame) > framing.MAX_REQUEST:
        summary = f"The request is {format_size(len(frame))}; the limit is {format_size(framing.MAX_REQUEST)}."
        raise invalid(summary, "Send less at once.")
    return frame


def encode_event(number: int, event: Event) -> bytes:
    return _encode(_EventFrame(number, event))


def decode_request(frame: JsonObject) -> Request:
    try:
        return msgspec.convert(frame, _RequestFrame, str_keys=True).request
    except (msgspec.ValidationError, UnicodeError) as problem:
        summary = f"The worker does not understand this request: {shorten(str(problem), 200)}."
        raise invalid(summary, "After an upgrade, run `jupyter llm stop --all` and restart the kernel.") from None


def decode_event(frame: JsonObject) -> tuple[int, Event]:
    try:
        decoded = msgspec.convert(frame, _EventFrame, str_keys=True)
    except msgspec.ValidationError as problem:
        raise ConnectionError(f"the worker sent a malformed event: {problem}") from None
    return decoded.id, decoded.event
