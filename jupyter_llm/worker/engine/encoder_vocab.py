"""An encoder's vocabulary, which splits text as the model's own tokenizer does, and knows what it cannot read."""

from __future__ import annotations

import json
import re

import llama_cpp as lib

from ...files.tokenizer import OWN_TOKENIZER, load_tokenizer
from .model import Engine
from .vocab import Vocab

_LETTER = re.compile(r"[^\W\d_]")
_OTHER_THAN_LATIN = re.compile(r"[^\W\d_\x00-\u036f\u1e00-\u1eff]")
_FOREIGN_TOKENS_OF_A_LATIN_MODEL = 0.08  # BERT's English has 0.04: some letters of each script, and no words


class EncoderVocab(Vocab):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.model, engine.template or "")
        self._unknown = {token for token in self.control if self._is_unknown(token)}
        as_json = engine.metadata(OWN_TOKENIZER)
        self._reads_only_latin = False
        if self.word_pieces:
            spelt = [self._spelling(token) for token in range(self.size) if not self._is_twin(token)]
            foreign = sum(bool(_OTHER_THAN_LATIN.search(text)) for text in spelt)
            self._reads_only_latin = foreign < _FOREIGN_TOKENS_OF_A_LATIN_MODEL * len(spelt)
            as_json = as_json or self._as_word_pieces(spelt, engine)
        self._own = load_tokenizer(as_json) if as_json else None
        self._frame = super().encode("", framed=True)

    def _spelling(self, token: int) -> str:
        return str(lib.llama_vocab_get_text(self.handle, token), errors="replace")

    def _is_unknown(self, token: int) -> bool:
        return self._spelling(token) in ("[UNK]", "<unk>")

    def _is_twin(self, token: int) -> bool:
        return self._spelling(token).startswith("[SECOND ")

    def _as_word_pieces(self, spelt: list[str], engine: Engine) -> str | None:
        """BERT's tokenizer is all in its tokens. The engine marks those that begin a word, and BERT the others."""
        if "[UNK]" not in spelt:
            return None
        pieces = {text[1:] if text.startswith("▁") else f"##{text}": token for token, text in enumerate(spelt)}
        pieces["[UNK]"] = pieces.pop("##[UNK]")
        lowercase = engine.metadata("tokenizer.ggml.normalizer.lowercase") != "false"
        accents = engine.metadata("tokenizer.ggml.normalizer.strip_accents")
        normalizer = {
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": lowercase,
            "strip_accents": accents and accents == "true",
        }
        model = {
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": pieces,
        }
        return json.dumps(
            {
                "version": "1.0",
                "added_tokens": [],
                "normalizer": {"type": "BertNormalizer", **normalizer},
                "pre_tokenizer": {"type": "BertPreTokenizer"},
                "model": {"type": "WordPiece", **model},
            }
        )

    def encode(self, text: str, *, controls: bool = False, framed: bool = False) -> list[int]:
        if controls or not self._own:
            return super().encode(text, controls=controls, framed=framed)
        tokens = list(self._own.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids)
        return self.framed(tokens) if framed else tokens

    def framed(self, tokens: list[int]) -> list[int]:
        """Between the model's start and end tokens, if it has them."""
        opening = int(self.adds_bos or self.word_pieces)
        return [*self._frame[:opening], *tokens, *self._frame[opening:]]

    def can_read(self, text: str, tokens: list[int]) -> bool:
        """Whether most of a text is in a script that it knows. `tokens` are the text's own."""
        if 2 * sum(token in self._unknown for token in tokens) > len(tokens):
            return False
        if not self._reads_only_latin or text.isascii():
            return True
        # By their bytes, as one Chinese character says as much as three letters.
        foreign = len("".join(_OTHER_THAN_LATIN.findall(text)).encode())
        return 2 * foreign <= len("".join(_LETTER.findall(text)).encode())
