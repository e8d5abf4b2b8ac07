"""What a log shows of settings, system, cards and memory, and the numbers that follow from them."""

from __future__ import annotations

from ..parse.facts import Fact, bytes_in, number_in

_ON = ("1", "true", "on", "enabled")
_OFF = ("0", "false", "off", "disabled")
_SMALLEST_CONTEXT = 2048
_ROOM_FOR_WEIGHTS = 0.75  # of a card's free memory; the rest is for the cache and for working


class Situation:
    """The latest value of each setting."""

    def __init__(self) -> None:
        self._facts: dict[str, Fact] = {}

    def note(self, fact: Fact) -> None:
        self._facts[fact.kind.partition("/")[0]] = fact

    def __contains__(self, name: str) -> bool:
        return name in self._facts

    def __getitem__(self, name: str) -> str:
        fact = self._facts.get(name)
        return (fact["value"] or fact.kind.partition("/")[2]).lower() if fact else ""

    def number(self, name: str) -> int:
        return number_in(self[name])

    def is_on(self, name: str) -> bool:
        return self[name] in _ON

    def is_off(self, name: str) -> bool:
        return self[name] in _OFF

    @property
    def cache(self) -> str:
        by_default = "f16" if "OLLAMA_KV_CACHE_TYPE" in self else ""
        return self["cache-type"] or self["OLLAMA_KV_CACHE_TYPE"] or by_default

    @property
    def slots(self) -> int:
        return self.number("slots") or self.number("OLLAMA_NUM_PARALLEL")

    @property
    def context(self) -> int:
        """As its user set it. Ollama multiplies that by its slots."""
        return self.number("context") // max(1, self.number("slots"))

    @property
    def context_is_small(self) -> bool:
        return 0 < self.context <= _SMALLEST_CONTEXT

    def smaller_context(self) -> int:
        """The largest power of two with which Ollama's plan fits; else a quarter of the context; 0 if unknown."""
        share = 0.25
        plan = self._facts.get("plan")
        if plan and (cache := bytes_in(plan["kv"])):
            lacking = bytes_in(plan["required"]) - bytes_in(plan["available"])
            share = 1 - lacking / cache if 0 < lacking < cache else share
        tokens = max(_SMALLEST_CONTEXT, int(self.context * share))
        return 1 << (tokens.bit_length() - 1) if self.context > _SMALLEST_CONTEXT else 0

    def layers_that_fit(self) -> int:
        """An estimate from the file's size and one card's free memory; 0 if unknown, or if all should."""
        size = bytes_in(self._facts["file"]["value"]) if "file" in self else 0
        free = bytes_in(self._facts["free"]["value"]) if "free" in self else 0
        layers = int(self.number("layers") * free * _ROOM_FOR_WEIGHTS / size) if size else 0
        return layers if layers < self.number("layers") else 0

    def has_offloaded(self, *, every: bool) -> bool:
        """Whether the last load gave the GPU every layer, or none."""
        offloaded = self._facts.get("offloaded")
        return bool(offloaded and offloaded.number("layers") == (offloaded.number("total") if every else 0))
