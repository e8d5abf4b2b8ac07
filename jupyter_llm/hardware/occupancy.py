"""How many cores other processes leave to this one."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class CpuReading:
    """Running totals in seconds, of which only the differences mean anything."""

    clock: float
    own: float  # that this process has computed for
    idle: float  # summed over the cores that it may use

    def cores_since(self, earlier: CpuReading) -> float:
        """The cores that this process had, or could have had."""
        return (self.own - earlier.own + self.idle - earlier.idle) / (self.clock - earlier.clock)


def read_cpu() -> CpuReading:
    clock = time.monotonic()
    cores = psutil.cpu_times(percpu=True)
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        if max(allowed) < len(cores):  # else a container or an offline core has renumbered them
            cores = [cores[number] for number in allowed]
    idle = sum(core.idle + getattr(core, "iowait", 0) for core in cores)
    if not any(map(any, cores)):  # a sandbox that counts nothing must not look fully loaded
        idle = clock * len(cores)
    return CpuReading(clock, time.process_time(), idle)
