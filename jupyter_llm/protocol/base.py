"""What every type on the wire has in common."""

import msgspec


class Typed(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A field that the receiver does not know is an error, as dropping it could change an answer."""


class Tagged(Typed, frozen=True, tag=True):
    """One of several alternatives. It travels with its class's name."""
