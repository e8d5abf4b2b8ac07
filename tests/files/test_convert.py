import gguf
import pytest

import jupyter_llm as llm
from jupyter_llm.files.convert import cache
from jupyter_llm.files.resolve import resolve
from tests.support.checkpoints import edit, write_checkpoint
from tests.support.helpers import fails


@pytest.fixture
def checkpoint(smol_path, tmp_path):
    return write_checkpoint(tmp_path / "small")


def test_the_converted_model_knows_what_the_original_does(smol):
    assert "Paris" in smol.chat("What is the capital of France?", temperature=0, max_tokens=12).text
    info = llm.inspect(smol.path)
    assert (info.quant, info.parameters, info.metadata["tokenizer.ggml.pre"]) == ("Q8_0", 134_515_008, "smollm")


def test_a_folder_is_converted_once_and_again_if_it_changes(checkpoint):
    first = resolve(checkpoint).path
    made = first.stat().st_mtime_ns
    assert llm.inspect(resolve(checkpoint, "Q8_0").path).quant == "Q8_0"
    assert first.stat().st_mtime_ns == made
    rope = {
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 8,
        "original_max_position_embeddings": 8192,
    }
    edit(checkpoint / "config.json", rope_scaling=rope)
    second = resolve(checkpoint).path
    divisors = next(t.data for t in gguf.GGUFReader(second).tensors if t.name == "rope_freqs.weight")
    assert second != first
    assert (divisors[0], divisors[-1]) == (1, 8)
    assert any(1 < d < 8 for d in divisors)


def test_a_tokenizer_that_the_engine_cannot_match_is_refused(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path / "cache"))  # other tests add to the shared one
    edit(checkpoint / "tokenizer.json", normalizer={"type": "Lowercase"})
    before = set(cache.root().rglob("*.gguf"))
    with fails("conversion-unsupported", "split text differently"):
        llm.load(checkpoint)
    assert set(cache.root().rglob("*.gguf")) == before
    assert not list(cache.root().rglob(".scratch"))


@pytest.mark.parametrize(
    "change", [{"model_type": "qwen2"}, {"rope_scaling": {"type": "yarn"}}, {"quantization_config": {"bits": 4}}]
)
def test_what_would_convert_wrongly_is_refused(checkpoint, change):
    edit(checkpoint / "config.json", **change)
    with fails("conversion-unsupported", "GGUF"):
        llm.load(checkpoint)


def test_a_quantised_file_is_not_quantised_again(smol_path):
    with fails("invalid-argument", "already Q8_0"):
        llm.load(smol_path, quant="Q4_0")


def test_a_sentencepiece_style_tokenizer(checkpoint):
    specials, merges = (
        ["<unk>", "<s>", "</s>"],
        [("l", "l"), ("e", "l"), ("▁", "t"), ("h", "e"), ("▁t", "he"), ("ll", "o")],
    )
    pieces = [*specials, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *"ehlot", *map("".join, merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spaces = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    edit(
        checkpoint / "tokenizer.json",
        model={
            "type": "BPE",
            "byte_fallback": True,
            "unk_token": "<unk>",
            "vocab": {p: n for n, p in enumerate(pieces)},
            "merges": merges,
        },
        added_tokens=[{"id": n, "content": text, "special": True, **flags} for n, text in enumerate(specials)],
        normalizer={"type": "Sequence", "normalizers": spaces},
        pre_tokenizer=None,
        decoder=None,
    )
    edit(checkpoint / "tokenizer_config.json", bos_token="<s>", eos_token="</s>", unk_token="<unk>", add_bos_token=True)
    assert [token.text for token in llm.load(checkpoint).tokenize("the ello")] == ["<s>", " the", " ", "e", "llo"]
