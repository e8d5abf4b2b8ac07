"""The encoder that turns images into embeddings: the engine's mtmd. Import it only for a model that has one."""

from __future__ import annotations

import contextlib
import ctypes
import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import llama_cpp as lib
import numpy as np
import numpy.typing as npt
from llama_cpp import mtmd_cpp as mtmd
from PIL import Image

from ...core.findings import error
from ...files.header import read_header
from ...protocol.messages import ImagePart
from ...protocol.record import ProjectorLayout
from . import ggml
from .model import Engine, EngineError, native_path
from .tiles import Embeddings, Piece, Tile

_TEXT_CHUNK = 0
_NODES_BETWEEN_PAUSES = 4
_KEPT_IMAGES = 4  # that have been cut into tiles, some of which are still to be encoded
_NOTICEABLE_SHRINKING = 1.5  # in area; any image is rounded to whole tokens
_LARGEST_IMAGE = ImagePart(b"", 2048, 2048)


class Projector:
    def __init__(self, engine: Engine, layout: ProjectorLayout, threads: int, *, is_reduced: bool = False) -> None:
        """`is_reduced` says that our default gives an image fewer tokens than the model would."""
        mtmd.mtmd_log_set(ggml.LOG.callback, None)
        self._width = lib.llama_model_n_embd_inp(engine.model)
        self._pauses = _Pauses()
        self._pixels_a_token = _pixels_a_token(Path(layout.path)) if is_reduced else math.inf
        self._cut_images: dict[ImagePart, Any] = {}
        params = mtmd.mtmd_context_params_default()
        params.n_threads = threads
        params.print_timings = False
        params.image_max_tokens = layout.image_tokens or -1
        params.use_gpu = layout.offloaded
        if layout.offloaded:
            params.device = engine.devices[0]
        else:  # a card encodes a tile in a moment, and a CPU in seconds or minutes
            params.cb_eval = self._pauses.callback
        self._context: Any = mtmd.mtmd_init_from_file(native_path(layout.path), engine.model, params)
        if not self._context:
            raise EngineError
        self.causal = not mtmd.mtmd_decode_use_non_causal(self._context, None)

    def close(self) -> None:
        mtmd.mtmd_free(self._context)

    def most_tokens(self) -> int:
        """The most tokens that one image can take. Raises if the model lacks the tokens that frame one."""
        (pieces,) = self.lay_out([_LARGEST_IMAGE])
        if lib.LLAMA_TOKEN_NULL in pieces:
            raise error("projector-unusable", "The projector belongs to another model, with other tokens for images.")
        return _tile_tokens(pieces)

    def loses_detail(self, image: ImagePart, pieces: Sequence[Piece]) -> bool:
        return image.width * image.height > _NOTICEABLE_SHRINKING * _tile_tokens(pieces) * self._pixels_a_token

    def lay_out(self, images: Sequence[ImagePart]) -> list[list[Piece]]:
        """The tokens and tiles that stand for each image. It needs only their sizes, and is safe on any thread."""
        laid_out: list[list[Piece]] = []
        for number, image in enumerate(images, 1):
            # Some models number their images, so each is laid out after those before it.
            chunks = self._cut([(earlier, None) for earlier in images[:number]])
            try:
                pieces = list(_flattened(chunks))[sum(map(len, laid_out)) :]
                laid_out.append(self._describe(image, pieces))
            finally:
                mtmd.mtmd_input_chunks_free(chunks)
        return laid_out

    def _describe(self, image: ImagePart, pieces: list[int | ctypes.c_void_p]) -> list[Piece]:
        described: list[Piece] = []
        tiles = 0
        for piece in pieces:
            if isinstance(piece, int):
                described.append(piece)
                continue
            chunk: Any = piece.value
            at_zero = _coordinates(chunk, 0)
            positions = mtmd.mtmd_input_chunk_get_n_pos(chunk)
            described.append(Tile(image, tiles, positions, self.causal, at_zero, _coordinates(chunk, 1) - at_zero))
            tiles += 1
        return described

    def encode(self, tile: Tile, pause: Callable[[], bool]) -> Embeddings | None:
        """A tile's embeddings, or None if `pause`, which the CPU calls all along, returned False."""
        chunks = [piece for piece in _flattened(self._cut_image(tile.image)) if not isinstance(piece, int)]
        chunk: Any = chunks[tile.number].value
        if mtmd.mtmd_input_chunk_get_n_tokens(chunk) != tile.length:
            raise error("projector-unusable", "The projector cut an image otherwise than it had laid it out.")
        with self._pauses.calling(pause):
            failed = mtmd.mtmd_encode_chunk(self._context, chunk)
        if self._pauses.gave_up:
            return None
        if failed:
            fix = "It may have run out of memory. Send a smaller image, or load with a lower `--image-tokens`."
            raise error("image-unreadable", "The engine could not encode the image.", fix=fix)
        output: Any = mtmd.mtmd_get_output_embd(self._context)
        embeddings: Embeddings = np.ctypeslib.as_array(output, (tile.length, self._width)).copy()
        if tile.number == len(chunks) - 1:
            mtmd.mtmd_input_chunks_free(self._cut_images.pop(tile.image))
        if not np.isfinite(embeddings).all():
            fix = "Use the model's BF16 or F32 projector."
            raise error("projector-unusable", "The projector's numbers overflowed on this image.", fix=fix)
        return embeddings

    def _cut_image(self, image: ImagePart) -> Any:
        if image not in self._cut_images:
            if len(self._cut_images) == _KEPT_IMAGES:
                mtmd.mtmd_input_chunks_free(self._cut_images.pop(next(iter(self._cut_images))))
            self._cut_images[image] = self._cut([(image, _pixels(image))])
        return self._cut_images[image]

    def _cut(self, images: Sequence[tuple[ImagePart, bytes | None]]) -> Any:
        """The engine's chunks for these images, which the caller frees. Without pixels, they cannot be encoded."""
        markers = mtmd.mtmd_default_marker() * len(images)
        text = mtmd.mtmd_input_text(markers, len(markers), False, True)
        bitmaps: list[Any] = []
        for image, pixels in images:
            data: Any = ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8))
            bitmaps.append(mtmd.mtmd_bitmap_init(image.width, image.height, data))
        chunks: Any = mtmd.mtmd_input_chunks_init()
        listed: Any = (mtmd.mtmd_bitmap_p_ctypes * len(bitmaps))(*bitmaps)
        failed = mtmd.mtmd_tokenize(self._context, chunks, ctypes.pointer(text), listed, len(bitmaps))
        for bitmap in bitmaps:
            mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            mtmd.mtmd_input_chunks_free(chunks)
            image = images[-1][0]
            summary = f"The model cannot take an image of {image.width} × {image.height} pixels."
            raise error("image-unreadable", summary, fix="Crop or pad it to a more usual shape.")
        return chunks


