"""AMD graphics, as Linux's kernel lists them."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

KFD = Path("/dev/kfd")  # it exists for any AMD graphics, and only ROCm opens it
_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
# What the engine's ROCm wheel for Linux is compiled for.
ROCM_TARGETS = (
    "gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1101", "gfx1102",
    "gfx1150", "gfx1151", "gfx1200", "gfx1201",
)  # fmt: skip


def targets() -> tuple[str, ...]:
    """Each GPU's, such as `gfx90c` for the kernel's 90012. A processor's node has 0."""
    found = []
    for properties in sorted(_NODES.glob("*/properties")):
        with contextlib.suppress(OSError):  # a cgroup withholds it
            for version in map(int, re.findall(r"gfx_target_version ([1-9]\d*)", properties.read_text())):
                found.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return tuple(found)


def suit_rocm(found: tuple[str, ...]) -> bool:
    return any(target in ROCM_TARGETS for target in found)
