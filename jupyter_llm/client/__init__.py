"""The objects that users hold: sessions, models, replies and conversations."""

import sys

from ..results.released import MovedModules

sys.meta_path.append(MovedModules())
