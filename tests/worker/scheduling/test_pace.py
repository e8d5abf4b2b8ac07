"""The speeds that a worker reports."""

import threading

import pytest

import jupyter_llm as llm
from jupyter_llm.worker.scheduling.pace import StepCounts, Throughput
from tests.support.helpers import eventually


def run(throughput, start, seconds, steps):
    for number, work in enumerate(steps):
        throughput.start_step(start + number * seconds)
        throughput.end_step(start + (number + 1) * seconds, work)
    return throughput.read.per_second, throughput.written.per_second, throughput.rows.per_second


def test_speeds_follow_the_work_in_progress():
    throughput = Throughput()
    slow_rows = [StepCounts(read=64, rows=0), StepCounts(read=64, written=4, rows=1)] * 4
    assert run(throughput, 100, 4, slow_rows) == pytest.approx((16, 1, 1 / 8))
    assert run(throughput, 132, 0.1, [StepCounts(written=1)] * 50) == pytest.approx((0, 10, 0))
    assert run(throughput, 140, 0.5, [StepCounts(read=100)]) == pytest.approx((200, 0, 0))  # the pause does not count


def test_a_labelling_map_reports_rows_and_prompt_tokens(tiny):
    done = threading.Event()

    def label():
        while not done.is_set():
            tiny.map([f"Is {number} even?" for number in range(200)], choices=["yes", "no"])

    thread = threading.Thread(target=label)
    thread.start()
    try:
        (busy,) = eventually(lambda: [worker for worker in llm.ps() if worker.rows_per_second])
    finally:
        done.set()
        thread.join()
    assert busy.prompt_tokens_per_second > 0
    assert [worker.rows_per_second for worker in llm.ps()] == [0]
