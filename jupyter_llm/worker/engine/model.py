"""A loaded model: batches in, logits out."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import llama_cpp as lib
import numpy as np
import numpy.typing as npt

from ...core.findings import error
from ...core.options import BATCH
from ...protocol.record import EXPERT_TENSORS, Layout
from . import ggml
from .step import AnyRun, EncodedTile, Step, TokenRun

Logits = npt.NDArray[np.float32]

EMBEDDED_AT_ONCE = 16
_LEAST_CTX = 256  # a context smaller than its count of outputs makes the engine abort
SPARE_OUTPUTS = 32  # for guesses and scoring. The compute buffer grows with outputs times the vocabulary
_BF16 = 30  # the one type of cache that llama-cpp-python has no constant for
_NO_ROOM = 1
_ABORTED = 2


class EngineError(Exception):
    """The engine refused. Its log says why."""


class PoolError(Exception):
    """The KV pool could not do what the scheduler expected of it."""


class AbortedError(Exception):
    """The caller gave up on a step."""


class _BufferOverride(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def max_outputs(parallel: int) -> int:
    return parallel + SPARE_OUTPUTS


def _ggml_type(name: str) -> int:
    return _BF16 if name == "bf16" else int(getattr(lib, f"GGML_TYPE_{name.upper()}"))


def _experts_in_ram(layout: Layout) -> bytes:
    """A pattern for the tensors that stay behind when their layer is offloaded."""
    if not layout.expert_layers_in_ram:
        return b"^$"
    layers = "|".join(map(str, layout.expert_layers_in_ram))
    return rf"blk\.({layers}){EXPERT_TENSORS}".encode()


def native_path(path: str) -> bytes:
    return path.encode() if os.name == "nt" else os.fsencode(path)


def _bytes_at(data: npt.NDArray[np.uint8]) -> Any:
    return data.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


def load_vocabulary(path: str) -> Any:
    params = lib.llama_model_default_params()
    params.vocab_only = True
    if not (model := lib.llama_model_load_from_file(native_path(path), params)):
        raise EngineError
    return model


def quantise(source: str, target: str, file_type: int, threads: int) -> None:
    ggml.start(needs_cards=False)
    params = lib.llama_model_quantize_default_params()
    params.ftype = file_type
    params.nthread = threads
    if lib.llama_model_quantize(native_path(source), native_path(target), ctypes.byref(params)):
        raise EngineError


class Engine:
    def __init__(
        self,
        path: str,
        layout: Layout,
        *,
        dry: bool = False,
        mlock: bool = False,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        """Loads the weights; `open` then makes the context. A dry run allocates neither."""
        self.devices = [ggml.open_device(offload) for offload in layout.offloads]
        self.device_names = [ggml.device_name(device) for device in self.devices]
        # The engine keeps pointers to these.
        self._device_array = (ctypes.c_void_p * (len(self.devices) + 1))(*self.devices)
        self._split = (ctypes.c_float * lib.llama_max_devices())(*(offload.layers for offload in layout.offloads))
        self._overrides = (_BufferOverride * 2)(_BufferOverride(_experts_in_ram(layout), ggml.host_buffer_type()))
        self._progress = lib.llama_progress_callback(lambda done, _: bool(progress and progress(done)) or True)

        params = lib.llama_model_default_params()
        params.devices = ctypes.cast(self._device_array, ctypes.c_void_p)
        params.tensor_split = self._split
        params.n_gpu_layers = layout.gpu_layers
        params.progress_callback = self._progress
        params.no_alloc = dry
        # Any override turns off the engine's pipelining, which would copy its inputs four times to no purpose:
        # each of our steps is a single batch.
        params.tensor_buft_overrides = ctypes.cast(self._overrides, ctypes.c_void_p)
        # A mapped file is shared by all users of the machine. But the engine reports the span that it maps,
        # not what it uses, so with a discrete device the CPU's share is read instead.
        if not dry and all(name.startswith("MTL") for name in self.device_names):
            params.load_mode = lib.LLAMA_LOAD_MODE_MMAP_MLOCK if mlock else lib.LLAMA_LOAD_MODE_MMAP
        else:
            params.load_mode = lib.LLAMA_LOAD_MODE_MLOCK if mlock else lib.LLAMA_LOAD_MODE_NONE
        self.model: Any = lib.llama_model_load_from_file(native_path(path), params)
        if not self.model:
            raise EngineError
        self._adapter: Any = None
        self.context: Any = None
        self._batch: Any = None
        self.vocabulary_size = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(self.model))
        self.weights_size = lib.llama_model_size(self.model)
        self.window = lib.llama_model_n_swa(self.model)
        self.rewinds = not (lib.llama_model_is_recurrent(self.model) or lib.llama_model_is_hybrid(self.model))
        template = lib.llama_model_chat_template(self.model, None)
        self.template = template.decode(errors="replace") if template else None
        template = lib.llama_model_chat_template(self.model, b"rerank")
        self.rerank_template = template.decode(errors="replace") if template else None

    def load_adapter(self, path: str) -> None:
        """Load a LoRA adapter, before `open`. Each tensor goes to the device of the weights that it changes."""
        self._adapter = lib.llama_adapter_lora_init(self.model, native_path(path))
        if not self._adapter:
            raise EngineError

    def open(self, layout: Layout, threads: int = 1) -> None:
        if self.context:
            lib.llama_batch_ext_free(self._batch)
            lib.llama_free(self.context)
        params = lib.llama_context_default_params()
        params.n_ctx = max(layout.ctx, _LEAST_CTX)
        params.n_seq_max = layout.parallel + 1
        params.n_batch = params.n_ubatch = BATCH
        params.n_outputs_max = params.n_outputs_max_per_seq = max_outputs(layout.parallel)
        if layout.embeds:  # a text must fit in one batch
            longest = min(params.n_ctx, lib.llama_model_n_ctx_train(self.model))
            # The engine aborts unless the sequences divide the batch.
            params.n_seq_max = EMBEDDED_AT_ONCE
            params.n_batch = params.n_ubatch = longest - longest % EMBEDDED_AT_ONCE
            params.embeddings = True
            if layout.ranks:
                params.pooling_type = lib.LLAMA_POOLING_TYPE_RANK
            params.n_outputs_max = 0
            params.n_outputs_max_per_seq = 0
        params.n_threads = params.n_threads_batch = threads
        params.type_k = params.type_v = _ggml_type(layout.kv_type)
        params.kv_unified = True
        params.swa_full = False
        params.no_perf = True
        self.context = lib.llama_init_from_model(self.model, params)
        if not self.context:
            raise EngineError
        self.batch_size = lib.llama_n_batch(self.context)
        self._memory: Any = lib.llama_get_memory(self.context)
        self._batch = lib.llama_batch_ext_init(self.context)
        if self._adapter:
            adapters = (lib.llama_adapter_lora_p_ctypes * 1)(self._adapter)
            if lib.llama_set_adapters_lora(self.context, adapters, 1, (ctypes.c_float * 1)(1)):
                raise EngineError
            self.warm_up(0)  # the compute buffers grow at the next step, and the caller is about to measure them

    def use_threads(self, threads: int) -> None:
        """Use this many threads from the next step on."""
        if threads != lib.llama_n_threads(self.context):
            lib.llama_set_n_threads(self.context, threads, threads)

    def close(self) -> None:
        lib.llama_free(self.context)
        lib.llama_model_free(self.model)

    @property
    def can_abort(self) -> bool:
        """Whether a step can be abandoned: only the CPU stops part-way, and only a plain cache is left as it was."""
        return not self.device_names and self.rewinds and not self.window

    def run(self, step: Step[AnyRun], give_up: Callable[[], bool] | None = None) -> list[range]:
        """Apply a step. Returns, for each chunk, the rows that hold its logits. `give_up` is asked all along."""
        if step.reset and self._memory:  # an encoder has none
            lib.llama_memory_clear(self._memory, False)
        for edit in step.edits:
            if edit.source is not None:
                lib.llama_memory_seq_rm(self._memory, edit.slot, -1, -1)
                lib.llama_memory_seq_cp(self._memory, edit.source, edit.slot, -1, -1)
            if not lib.llama_memory_seq_rm(self._memory, edit.slot, edit.length - edit.lag, -1):
                self.rewinds = False
                raise PoolError
        if not give_up:  # which spares each operation a call into Python
            return self._process(step.chunks)
        lib.llama_set_abort_callback(self.context, callback := lib.ggml_abort_callback(lambda _: give_up()), None)
        try:
            return self._process(step.chunks)
        finally:
            lib.llama_set_abort_callback(self.context, type(callback)(), None)

    def _process(self, chunks: Sequence[TokenRun]) -> list[range]:
        """Compute the tiles and then the text, as not every model takes embeddings and tokens in one batch."""
        for chunk in chunks:
            if chunk.tile:
                self._process_tile(chunk, chunk.tile)
        batch = self._batch
        position = lib.llama_pos()
        pointer = ctypes.byref(position)
        rows = []
        row = 0
        lib.llama_batch_ext_clear(batch)
        for chunk in chunks:
            if chunk.tile:
                rows.append(range(0))
                continue
            for position.value, token in enumerate(chunk.tokens, chunk.start - chunk.lag):
                lib.llama_batch_ext_add_token(batch, chunk.slot, token)
                lib.llama_batch_ext_set_pos(batch, row, pointer)
                row += 1
            rows.append(range(row - chunk.outputs, row))
            for wanted in rows[-1]:
                lib.llama_batch_ext_set_output_logits(batch, wanted, True)
        if row:
            self._decode()
        return rows

    def _process_tile(self, chunk: TokenRun, tile: EncodedTile) -> None:
        lib.llama_batch_ext_clear(self._batch)
        for row in range(len(chunk.tokens)):
            index = chunk.start - tile.start + row
            values = tile.embeddings[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
            embedding = lib.llama_embd(values, 1, tile.embeddings.shape[1])
            if lib.llama_batch_ext_add_embd(self._batch, chunk.slot, embedding) < 0:
                raise EngineError("the batch refused an image's embedding")
            coordinates = tile.coordinates[index].ctypes.data_as(ctypes.POINTER(lib.llama_pos))
            lib.llama_batch_ext_set_pos(self._batch, row, coordinates)
        lib.llama_set_causal_attn(self.context, tile.causal)
        try:
            self._decode()
        finally:
            lib.llama_set_causal_attn(self.context, True)

    def _decode(self) -> None:
        status = lib.llama_process(self.context, lib.LLAMA_PROCESS_TYPE_DECODE, self._batch)
        if status == _ABORTED:
            raise AbortedError
        if status == _NO_ROOM:
            raise PoolError
        if status:
            raise EngineError(f"llama_process returned {status}")
        lib.llama_synchronize(self.context)  # a GPU works on in the background, and the caller times this

    def metadata(self, key: str) -> str | None:
        length = lib.llama_model_meta_val_str(self.model, key.encode(), None, 0)
        if length < 0:
            return None
        text = ctypes.create_string_buffer(length + 1)
        lib.llama_model_meta_val_str(self.model, key.encode(), text, len(text))
        return text.value.decode(errors="replace")

    def warm_up(self, token: int) -> None:
        """Compute one token, as a GPU without kernels or a CPU without instructions for this build fails only then."""
        self.run(Step(chunks=[TokenRun(0, 0, [token], 1)]))
        self.run(Step[TokenRun](reset=True))

    def embed(self, texts: list[list[int]]) -> list[Logits]:
        """One vector for each text, pooled as the model's file says."""
        self.run(Step(reset=True, chunks=[TokenRun(n, 0, tokens, len(tokens)) for n, tokens in enumerate(texts)]))
        width = 1 if self.ranks else lib.llama_model_n_embd_out(self.model)  # of several classes, the first counts
        return [np.array(lib.llama_get_embeddings_seq(self.context, n)[:width], np.float32) for n in range(len(texts))]

    @property
    def pools(self) -> bool:
        pooling = lib.llama_pooling_type(self.context)
        return pooling in (lib.LLAMA_POOLING_TYPE_MEAN, lib.LLAMA_POOLING_TYPE_CLS, lib.LLAMA_POOLING_TYPE_LAST)

    @property
    def ranks(self) -> bool:
        return bool(lib.llama_pooling_type(self.context) == lib.LLAMA_POOLING_TYPE_RANK)

    def earliest(self, slot: int) -> int:
        return max(0, lib.llama_memory_seq_pos_min(self._memory, slot))

    def state_size(self, slot: int) -> int:
        return int(lib.llama_state_seq_get_size(self.context, slot))

    def state(self, slot: int) -> memoryview:
        """A copy of all that the slot holds, from whichever devices."""
        data = np.empty(self.state_size(slot), np.uint8)
        size = lib.llama_state_seq_get_data(self.context, _bytes_at(data), len(data), slot)
        return data[:size].data

    def set_state(self, slot: int, state: memoryview) -> bool:
        """Load a state into an empty slot. Returns False, and leaves it empty, if the engine refuses."""
        data = np.frombuffer(state, np.uint8)
        if lib.llama_state_seq_set_data(self.context, _bytes_at(data), len(data), slot):
            return True
        lib.llama_memory_seq_rm(self._memory, slot, -1, -1)
        return False

    def logits(self, row: int) -> Logits:
        """The engine's own array: valid until the next step."""
        address = ctypes.addressof(lib.llama_get_logits_ith(self.context, row).contents)
        logits = np.frombuffer((ctypes.c_float * self.vocabulary_size).from_address(address), np.float32)
        if math.isnan(logits[0]):  # a NaN in any layer reaches all of them
            raise error("not-a-number")
        return logits
