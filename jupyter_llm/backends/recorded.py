"""A model that is not here: it is known only from a checkpoint, and computes nothing."""

from __future__ import annotations

from dataclasses import replace

from ..core.cancellation import Cancellation
from ..core.json_values import JsonObject
from ..core.replay import never_stored
from ..protocol.requests import ModelRequest
from .base import Handler, Info, ModelId, Status, Submit, UnmeasuredPlacement
from .origin import Origin

NOWHERE = UnmeasuredPlacement("replay only", "Nothing is loaded, so only stored results can be had.")


class RecordedBackend:
    def __init__(self, info: Info) -> None:
        self.info = info
        self._id = ModelId("")
        self._status = Status(NOWHERE, held=True, sees=True)

    def become(self, info: Info, model_id: ModelId, status: Status) -> None:
        """Each checkpoint has its own record of the model."""
        self.info = info
        self._id = model_id
        self._status = status

    @classmethod
    def from_recipe(cls, data: JsonObject) -> RecordedBackend:
        return cls(Info(data["name"], Origin(*data["origin"]), addresses=frozenset(data["addresses"])))

    def recipe(self) -> JsonObject:
        info = self.info
        return {"kind": "recorded", "name": info.name, "origin": list(info.origin), "addresses": sorted(info.addresses)}

    def status(self) -> Status:
        return self._status

    ensure_loaded = status

    def model_id(self, *, portable: bool) -> ModelId:
        return self._id

    def submit(self, request: ModelRequest, handler: Handler, cancellation: Cancellation) -> None:
        raise never_stored("That")

    def open_batch(self) -> Submit:
        return self.submit

    def unload(self) -> None:
        self._status = replace(self._status, held=False)

    def occupies_memory(self) -> bool:
        return False
