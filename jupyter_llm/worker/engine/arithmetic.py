"""Run in a child process: has one device of an engine multiply matrices, and checks the answer.

An engine can list a card and yet have no code for it, which shows only when a kernel runs. The signatures are from
llama.h, ggml.h, ggml-alloc.h and ggml-backend.h.
"""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path
from typing import Any

_pointer = ctypes.c_void_p
_size = ctypes.c_size_t
_int64 = ctypes.c_int64
_F32 = 0
_SIDE = 64  # large enough that CUDA hands the product to cuBLAS, while the sum is the engine's own kernel
_GRAPH_BYTES = 1 << 20


class _ContextParameters(ctypes.Structure):
    _fields_ = (("size", _size), ("buffer", _pointer), ("no_alloc", ctypes.c_bool))


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "llama_backend_init": (None,),
    "ggml_init": (_pointer, _ContextParameters),
    "ggml_backend_init_by_name": (_pointer, ctypes.c_char_p, ctypes.c_char_p),
    "ggml_new_tensor_2d": (_pointer, _pointer, ctypes.c_int, _int64, _int64),
    "ggml_mul_mat": (_pointer, _pointer, _pointer, _pointer),
    "ggml_add": (_pointer, _pointer, _pointer, _pointer),
    "ggml_new_graph": (_pointer, _pointer),
    "ggml_build_forward_expand": (None, _pointer, _pointer),
    "ggml_backend_alloc_ctx_tensors": (_pointer, _pointer, _pointer),
    "ggml_backend_tensor_set": (None, _pointer, _pointer, _size, _size),
    "ggml_backend_tensor_get": (None, _pointer, _pointer, _size, _size),
    "ggml_backend_graph_compute": (ctypes.c_int, _pointer, _pointer),
}


def _bind(folder: Path) -> dict[str, Any]:
    if sys.platform == "win32":  # there, a library's handle does not reach the libraries that it depends on
        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        libraries = [
            ctypes.CDLL(str(path), winmode=0) for path in (*folder.glob("*llama.dll"), *folder.glob("*ggml*.dll"))
        ]
    else:
        libraries = [ctypes.CDLL(str(path)) for path in (*folder.glob("libllama.so"), *folder.glob("libllama.dylib"))]
    functions = {}
    for name, (result, *arguments) in _SIGNATURES.items():
        library = next(library for library in libraries if hasattr(library, name))
        functions[name] = getattr(library, name)
        functions[name].restype = result
        functions[name].argtypes = arguments
    return functions


def main() -> None:
    engine = _bind(Path(sys.argv[1]))
    device = sys.argv[2]
    engine["llama_backend_init"]()
    backend = engine["ggml_backend_init_by_name"](device.encode(), None)
    if not backend:
        sys.exit(f"{device} did not start")
    context = engine["ggml_init"](_ContextParameters(_GRAPH_BYTES, None, True))
    twos = engine["ggml_new_tensor_2d"](context, _F32, _SIDE, _SIDE)
    answer = engine["ggml_add"](context, engine["ggml_mul_mat"](context, twos, twos), twos)
    graph = engine["ggml_new_graph"](context)
    engine["ggml_build_forward_expand"](graph, answer)
    if not engine["ggml_backend_alloc_ctx_tensors"](context, backend):
        sys.exit(f"{device} is out of memory")

    values = (ctypes.c_float * _SIDE**2)(*[2.0] * _SIDE**2)
    engine["ggml_backend_tensor_set"](twos, values, 0, ctypes.sizeof(values))
    status = engine["ggml_backend_graph_compute"](backend, graph)
    engine["ggml_backend_tensor_get"](answer, values, 0, ctypes.sizeof(values))
    if status or set(values) != {2 * 2 * _SIDE + 2}:
        sys.exit(f"{device} gave a wrong answer to a matrix product (status {status})")