class _Pauses:
    """Lets the thread that is encoding do other work between the nodes of the graph."""

    def __init__(self) -> None:
        self.callback = lib.ggml_backend_sched_eval_callback(self._on_node)
        self.gave_up = False
        self._pause: Callable[[], bool] = lambda: True
        self._failure: Exception | None = None
        self._nodes = 0

    @contextlib.contextmanager
    def calling(self, pause: Callable[[], bool]) -> Iterator[None]:
        self._pause = pause
        self._nodes = 0
        self.gave_up = False
        self._failure = None
        yield
        if self._failure:
            raise self._failure

    def _on_node(self, node: object, is_asking: bool, _: object) -> bool:
        if is_asking:  # whether to stop after this node
            self._nodes += 1
            return self._nodes % _NODES_BETWEEN_PAUSES == 0
        try:
            self.gave_up = self.gave_up or not self._pause()
        except Exception as problem:  # which cannot pass through native code
            self.gave_up = True
            self._failure = problem
        return not self.gave_up


def _pixels_a_token(projector: Path) -> float:
    metadata = read_header(projector).metadata
    merged = metadata.get("clip.vision.projector.scale_factor") or metadata.get("clip.vision.spatial_merge_size") or 2
    return float(metadata.get("clip.vision.patch_size", 14) * merged) ** 2


def _pixels(image: ImagePart) -> bytes:
    try:
        with Image.open(io.BytesIO(image.data), formats=("PNG", "JPEG")) as opened:
            pixels = opened.tobytes()
    except (OSError, SyntaxError, ValueError) as problem:
        raise error("image-unreadable", evidence=str(problem)) from None
    if len(pixels) != 3 * image.width * image.height:  # the engine would read past their end
        raise error("image-unreadable", "An image is not of the size that was declared for it.")
    return pixels


def _tile_tokens(pieces: Sequence[Piece]) -> int:
    return sum(piece.length for piece in pieces if isinstance(piece, Tile))


def _flattened(chunks: Any) -> Iterator[int | ctypes.c_void_p]:
    """Each token of text, and each tile's chunk."""
    for number in range(mtmd.mtmd_input_chunks_size(chunks)):
        chunk: Any = mtmd.mtmd_input_chunks_get(chunks, number)
        if mtmd.mtmd_input_chunk_get_type(chunk) != _TEXT_CHUNK:
            yield ctypes.c_void_p(chunk)
            continue
        count = ctypes.c_size_t()
        tokens: Any = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(count))
        yield from tokens[: count.value]


def _coordinates(chunk: Any, position: int) -> npt.NDArray[np.int32]:
    found: Any = (mtmd.mtmd_decoder_pos * mtmd.mtmd_input_chunk_get_n_tokens(chunk))()
    tokens: Any = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
    mtmd.mtmd_helper_image_get_decoder_pos(tokens, position, found)
    t_x_y_z = np.frombuffer(found, np.int32).reshape(-1, 4)
    return np.ascontiguousarray(t_x_y_z[:, [0, 2, 1, 3]])  # a batch wants the row before the column
