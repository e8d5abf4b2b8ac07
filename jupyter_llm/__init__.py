"""Run local language models from a notebook: `%load_ext jupyter_llm`, or `import jupyter_llm as llm`."""

from __future__ import annotations

import importlib as _importlib
import sys as _sys
import typing as _typing

if _typing.TYPE_CHECKING:
    from .client.comparison import compare
    from .client.conversation import Conversation
    from .client.disk import pull, remove
    from .client.inspection import devices, doctor, inspect, models
    from .client.loading import SessionManager, connect, load, plan, ps
    from .client.model import Model
    from .client.reading import read
    from .client.reply import Reply
    from .core.findings import Finding, LLMError
    from .prompts.schemas.quotation import Quotation

# Each name is imported on first use, which keeps child processes and `%load_ext` quick.
_HOMES = {
    "client.comparison": ["compare"],
    "client.conversation": ["Conversation"],
    "client.disk": ["pull", "remove"],
    "client.inspection": ["devices", "doctor", "inspect", "models"],
    "client.model": ["Model"],
    "client.reading": ["read"],
    "client.reply": ["Reply"],
    "client.loading": ["SessionManager", "connect", "load", "plan", "ps"],
    "core.findings": ["Finding", "LLMError"],
    "prompts.schemas.quotation": ["Quotation"],
}
__all__ = [
    "Conversation",
    "Finding",
    "LLMError",
    "Model",
    "Quotation",
    "Reply",
    "SessionManager",
    "compare",
    "connect",
    "devices",
    "doctor",
    "inspect",
    "load",
    "models",
    "plan",
    "ps",
    "pull",
    "read",
    "remove",
]


def __getattr__(name: str) -> _typing.Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(_importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: _typing.Any) -> None:
    from .notebook.magics.commands import LLMMagics

    shell.register_magics(LLMMagics(shell))


if "IPython" in _sys.modules:  # in a kernel, with or without the magics
    _importlib.import_module(".notebook.display.output", __name__).serve_python_calls_in_cells()
