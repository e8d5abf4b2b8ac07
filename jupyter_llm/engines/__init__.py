"""Choosing, installing and proving the engine build for this machine."""
