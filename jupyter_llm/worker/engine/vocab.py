"""Text to tokens and back, keeping the text of special tokens inside messages as text."""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any, NamedTuple

import llama_cpp as lib

# A Unicode non-character. Put inside a control token's text, it hides that from `encode_prompt`.
_SHIELD = "\ufdd0"
_LITERAL = "\ufdd1"
_BREAK = re.compile(f"{_SHIELD}(?!{_LITERAL})")
_PIPED = re.compile(r"<[|｜].+>|<.+[|｜]>")
_BRACKETED = re.compile(r"[<\[\]].+[>\[\]]")
_SPECIAL = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN


def _is_structural(added: str, template: str) -> bool:
    """Whether an added token gives a chat its structure. Gemma's `<table>` does not, and is tokenized as usual."""
    return bool(_BRACKETED.fullmatch(added)) and (added in template or "think" in added or "tool" in added)


class InfillTokens(NamedTuple):
    """Each is -1 in a model that lacks it."""

    prefix: int
    suffix: int
    middle: int
    repository: int
    file: int


class Vocab:
    def __init__(self, model: Any, template: str = "") -> None:
        self.handle: Any = lib.llama_model_get_vocab(model)
        self.size = lib.llama_vocab_n_tokens(self.handle)
        self.bos = lib.llama_vocab_bos(self.handle)
        self.eos = lib.llama_vocab_eos(self.handle)
        kinds = ("pre", "suf", "mid", "rep", "sep")
        self.infill = InfillTokens(*(getattr(lib, f"llama_vocab_fim_{kind}")(self.handle) for kind in kinds))
        self.adds_bos = lib.llama_vocab_get_add_bos(self.handle)
        self.separator = lib.llama_vocab_sep(self.handle) if lib.llama_vocab_get_add_sep(self.handle) else None
        self.word_pieces = lib.llama_vocab_type(self.handle) == lib.LLAMA_VOCAB_TYPE_WPM
        self.piece = functools.cache(self._piece)
        attributes = {n: lib.llama_vocab_get_attr(self.handle, n) for n in range(self.size)}
        self.control = frozenset(n for n, bits in attributes.items() if bits & _SPECIAL)
        # The engine makes every token that ends an answer a control token, except perhaps the declared ones.
        candidates = {*self.control, self.eos, lib.llama_vocab_eot(self.handle)}
        self.endings = frozenset(n for n in candidates if n >= 0 and lib.llama_vocab_is_eog(self.handle, n))
        # To the engine these are ordinary words, though some give a chat its structure, as all of gpt-oss's do.
        added = {n: self.text(n) for n, bits in attributes.items() if bits & lib.LLAMA_TOKEN_ATTR_USER_DEFINED}
        self.silent = self.control | {n for n, text in added.items() if _PIPED.fullmatch(text)}  # in an answer's text
        structural = {n for n, text in added.items() if _is_structural(text, template)}
        markers = {n: self.text(n) for n in self.silent | self.endings | structural}
        self._by_text = {text: (n, attributes[n]) for n, text in markers.items() if len(text) > 1}
        alternatives = "|".join(map(re.escape, sorted(self._by_text, key=len, reverse=True))) or "(?!)"
        self._controls = re.compile(f"({alternatives})")
        self._control_starts = re.compile(f"(?={alternatives})(.)", re.DOTALL)
        count = ctypes.c_int32()
        suppressed = lib.llama_vocab_get_suppress_tokens(self.handle, ctypes.byref(count))
        self.suppressed = [suppressed[n] for n in range(count.value)]

    def _piece(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(64)
        while (length := lib.llama_token_to_piece(self.handle, token, buffer, len(buffer), 0, True)) < 0:
            buffer = ctypes.create_string_buffer(-length)
        return buffer.raw[:length]

    def text(self, token: int) -> str:
        return self.piece(token).decode(errors="replace") if token >= 0 else ""

    def encode(self, text: str, *, controls: bool = False, framed: bool = False) -> list[int]:
        """A text's tokens. `controls` reads control tokens as such; `framed` adds the model's start and end tokens."""
        data = text.encode(errors="replace")
        out = (lib.llama_token * (len(data) + 8))()
        while (count := lib.llama_tokenize(self.handle, data, len(data), out, len(out), framed, controls)) < 0:
            out = (lib.llama_token * -count)()
        return out[:count]

    def shield(self, value: Any) -> Any:
        """Any JSON value, with its strings made safe to pass through a chat template."""
        if isinstance(value, str):
            escaped = value.replace(_SHIELD, _SHIELD + _LITERAL)
            if not self._controls.search(value):
                return escaped
            return self._control_starts.sub(rf"\1{_SHIELD}", escaped)
        if isinstance(value, dict):
            return {self.shield(key): self.shield(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.shield(item) for item in value]
        return value

    def encode_prompt(self, rendered: str) -> list[int]:
        """The tokens of a template's output, with exactly one BOS if the model wants one."""
        return self.with_bos(self.encode_rendered(rendered))

    def encode_rendered(self, rendered: str) -> list[int]:
        if _SHIELD not in rendered:
            return self.encode(rendered, controls=True)
        parts = self._controls.split(rendered)  # text, control, text, ...
        tokens: list[int] = []
        for index, part in enumerate(parts):
            if index % 2:
                tokens.append(self._by_text[part][0])
                continue
            if index and self._by_text[parts[index - 1]][1] & lib.LLAMA_TOKEN_ATTR_RSTRIP:
                part = part.lstrip()
            if index + 1 < len(parts) and self._by_text[parts[index + 1]][1] & lib.LLAMA_TOKEN_ATTR_LSTRIP:
                part = part.rstrip()
            tokens += self._encode_shielded(part)
        return tokens

    def _encode_shielded(self, text: str) -> list[int]:
        """Encode the two sides of each shield apart, as the engine would find an added token in any text."""
        first, *rest = (piece.replace(_SHIELD + _LITERAL, _SHIELD) for piece in _BREAK.split(text))
        tokens = self.encode(first)
        for piece in rest:
            tokens += self.encode_continuation(piece)
        return tokens

    def encode_continuation(self, text: str, *, controls: bool = False) -> list[int]:
        """A text's tokens, without the space that SentencePiece puts at its start."""
        start = self.encode("\n")
        tokens = self.encode("\n" + text, controls=controls)
        if start and tokens[: len(start)] == start:
            return tokens[len(start) :]
        return self.encode(text, controls=controls)

    def with_bos(self, tokens: list[int]) -> list[int]:
        start = 0
        while start < len(tokens) and tokens[start] == self.bos:
            start += 1
        return [self.bos, *tokens[start:]] if start or self.adds_bos else tokens

    def has_control(self, text: str) -> bool:
        return text in self._by_text


def token_texts(model: Any) -> list[str]:
    """Every token, as the model's file spells it."""
    vocab = lib.llama_model_get_vocab(model)
    tokens = range(lib.llama_vocab_n_tokens(vocab))
    return [lib.llama_vocab_get_text(vocab, token).decode(errors="replace") for token in tokens]
