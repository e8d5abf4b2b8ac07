"""From what a caller passed as `schema` to a JSON Schema, and from that to words."""
