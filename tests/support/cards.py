"""CUDA cards for a test: the machine's own if the engine can use any, and otherwise simulated ones."""

import contextlib
import functools
import os
import subprocess
import sys

import pytest

import jupyter_llm as llm
from jupyter_llm.core.units import MIB
from tests.support import simulated_gpus

# Allocates through the engine, so that it works on both kinds of card. It holds the memory until its input closes.
_OCCUPANT = """
import ctypes, sys, llama_cpp
llama_cpp.llama_backend_init()
ggml, pointer, size = llama_cpp.llama_cpp._lib, ctypes.c_void_p, ctypes.c_size_t
ggml.ggml_backend_dev_by_name.restype = ggml.ggml_backend_dev_buffer_type.restype = pointer
ggml.ggml_backend_buft_alloc_buffer.restype = pointer
card, free, total = pointer(ggml.ggml_backend_dev_by_name(b"CUDA0")), size(), size()
ggml.ggml_backend_dev_memory(card, ctypes.byref(free), ctypes.byref(total))
kind = pointer(ggml.ggml_backend_dev_buffer_type(card))
print(bool(ggml.ggml_backend_buft_alloc_buffer(kind, size(free.value - int(sys.argv[1])))), flush=True)
sys.stdin.read()
"""


def cuda_cards():
    return [device for device in llm.devices() if device.usable and device.engine_name.startswith("CUDA")]


@functools.cache
def has_real_cards():
    return bool(cuda_cards())


def simulate(patch, ledger, **how):
    if has_real_cards():
        pytest.skip("this needs cards of a certain shape, and an engine with real CUDA cannot be given simulated ones")
    if not simulated_gpus.can_be_built() and not os.environ.get("CI"):
        pytest.skip("needs a CUDA card, or Linux and nvcc to simulate one")
    simulated_gpus.use(patch, ledger, **how)
    return cuda_cards()


def real_or_simulated(patch, ledger):
    return cuda_cards() if has_real_cards() else simulate(patch, ledger)


@contextlib.contextmanager
def occupied(card, leaving_mebibytes):
    """Someone else's process takes all of a card but this much. Gives its pid."""
    command = [sys.executable, "-c", _OCCUPANT, str(leaving_mebibytes * MIB)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": card.uuid}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as occupant:
        assert occupant.stdout.readline().strip() == b"True"
        yield occupant.pid
