"""Models on the Hugging Face hub."""

from .reference import parse
from .repository import fetch, peek
from .store import cache_root

__all__ = ["cache_root", "fetch", "parse", "peek"]
