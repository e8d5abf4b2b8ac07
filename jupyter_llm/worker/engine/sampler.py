"""Draws tokens from logits."""

from __future__ import annotations

import dataclasses
from typing import Any

import llama_cpp as lib

from ...core.options import Sampling
from ...protocol.requests import GenerationOptions
from .model import Engine, Logits

_PENALISED_TOKENS = 64
_LEAST_TEMPERATURE = 1e-6


def sampling_of(options: GenerationOptions) -> Sampling:
    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(Sampling)}
    return Sampling(**{name: value for name, value in values.items() if value is not None})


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
