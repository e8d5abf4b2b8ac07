"""What the lessons share: their charts, their data and the checks of their exercises."""

import logging
from importlib.util import find_spec
from pathlib import Path

from IPython import get_ipython

# Written and labelled by a language model, for lesson 7. No café, customer or human judgement is behind them.
REVIEWS = Path(__file__).with_name("reviews.csv")

if hasattr(get_ipython(), "kernel"):  # the lessons cut answers short on purpose, and say so themselves
    logging.getLogger("jupyter_llm").addFilter(lambda record: "[max-tokens-reached]" not in record.getMessage())


class MissingPackagesError(ImportError):
    def _render_traceback_(self):
        return [str(self)]  # IPython shows this in place of a traceback


_missing = [name for name in ("pandas", "matplotlib") if not find_spec(name)]
if _missing:
    raise MissingPackagesError(
        f"The lessons need {' and '.join(_missing)}. "
        f"Run `%pip install {' '.join(_missing)}` in a new cell, and then run this cell again."
    )
