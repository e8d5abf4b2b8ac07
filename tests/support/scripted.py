"""Models that write a fixed script, so that a family's real template can be tried through the real engine.

The one layer attends to the furthest piece of the script that the context holds. That piece and the last token
together decide the next token, so a marker may occur several times.
"""

import itertools
import re

import gguf
import numpy as np

from .tiny import shapes

CUE = "☀"  # once the prompt holds this, the model writes its second script
WIDTH = 512
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
MARKER = re.compile(r"""(<\|[\w"]+\|?>|<\w+\|>|</?(?:s|think|tool_call|tool_response)>|\[/?[A-Z_]{3,}\])""")
UNKNOWN, NORMAL, CONTROL, USER_DEFINED, BYTE = 2, 1, 3, 4, 6


def pieces(script):
    """Short ones are spelt in bytes, as the tokenizer would also find them in the prompt."""
    found = []
    for index, part in enumerate(MARKER.split(script)):
        found += [part.replace(" ", "▁")] if index % 2 or len(part) > 2 else [BYTES[byte] for byte in part.encode()]
    return found


def write_scripted(path, template, eos, script, after_cue="", *, added=()):
    """Each script ends with its own last token. The markers in `added` are not control tokens."""
    scripts = [pieces(script), pieces(after_cue)]
    markers = sorted({"<s>", eos, *MARKER.findall(template + script + after_cue)})
    texts = [[piece for piece in each if piece not in markers and piece not in BYTES] for each in scripts]
    states = ["<unk>", *texts[0], CUE, *texts[1]]
    assert len(set(states)) == len(states), "each piece of text must be different"
    tokens = [*states, "▁", *markers, *BYTES]
    types = [UNKNOWN, *[NORMAL] * len(states), *(USER_DEFINED if m in added else CONTROL for m in markers)]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(32)
    writer.add_head_count(1)
    writer.add_rope_freq_base(1e30)  # so that a head's last dimension does not turn with the position
    writer.add_layer_norm_rms_eps(1e-9)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(types + [BYTE] * len(BYTES))
    writer.add_add_space_prefix(False)
    writer.add_bos_token_id(tokens.index("<s>"))
    writer.add_eos_token_id(tokens.index(eos))
    writer.add_chat_template(template)
    for name, data in weights(tokens, states, scripts).items():
        writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def weights(tokens, states, scripts):
    """A token is one dimension, and after those each state is one. The states are also the first tokens."""
    size = len(tokens)
    table = shapes("plain", 1, WIDTH, 1, 1, 32, size, tied=False)
    made = {name: np.full(shape, WIDTH**-0.5 if "norm" in name else 0, np.float32) for name, shape in table.items()}
    made["token_embd.weight"][:, :size] = np.eye(size)
    made["blk.0.attn_q.weight"][-1, :size] = 30 * WIDTH**0.5
    made["blk.0.attn_k.weight"][-1, : len(states)] = range(len(states))
    made["blk.0.attn_v.weight"][size, len(states) : size] = 1
    made["blk.0.attn_v.weight"][size : size + len(states), : len(states)] = np.eye(len(states))
    made["blk.0.attn_output.weight"][:] = np.eye(WIDTH)

    output = made["output.weight"]
    for state, script in zip((0, states.index(CUE)), scripts, strict=True):
        ids = [tokens.index(piece) for piece in script]
        for last, token in itertools.pairwise([state, *ids]):
            output[token, size + state] = max(output[token, size + state], 240 if last == state else 200)
            output[token, last] = 80
            state = token if token < len(states) else state
    return made
