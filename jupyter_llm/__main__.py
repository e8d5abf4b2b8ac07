"""`python -m jupyter_llm`, the same as `jupyter llm`."""

import sys

from .cli import main

sys.exit(main())
