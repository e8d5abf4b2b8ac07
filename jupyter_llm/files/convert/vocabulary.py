"""A checkpoint's tokenizer as GGUF metadata, and the texts on which the two must agree."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any

import gguf

from ..tokenizer import load_tokenizer
from .checkpoint import check_tokenizer, has_second_segment, read_json, refuse

# Between them these tell apart how pre-tokenizers split digits, case, apostrophes, spaces and scripts.
PROBES = (
    "Hello, world! It's 9:45; I'M sure they'll've DON'T we'RE. camelCaseName HTTPServer snake_case",
    "1 22 333 4444 55555 1234567890 3.14159 1,000,000 -7e+10 x2y 2nd ½ ٣٤٥ 2024-01-31 a  1  22",
    "a  b   c\t\td \n\ne\r\n\r\nf \n g\n\n\n    indented\n\t\ttabbed   ",
    "def f(x):\n    return {'a': [x**2, x//3]}  # note\n</div>\n/* c */ a/b\n//\n${y} ...!!! ???\n\n",
    "naïve café Größe mañana żółć Привет, мир! Ελληνικά עברית العربية हिन्दी ไทย",
    "日本語のテキスト、中文文本。한국어 ＡＢＣ１２３ 🙂 👩‍👩‍👧 🚀🚀 → ± € “quoted” — dash",
    "https://example.com/a/b?c=d&e=f#g user@example.com C:\\dir\\file.txt (a)[b]{c}",
)
# Indic scripts and Hangul, on which the engine's WordPiece is never right. An encoder does not use it.
_SPLIT_DIFFERENTLY = re.compile("[\\u0900-\\u0dff\\uac00-\\ud7af]")
_ADDED_PROBES = 300
_NEVER_MERGED = 1e9  # a rank after every merge
# The engine's names for byte-level splitting rules, each after a pattern that suggests trying it first.
_PRE_TOKENIZERS = {
    "smollm": '"Digits"',
    "tekken": r"\\p{Lu}",
    "llama-bpe": r"\\p{N}{1,3}",
    "qwen2": r"|\\p{N}|",
    "gpt-2": '"ByteLevel"',
    "gpt-4o": r"\\p{Lu}",
    "deepseek-llm": "一-龥",
    "deepseek-coder": "一-龥",
    "deepseek-v3": "一-龥",
    "falcon": '"Punctuation"',
}


class TokenizerConverter:
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._folder = folder
        self._config = config
        self._spec = read_json(folder / "tokenizer.json")
        self._settings = read_json(folder / "tokenizer_config.json")
        self._model = self._spec["model"]
        self._word_pieces = self._model.get("type") == "WordPiece"
        self.is_unigram = self._model.get("type") == "Unigram"
        check_tokenizer(folder, config)
        known = self._model["vocab"]
        if self.is_unigram:
            known = {text: number for number, (text, _) in enumerate(known)}
        self._added = {token["content"]: token for token in self._spec.get("added_tokens", [])}
        self._ids: dict[str, int] = {**known, **{t: a["id"] for t, a in self._added.items()}}
        self._merges = [m.split(" ") if isinstance(m, str) else m for m in self._model.get("merges", [])]
        if max(self._ids.values()) >= config["vocab_size"]:
            raise refuse("its tokenizer has more tokens than its weights")

    @functools.cached_property
    def _original(self) -> Any:
        return load_tokenizer(self.as_json())

    def as_json(self) -> str:
        return json.dumps({**self._spec, "padding": None, "truncation": None}, ensure_ascii=False)

    def _encode(self, text: str, *, special: bool) -> list[int]:
        return list(self._original.encode(text, add_special_tokens=special).ids)

    def expected(self) -> dict[str, list[int]]:
        """What the original tokenizer makes of each probe, and of its added tokens."""
        added = {text: [token["id"]] for text, token in list(self._added.items())[:_ADDED_PROBES] if text.strip()}
        probes = [_SPLIT_DIFFERENTLY.sub("", text) for text in PROBES] if self._word_pieces else PROBES
        return {text: self._encode(text, special=False) for text in probes} | added

    def pre_tokenizers(self) -> list[str]:
        """The candidates, likeliest first."""
        if self._model.get("byte_fallback") or self._word_pieces or self.is_unigram:
            return ["default"]
        rules = json.dumps(self._spec.get("pre_tokenizer"), ensure_ascii=False)
        return sorted(_PRE_TOKENIZERS, key=lambda name: _PRE_TOKENIZERS[name] not in rules)

    def write(self, writer: gguf.GGUFWriter, pre_tokenizer: str) -> None:
        by_id = {number: text for text, number in self._ids.items()}
        tokens = [by_id.get(number, f"[PAD{number}]") for number in range(self._config["vocab_size"])]
        writer.add_tokenizer_pre(pre_tokenizer)
        if has_second_segment(self._config):  # their twins in the second segment, which no text can spell
            tokens += [f"[SECOND {number}]" for number in range(len(tokens))]
        writer.add_token_types([self._type(text) for text in tokens])
        if self._word_pieces:
            self._write_word_pieces(writer, tokens)
            return
        writer.add_token_list(tokens)
        if self.is_unigram:
            self._write_unigram(writer, len(tokens))
            return
        if self._model.get("byte_fallback"):
            # The engine's SentencePiece joins the best-scoring pair first, which is the earliest merge.
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(self._merges)))}
            writer.add_tokenizer_model("llama")
            writer.add_token_scores([-float(ranks.get(text, _NEVER_MERGED)) for text in tokens])
            plain = by_id[self._encode("a", special=False)[0]]
            writer.add_add_space_prefix(plain.startswith("▁"))
        else:
            writer.add_tokenizer_model("gpt2")
            writer.add_token_merges([" ".join(pair) for pair in self._merges])
        self._write_special_tokens(writer)
        if template := self._template():
            writer.add_chat_template(template)

    def _write_word_pieces(self, writer: gguf.GGUFWriter, tokens: list[str]) -> None:
        writer.add_token_list(list(map(self._word_piece, tokens)))
        writer.add_tokenizer_model("bert")
        self._write_frame(writer, self._ids[self._model["unk_token"]])

    def _write_unigram(self, writer: gguf.GGUFWriter, size: int) -> None:
        scores = [float(score) for _, score in self._model["vocab"]]
        writer.add_tokenizer_model("t5")
        writer.add_token_scores(scores + [-_NEVER_MERGED] * (size - len(scores)))
        writer.add_add_space_prefix(True)
        writer.add_add_bos_token(True)
        writer.add_add_eos_token(True)
        writer.add_add_sep_token(not has_second_segment(self._config))
        self._write_frame(writer, self._model["unk_id"])

    def _write_frame(self, writer: gguf.GGUFWriter, unknown: int) -> None:
        start, end = self._encode("", special=True)
        writer.add_bos_token_id(start)
        writer.add_eos_token_id(end)
        writer.add_sep_token_id(end)
        writer.add_unk_token_id(unknown)

    def _word_piece(self, token: str) -> str:
        """The engine's spelling. BERT marks the pieces that continue a word; the engine, those that start one."""
        if token in self._added:
            return token
        return token.removeprefix("##") if token.startswith("##") else f"▁{token}"

    def _type(self, text: str) -> gguf.TokenType:
        if text not in self._ids:
            return gguf.TokenType.UNUSED
        if text in self._added:
            control = self._added[text].get("special") or re.fullmatch(r"<[|｜].*[|｜]>", text)
            return gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
        byte = self._model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        return gguf.TokenType.BYTE if byte else gguf.TokenType.NORMAL

    def _special(self, role: str) -> int | None:
        token = self._settings.get(f"{role}_token")
        number = self._ids.get(token["content"] if isinstance(token, dict) else token or "")
        if number is not None:
            return number
        declared = self._config.get(f"{role}_token_id")
        return declared[0] if isinstance(declared, list) else declared

    def _write_special_tokens(self, writer: gguf.GGUFWriter) -> None:
        setters = {"bos": writer.add_bos_token_id, "eos": writer.add_eos_token_id, "unk": writer.add_unk_token_id}
        for role, setter in setters.items():
            if (number := self._special(role)) is not None:
                setter(number)
        endings = read_json(self._folder / "generation_config.json").get("eos_token_id")
        if not isinstance(endings, list):
            endings = [endings]
        others = [number for number in endings if number not in (None, self._special("eos"))]
        for setter, number in zip((writer.add_eot_token_id, writer.add_eom_token_id), reversed(others), strict=False):
            setter(number)
        starts_with_bos = self._encode("a", special=True)[0] == self._special("bos")
        writer.add_add_bos_token(bool(self._settings.get("add_bos_token", starts_with_bos)))

    def _template(self) -> str | None:
        if (separate := self._folder / "chat_template.jinja").exists():
            return separate.read_text(encoding="utf-8-sig")
        template = (self._settings | read_json(self._folder / "chat_template.json")).get("chat_template")
        if isinstance(template, list):
            return next((entry["template"] for entry in template if entry["name"] == "default"), None)
        return template if isinstance(template, str) else None
