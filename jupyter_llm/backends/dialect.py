"""What one server's model takes of OpenAI's API, as learnt from its refusals."""

from __future__ import annotations

from typing import Any

from ..core.findings import Finding, finding
from ..core.json_values import JsonObject, JsonSchema
from ..core.schemas import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, properties
from .refusals import RefusedError


class Dialect:
    """Only a field that the answer can do without is given up. Any other refusal stands."""

    def __init__(self) -> None:
        self._refused: set[str] = set()

    def adapted(self, body: JsonObject) -> JsonObject:
        body = dict(body)
        if "max_tokens" in self._refused and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if "stream_options" in self._refused:
            del body["stream_options"]
        if self._drops_temperature(body):
            del body["temperature"]
        if "response_format" in body and "response_format" not in self._refused:
            body["response_format"] = _strictly(body["response_format"])
        return body

    def learn(self, refusal: RefusedError, sent: JsonObject) -> bool:
        """Returns whether the request can be put in another way."""
        adaptable = {
            "max_tokens": "max_tokens" in sent and "messages" in sent,
            "stream_options": "stream_options" in sent,
            "temperature": sent.get("temperature") == 0,  # which a map asks for by itself
            "response_format": sent.get("response_format", {}).get("json_schema", {}).get("strict"),
        }
        refused = [field for field, can_adapt in adaptable.items() if can_adapt and refusal.objects_to(field)]
        self._refused.update(refused)
        return bool(refused)

    def remarks(self, body: JsonObject) -> tuple[Finding, ...]:
        if not self._drops_temperature(body):
            return ()
        summary = "This model takes no `temperature`, so it sampled its answer, which may differ next time."
        return (finding("option-not-applied", summary, fix="To keep its answers, pass a `checkpoint`."),)

    def _drops_temperature(self, body: JsonObject) -> bool:
        return "temperature" in self._refused and body.get("temperature") == 0


class _OpenObjectError(Exception):
    """Strict mode has no way to allow properties that are not listed."""


def _strictly(response_format: JsonObject) -> JsonObject:
    """OpenAI enforces a schema only in strict mode. Without it, the check on return is all that there is."""
    named = response_format["json_schema"]
    try:
        return response_format | {"json_schema": named | {"schema": _strict(named["schema"]), "strict": True}}
    except _OpenObjectError:
        return response_format


def _strict(schema: Any) -> Any:
    """With every property required, which allows only answers that the original allows."""
    if isinstance(schema, list):
        return list(map(_strict, schema))
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema and "$defs" not in schema and "definitions" not in schema:
        return {"$ref": schema["$ref"]}
    out: JsonSchema = {}
    for key, value in schema.items():
        if key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            out[key] = {name: _strict(part) for name, part in value.items()}
        elif key in HOLD_SCHEMAS:
            out["anyOf" if key == "oneOf" else key] = _strict(value)
        elif key not in ("default", "discriminator"):
            out[key] = value
    if out.get("type") == "object" or "properties" in out:
        if out.get("additionalProperties") is not False:
            raise _OpenObjectError
        out["required"] = list(properties(out))
    return out
