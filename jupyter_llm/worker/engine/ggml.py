"""The engine's log and its devices."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import llama_cpp as lib

from ...core.findings import error
from ...protocol.record import Offload

_pointer = ctypes.c_void_p
_size = ctypes.c_size_t
_text = ctypes.c_char_p
_CPU = 0
_GPU = 1
_INTEGRATED_GPU = 2
_WARN = 3
_CHATTER = (b"llama_graph_n_input_tensors:", b"create_tensor: loading")  # thousands of lines, which we never read
# llama-cpp-python does not bind ggml, so these are declared here, from ggml-backend.h and ggml-rpc.h.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "reg_count": (_size,),
    "reg_get": (_pointer, _size),
    "reg_name": (_text, _pointer),
    "reg_dev_count": (_size, _pointer),
    "reg_dev_get": (_pointer, _pointer, _size),
    "register": (None, _pointer),
    "dev_count": (_size,),
    "dev_get": (_pointer, _size),
    "dev_by_name": (_pointer, _text),
    "dev_by_type": (_pointer, ctypes.c_int),
    "dev_name": (_text, _pointer),
    "dev_description": (_text, _pointer),
    "dev_type": (ctypes.c_int, _pointer),
    "dev_get_props": (None, _pointer, _pointer),
    "dev_buffer_type": (_pointer, _pointer),
    "rpc_add_server": (_pointer, _text),
    "rpc_start_server": (None, _text, _text, _size, _size, _pointer),
}


class _Properties(ctypes.Structure):
    _fields_ = (
        ("name", _text),
        ("description", _text),
        ("free", _size),
        ("total", _size),
        ("type", ctypes.c_int),
        ("bus", _text),
        ("capabilities", ctypes.c_char * 64),
    )


@functools.cache
def _ggml(name: str) -> Callable[..., Any]:
    # On Windows a library's handle does not reach the libraries that it depends on.
    folder, main_library = lib.llama_cpp._base_path, lib.llama_cpp._lib  # noqa: SLF001
    libraries = [main_library, *(ctypes.CDLL(str(path)) for path in folder.glob("*ggml*.dll"))]
    for library in libraries:
        if function := getattr(library, f"ggml_backend_{name}", None):
            function.restype, *function.argtypes = _SIGNATURES[name]
            return function  # type: ignore[no-any-return]
    cause = "rpc-unavailable" if name.startswith("rpc") else "shared-library-load-failed"
    raise error(cause, evidence=f"no ggml_backend_{name}")


class EngineLog:
    """Sends the engine's words to stderr, and keeps them while memory is being allocated."""

    def __init__(self) -> None:
        self._kept: list[bytes] | None = []
        self.muted = False
        self.callback = lib.llama_log_callback(self._receive)

    def _receive(self, level: int, text: bytes, _: object) -> None:
        if self.muted or text.startswith(_CHATTER):
            return
        if self._kept is not None:
            self._kept.append(text)
        elif level < _WARN:
            return
        with contextlib.suppress(OSError):
            os.write(2, text)

    def take(self) -> str:
        """The lines kept since the last call. Later ones are kept too, even after `quieten`."""
        text = b"".join(self._kept or []).decode(errors="replace")
        self._kept = []
        return text

    def quieten(self) -> None:
        self._kept = None


LOG = EngineLog()


def start(*, needs_cards: bool) -> EngineLog:
    """Start the engine, before any other call to it.

    A GPU build complains when it finds no card, even if we hid them all. Where none is needed, that is kept out of the
    log, or it would be taken for the cause of whatever fails later.
    """
    lib.llama_log_set(LOG.callback, None)
    LOG.muted = not needs_cards
    lib.llama_backend_init()
    _ggml("dev_count")()  # backends look for their devices when first asked
    LOG.muted = False
    return LOG


def _describe(device: int, measure: bool) -> dict[str, Any]:
    name = device_name(device)
    description = {"name": name, "description": _ggml("dev_description")(device).decode(errors="replace")}
    description["integrated"] = _ggml("dev_type")(device) == _INTEGRATED_GPU
    if not measure and name.startswith("CUDA"):  # asking takes memory on a card that may be someone else's
        return description
    _ggml("dev_get_props")(device, ctypes.byref(found := _Properties()))
    return {**description, "free": found.free, "total": found.total, "bus": (found.bus or b"").decode()}


def _gpus() -> list[int]:
    every = map(_ggml("dev_get"), range(_ggml("dev_count")()))
    return [device for device in every if _ggml("dev_type")(device) in (_GPU, _INTEGRATED_GPU)]


def survey(measure_cuda: bool) -> dict[str, Any]:
    start(needs_cards=True)
    return {
        "backends": [_ggml("reg_name")(_ggml("reg_get")(n)).decode() for n in range(_ggml("reg_count")())],
        "devices": [_describe(device, measure_cuda) for device in _gpus()],
        "features": lib.llama_print_system_info().decode(),
    }


def _remote_devices(endpoint: str) -> list[int]:
    if not (server := _ggml("rpc_add_server")(endpoint.encode())):
        raise error("rpc-unreachable", f"{endpoint} did not answer as an RPC server of this engine version.")
    _ggml("register")(server)
    return [_ggml("reg_dev_get")(server, n) for n in range(_ggml("reg_dev_count")(server))]


def survey_remote(endpoint: str) -> list[dict[str, Any]]:
    start(needs_cards=False)
    return [_describe(device, True) for device in _remote_devices(endpoint)]


def open_device(offload: Offload) -> int:
    """The engine's handle for one of a layout's devices."""
    target = offload.target
    if target.endpoint:
        return _remote_devices(target.endpoint)[target.remote_index]
    return _local_device(offload.engine_name, target.label)


def _local_device(name: str, label: str) -> int:
    device = _ggml("dev_by_name")(name.encode())
    if not device:
        raise error("backend-not-loaded", f"The engine does not see {label} in the worker.")
    return int(device)


def device_name(device: int) -> str:
    return str(_ggml("dev_name")(device).decode())


def host_buffer_type() -> int:
    return int(_ggml("dev_buffer_type")(_ggml("dev_by_type")(_CPU)))


def serve_rpc(endpoint: str, threads: int, names: list[str]) -> None:
    """Offers the named GPUs, or if there are none the CPU. Returns only if it cannot listen."""
    start(needs_cards=bool(names)).quieten()
    devices = [_local_device(name, name) for name in names] or [_ggml("dev_by_type")(_CPU)]
    _ggml("rpc_start_server")(endpoint.encode(), None, threads, len(devices), (_pointer * len(devices))(*devices))
