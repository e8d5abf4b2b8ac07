import random
import subprocess
import sys

import psutil
import pytest

import jupyter_llm as llm
from jupyter_llm.hardware.host import default_threads
from jupyter_llm.hardware.occupancy import CpuReading, read_cpu
from jupyter_llm.worker.scheduling.thread_count import ThreadCount
from tests.support.helpers import eventually


class Machine:
    """It shares its cores equally among all the threads that want one."""

    def __init__(self, cores, workers=1):
        self.cores, self.clock, self.idle = cores, 0.0, 0.0
        self.own = {}
        for _ in range(workers):
            self.add_worker()

    def add_worker(self):
        self.own[ThreadCount(self.cores, CpuReading(self.clock, 0, self.idle))] = 0.0

    def run(self, seconds, busy=0, resting=False):
        """Returns the workers' thread counts, for each tenth of a second."""
        seen = []
        for _ in range(round(10 * seconds)):
            wanted = {count: 0 if resting else count.threads for count in self.own}
            demand = busy + sum(wanted.values())
            self.clock += 0.1
            self.idle += 0.1 * max(0, self.cores - demand)
            for count, threads in wanted.items():
                self.own[count] += 0.1 * threads * self.cores / max(demand, self.cores)
                count.note_rest(0.1 * resting)
                count.observe(CpuReading(self.clock, self.own[count], self.idle))
            seen.append([count.threads for count in self.own])
        return seen


def test_it_gives_way_at_once_and_recovers_at_once():
    machine = Machine(2)
    assert machine.run(5) == [[2]] * 50
    assert machine.run(5, busy=1) == [[1]] * 50
    assert machine.run(0.1) == [[2]]


def test_a_client_s_light_work_costs_no_thread():
    assert Machine(2).run(5, busy=0.4) == [[2]] * 50


def test_while_it_rests_it_recovers_and_never_gives_way():
    machine = Machine(4)
    assert machine.run(1, busy=4, resting=True)[-1] == [4]
    assert machine.run(1, busy=4)[-1] == [1]
    assert machine.run(0.1, resting=True) == [[4]]


def test_trials_of_more_threads_are_rare():
    seen = Machine(2).run(60, busy=1)
    assert 0 < seen.count([2]) <= 4


def test_a_second_worker_gets_its_share():
    machine = Machine(16)
    machine.run(5)
    machine.add_worker()
    assert machine.run(5)[-1] == [8, 8]


@pytest.mark.parametrize("seed", range(20))
def test_it_settles_on_the_free_cores_whatever_came_before(seed):
    chance = random.Random(seed)
    machine = Machine(chance.choice([1, 2, 4, 8, 16, 64]))
    for _ in range(10):
        busy = chance.randrange(machine.cores // 2 + 1)
        seen = [threads for (threads,) in machine.run(5, busy)]
        assert all(1 <= threads <= machine.cores for threads in seen)
        assert 0 <= sorted(seen)[len(seen) // 2] - (machine.cores - busy) <= 1


def test_a_reading_counts_this_process_s_own_work():
    before = read_cpu()
    eventually(lambda: sum(range(10**6)) and read_cpu().own > before.own + 0.1)
    assert 0 < read_cpu().cores_since(before) <= psutil.cpu_count() + 1


@pytest.mark.skipif(sys.platform != "linux" or default_threads() < 2, reason="needs two cores to pin to")
def test_a_real_worker_goes_down_to_one_thread_during_an_answer(smol_path, alone):
    model = llm.load(smol_path, gpu="cpu")
    worker = psutil.Process(model.pid)
    reply = model.complete("a", regex="[a-z ]{100000}")
    next(iter(reply))
    spinner = [sys.executable, "-c", "while True: pass"]
    core = min(worker.cpu_affinity())
    with subprocess.Popen(spinner) as busy:
        try:
            for pid in (busy.pid, *(thread.id for thread in worker.threads())):
                psutil.Process(pid).cpu_affinity([core])
            eventually(lambda: computing_threads(worker) == 1, 60)
        finally:
            busy.kill()
            reply.cancel()
    assert reply.finish_reason == "cancelled"


def computing_threads(process):
    """Those that take a fair part of its next half second of work."""

    def used():
        return {thread.id: thread.user_time + thread.system_time for thread in process.threads()}

    before = used()
    eventually(lambda: sum(used().values()) > sum(before.values()) + 0.5)
    return sum(seconds - before.get(thread, 0) > 0.1 for thread, seconds in used().items())
