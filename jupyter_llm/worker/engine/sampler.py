"""Draws tokens from logits."""

from __future__ import annotations

import ctypes
import dataclasses
from collections import deque
from typing import Any

import llama_cpp as lib
import numpy as np

from ...core.findings import Finding, error, finding
from ...core.options import SAMPLING, Sampling
from ...protocol.requests import GenerationOptions
from .candidates import Mask, Tokens, allowed, likeliest, likeliest_allowed
from .model import Engine, Logits

_ENTRY = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])  # llama_token_data
LEAST_LOGPROB = -9999.0  # JSON has no infinity
_PENALISED_TOKENS = 64
_LEAST_TEMPERATURE = 1e-6
_OPTION_BY_METADATA_KEY = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repeat_penalty",
}
# Samplers that we do not offer, each with the value at which that makes no difference.
_NOT_OFFERED = {"mirostat": "", "xtc_probability": "", "penalty_last_n": str(_PENALISED_TOKENS)}


def recommended_sampling(engine: Engine) -> tuple[Sampling, list[Finding]]:
    """The defaults, with those that the model's file names in their place."""
    values = {}
    ignored = []
    for key, option in _OPTION_BY_METADATA_KEY.items():
        text = engine.metadata(f"general.sampling.{key}")
        if text is None:
            continue
        try:
            values[option] = SAMPLING[option].parse("0" if (key, text) == ("top_k", "-1") else text)
        except ValueError:
            ignored.append(f"{key}={text}")
    for key, neutral in _NOT_OFFERED.items():
        text = engine.metadata(f"general.sampling.{key}")
        if text and text.rstrip("0").rstrip(".") not in ("", neutral):
            ignored.append(f"{key}={text}")
    if not ignored:
        return Sampling(**values), []
    summary = f"Of the sampling that the file recommends, this is not applied: {', '.join(ignored)}."
    fix = "Name the sampling options that you want."
    return Sampling(**values), [finding("option-not-applied", summary, fix=fix, severity="info")]


def sampling_of(options: GenerationOptions, defaults: Sampling) -> Sampling:
    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(Sampling)}
    return dataclasses.replace(defaults, **{name: value for name, value in values.items() if value is not None})


def log_softmax(logits: Logits) -> Logits:
    highest = logits.max()
    if not np.isfinite(highest):
        raise error("not-a-number")
    shifted: Logits = logits - highest
    return shifted - np.float32(np.log(np.exp(shifted).sum(dtype=np.float64)))


class Sampler:
    """One request's chain of llama.cpp's samplers, which is shown only the tokens that could survive it."""

    def __init__(self, vocabulary_size: int, sampling: Sampling) -> None:
        self._chain: Any = None
        self._entries = np.empty(0, _ENTRY)
        self._entries_pointer: Any = None
        penalties = sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty
        penalised = penalties != (1, 0, 0)
        self._recent: deque[int] = deque(maxlen=_PENALISED_TOKENS if penalised else 0)
        self._kept = (sampling.top_k or vocabulary_size) if sampling.temperature else 1
        self.greedy = not penalised and not sampling.temperature
        if self.greedy:
            return
        stages = []
        if penalised:
            stages.append(lib.llama_sampler_init_penalties(vocabulary_size, _PENALISED_TOKENS, *penalties))
        if sampling.temperature:
            seed = lib.LLAMA_DEFAULT_SEED if sampling.seed is None else sampling.seed % lib.LLAMA_DEFAULT_SEED
            stages += [
                lib.llama_sampler_init_top_k(sampling.top_k),
                lib.llama_sampler_init_top_p(sampling.top_p, 1),
                lib.llama_sampler_init_min_p(sampling.min_p, 1),
                lib.llama_sampler_init_temp(max(sampling.temperature, _LEAST_TEMPERATURE)),
                lib.llama_sampler_init_dist(seed),
            ]
        else:
            stages.append(lib.llama_sampler_init_greedy())
        self._chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_default_params())
        for stage in stages:
            lib.llama_sampler_chain_add(self._chain, stage)

    def sample(self, logits: Logits, mask: Mask | None = None) -> int:
        """The next token. With a mask, top-k and the rest apply only to the tokens that it allows."""
        if self.greedy and mask is None:
            return int(logits.argmax())
        tokens = self._candidates(logits, mask)
        if self.greedy:
            return int(tokens[logits[tokens].argmax()])
        array = self._as_array(tokens, logits)
        lib.llama_sampler_apply(self._chain, array)
        token = int(array.data[array.selected].id)
        if self._recent.maxlen:
            lib.llama_sampler_accept(self._chain, token)
            self._recent.append(token)
        return token

    def _as_array(self, tokens: Tokens, logits: Logits) -> Any:
        """The candidates as the engine's array, whose memory is reused from token to token."""
        if len(tokens) > len(self._entries):
            self._entries = np.empty(len(tokens), _ENTRY)
            self._entries_pointer = ctypes.pointer(lib.llama_token_data.from_buffer(self._entries.data))
        entries = self._entries[: len(tokens)]
        entries["id"] = tokens
        entries["logit"] = logits.take(tokens)
        entries["p"] = 0
        return lib.llama_token_data_array(self._entries_pointer, len(tokens), -1)

    def _candidates(self, logits: Logits, mask: Mask | None) -> Tokens:
        # A penalty may drop each recent token out of the top, or lift it from anywhere.
        count = self._kept + len(self._recent)
        tokens = likeliest(logits, count) if mask is None else likeliest_allowed(logits, count, mask)
        if self._recent:
            tokens = np.union1d(tokens, self._recent)
            if mask is not None:
                tokens = allowed(tokens, mask)
        if not len(tokens):
            raise error("constraint-failed" if mask is not None else "internal-error", evidence="no token is possible")
        return tokens

    def __del__(self) -> None:
        if self._chain:
            lib.llama_sampler_free(self._chain)
