"""The next token's log-probabilities after a prompt with images, by the engine's own helper and none of our code.

Arguments: a model, its projector, a prompt with the engine's marker for each image, and the images' files.
"""

import ctypes
import json
import sys

import llama_cpp as lib
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from PIL import Image


def bitmap(file):
    image = Image.open(file)
    pixels = image.tobytes()
    return mtmd.mtmd_bitmap_init(*image.size, (ctypes.c_uint8 * len(pixels)).from_buffer_copy(pixels))


def main(model_file, projector_file, prompt, *files):
    lib.llama_backend_init()
    settings = lib.llama_model_default_params()
    settings.n_gpu_layers = 0
    model = lib.llama_model_load_from_file(model_file.encode(), settings)
    settings = lib.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = 1024, 1, 1
    settings.type_k = settings.type_v = 0
    context = lib.llama_init_from_model(model, settings)
    settings = mtmd.mtmd_context_params_default()
    settings.use_gpu, settings.n_threads = False, 1
    projector = mtmd.mtmd_init_from_file(projector_file.encode(), model, settings)

    chunks, text = mtmd.mtmd_input_chunks_init(), prompt.encode()
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * len(files))(*map(bitmap, files))
    given = ctypes.pointer(mtmd.mtmd_input_text(text, len(text), True, True))
    assert not mtmd.mtmd_tokenize(projector, chunks, given, bitmaps, len(files))
    assert not mtmd.mtmd_helper_eval_chunks(
        projector, context, chunks, 0, 0, 512, True, ctypes.pointer(lib.llama_pos())
    )
    size = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
    logits = np.array(lib.llama_get_logits_ith(context, -1)[:size])
    print(json.dumps((logits - np.log(np.exp(logits).sum())).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
