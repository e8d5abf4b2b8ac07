import os
import struct

import pynvml
import pytest

from jupyter_llm.hardware import cores, host, nvidia
from notebooks.staging import GIB, card, stand_in_driver
from tests.support.helpers import ids


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_cores_are_physical_and_within_the_quota(tmp_path):
    siblings = {
        f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)
    }
    assert host.usable_cores(tree(tmp_path, siblings), set(range(8))) == 4
    assert host.usable_cores(tmp_path, {0, 4, 1}) == 2
    tree(
        tmp_path,
        {
            "proc/self/cgroup": "0::/a/b",
            "sys/fs/cgroup/a/cpu.max": "350000 100000",
            "sys/fs/cgroup/a/b/cpu.max": "max 100000",
        },
    )
    assert host.usable_cores(tmp_path, set(range(8))) == 3


@pytest.mark.parametrize(
    ("line", "limit", "usage"),
    [
        ("0::/", "memory.max", "memory.current"),
        ("4:memory:/", "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
    ],
)
def test_memory_is_within_the_cgroup(tmp_path, line, limit, usage):
    files = {limit: "1000", usage: "900", os.path.join(os.path.dirname(limit), "memory.stat"): "inactive_file 300"}
    tree(tmp_path, {"proc/self/cgroup": line} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert host.ram(tmp_path) == host.Ram(total=1000, free=400, limited=True)


def raising(code):
    def query(*_):
        raise pynvml.NVMLError(code)

    return query


@pytest.mark.parametrize(
    ("code", "causes"), [(12, []), (9, []), (18, ["driver-library-mismatch"]), (999, ["container-lost-gpu"])]
)
def test_a_broken_driver_is_a_finding(code, causes):
    with stand_in_driver(card(), nvmlInit=raising(code)):
        assert ids(nvidia.read_driver().findings) == causes


def test_one_failing_card_or_query_spoils_nothing_else():
    cards = [card(), card(), card(processes=[(os.getpid(), GIB)], instances=[card(total=5 * GIB)])]
    with stand_in_driver(
        *cards,
        nvmlDeviceGetUtilizationRates=raising(3),
        nvmlDeviceGetHandleByIndex=lambda n: raising(15)() if n == 1 else cards[n],
    ):
        driver = nvidia.read_driver()
    assert [c.index for c in driver.cards] == [0, 2]
    assert "GPU 1" in driver.findings[0].summary
    last = driver.cards[1]
    assert (last.utilization, last.processes[0].memory, last.instances[0].total, driver.cuda) == (
        None,
        GIB,
        5 * GIB,
        (12, 8),
    )


@pytest.mark.parametrize(
    ("files", "allowed", "threads"),
    [
        ({"sys/devices/cpu_atom/cpus": "4-6,7"}, range(8), 4),
        ({"sys/devices/cpu_atom/cpus": "4-7"}, [5, 6], 2),
        (
            {f"sys/devices/system/cpu/cpu{n}/cpu_capacity": c for n, c in enumerate(["380"] * 3 + ["760", "1024"])},
            range(5),
            2,
        ),
        ({f"sys/devices/system/cpu/cpu{n}/cpu_capacity": c for n, c in enumerate(["1005", "1024"])}, range(2), 2),
        ({}, range(3), 3),
    ],
)
def test_default_threads_leave_out_efficiency_cores(tmp_path, files, allowed, threads):
    assert host.default_threads(tree(tmp_path, files), set(allowed)) == threads


def test_windows_processors_are_counted_by_core_and_class():
    def processor(number, core, efficiency_class):  # SYSTEM_CPU_SET_INFORMATION
        return struct.pack("<IIIHBBBBBBIQ", 32, 0, 256 + number, 0, number, core, 0, 0, efficiency_class, 0, 0, 0)

    records = [processor(n, n - n % 2, 1) for n in range(4)] + [processor(n, n, 0) for n in range(4, 8)]
    assert cores.count_fastest_cores(b"".join(records)) == 2
