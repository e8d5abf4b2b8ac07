"""Draws tokens from logits."""

from __future__ import annotations

import dataclasses
from typing import Any

import llama_cpp as lib

from ...core.findings import Finding, finding
from ...core.options import SAMPLING, Sampling
from ...protocol.requests import GenerationOptions
from .model import Engine, Logits

_PENALISED_TOKENS = 64
_LEAST_TEMPERATURE = 1e-6
_IN_THE_FILE = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repeat_penalty",
}
_NOT_OFFERED = {"mirostat": "", "xtc_probability": "", "penalty_last_n": str(_PENALISED_TOKENS)}  # but for these values


def recommended_sampling(engine: Engine) -> tuple[Sampling, list[Finding]]:
    """The defaults, with those that the model's file names in their place."""
    values, ignored = {}, []
    for key, option in _IN_THE_FILE.items():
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
    return Sampling(**values), [finding("option-not-applied", summary, fix="Name the sampling options that you want.")]


def sampling_of(options: GenerationOptions, defaults: Sampling) -> Sampling:
    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(Sampling)}
    return dataclasses.replace(defaults, **{name: value for name, value in values.items() if value is not None})


class Sampler:
    """One request's chain of llama.cpp's samplers."""

    def __init__(self, engine: Engine, sampling: Sampling) -> None:
        self._engine = engine
        self._chain: Any = None
        penalties = sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty
        penalised = penalties != (1, 0, 0)
        self.greedy = not penalised and not sampling.temperature
        if self.greedy:
            return
        stages = []
        if penalised:
            stages.append(lib.llama_sampler_init_penalties(engine.vocabulary_size, _PENALISED_TOKENS, *penalties))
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

    def sample(self, row: int, logits: Logits) -> int:
        if self.greedy:
            return int(logits.argmax())
        return int(lib.llama_sampler_sample(self._chain, self._engine.context, row))

    def __del__(self) -> None:
        if self._chain:
            lib.llama_sampler_free(self._chain)
