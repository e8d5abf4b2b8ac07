"""How many performance cores a Mac or a Windows machine has."""

from __future__ import annotations

import contextlib
import ctypes
import struct
import subprocess
import sys

# The start of Windows' SYSTEM_CPU_SET_INFORMATION: its size, and the processor's group, core and efficiency class.
_CPU_SET = struct.Struct("<I8xHxB2xB")


def performance_cores() -> int | None:
    """None if the system does not say."""
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
            return int(subprocess.run(command, capture_output=True, timeout=5).stdout)
        if sys.platform == "win32":
            records = ctypes.create_string_buffer(1 << 16)
            size = ctypes.c_ulong()
            if ctypes.windll.kernel32.GetSystemCpuSetInformation(records, len(records), ctypes.byref(size), None, 0):
                return count_fastest_cores(records.raw[: size.value])
    return None


def count_fastest_cores(records: bytes) -> int:
    """A higher efficiency class is a faster core."""
    classes = {}
    offset = 0
    while offset < len(records):
        size, group, core, efficiency_class = _CPU_SET.unpack_from(records, offset)
        classes[group, core] = efficiency_class
        offset += size
    return list(classes.values()).count(max(classes.values()))
