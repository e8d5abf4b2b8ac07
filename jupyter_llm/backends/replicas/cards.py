"""A whole copy on each of several cards, or groups of cards."""

from __future__ import annotations

from dataclasses import replace

from ...core.findings import Finding
from ...core.json_values import JsonObject
from ...engines.first_use import setting_up_engine
from ...manager.registry import Registry
from ...manager.replicas import Replication, unequal_contexts
from ...protocol.placement import Placement, combined
from ...protocol.requests import Holder
from ..base import Info, Status
from ..local import LocalBackend
from ..recipe import LocalRecipe
from .copies import Started
from .loading import load_together


class _Copy(LocalBackend):
    @property
    def label(self) -> str:
        return self._latest_lease().placement.where

    def is_to_blame(self, failure: Finding) -> bool:
        if failure.id == "model-unloaded":
            return False
        return failure.id in ("worker-crashed", "worker-unresponsive") or failure == self.failure


class Cards:
    def __init__(self, recipe: LocalRecipe, holder: Holder) -> None:
        self._recipe = recipe
        self._holder = holder

    @property
    def info(self) -> Info:
        return self._recipe.info

    def recipe(self) -> JsonObject:
        return self._recipe.as_data()

    @setting_up_engine
    def start(self, *, automatic: bool) -> Started:
        """All of the copies, or none."""
        recipe = self._recipe = self._recipe.found_here()
        # Two notebooks that chose at the same moment might take different cards.
        with Registry().turn("replicas"):
            chosen = Replication(recipe.source, recipe.options, self._holder, automatic=automatic)
            chosen.check()
            copies = [
                _Copy(replace(recipe, options=copy.options), self._holder, copy.membership) for copy in chosen.copies
            ]
            load_together(copies, automatic=automatic)
        return Started(copies, chosen.findings)

    def whole(self, copies: list[Status]) -> Status:
        placement = combined([copy.placement for copy in copies if isinstance(copy.placement, Placement)])
        return Status(placement, list(unequal_contexts(placement)))
