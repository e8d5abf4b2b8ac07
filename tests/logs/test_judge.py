import io
import json
import textwrap
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jupyter_llm as llm
from jupyter_llm.logs.diagnose.judge import judge
from jupyter_llm.logs.memory import read_memory
from tests.support.helpers import ids

CASES = Path(__file__).with_name("cases")
INDEX = {case["file"]: case["causes"] for case in json.loads((CASES / "index.json").read_text())}


def each_line(change):
    return lambda log: "\n".join(map(change, log.splitlines()))


CARRIERS = {
    "plain": lambda log: log,
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "one-line": lambda log: log.replace("\n", " "),
    "utf-16": lambda log: log.encode("utf-16"),
    "utf-16-unmarked": lambda log: log.encode("utf-16-le"),
    "colour": each_line(lambda line: f"\x1b[33m{line[:20]}\x1b[0m{line[20:]}"),
    "docker": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "journald": each_line(lambda line: f"déc. 02 10:00:00 host ollama[1]: {line}"),
    "word-wrapped": each_line(lambda line: textwrap.fill(line, 72)),
    "hard-wrapped": each_line(lambda line: "\n".join(line[at : at + 80] for at in range(0, len(line), 80))),
}


def read(name):
    return (CASES / name).read_text(encoding="utf-8")


def problems(log):
    return ids(found for found in llm.doctor(log=log).findings if found.severity != "info")


@pytest.mark.parametrize("carrier", CARRIERS)
def test_every_case_in_every_carrier(carrier):
    assert {name: problems(CARRIERS[carrier](read(name))) for name in INDEX} == INDEX


GPU = 'time=2025-12-05T10:00:00Z level=INFO msg="inference compute" id=GPU-1 library=CUDA name=CUDA0 total="8 GiB"\n'


def start(ctx, layers=37):
    return (
        'time=2025-12-05T10:00:01Z level=INFO msg="starting runner" cmd="/bin/ollama runner --ollama-engine '
        '--model /m/a --port 1"\n'
        "time=2025-12-05T10:00:02Z level=INFO msg=load "
        f'request="{{Operation:commit Parallel:1 KvSize:{ctx} GPULayers:{layers}[ID:GPU-1] UseMmap:false}}"\n'
        f'time=2025-12-05T10:00:02Z level=INFO msg="offloaded {layers}/37 layers to GPU"\n'
        'time=2025-12-05T10:00:02Z level=INFO msg="model weights" device=CUDA0 size="4.0 GiB"\n'
        'time=2025-12-05T10:00:02Z level=INFO msg="model weights" device=CPU size="300 MiB"\n'
        'time=2025-12-05T10:00:03Z level=INFO msg="llama runner started in 2.50 seconds"\n'
    )


MALLOC = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9.00 MiB on device 0: cudaMalloc failed: out of memory\n"
)


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        (GPU + start(4096) * 3, []),
        (GPU + (start(4096) + start(8192)) * 2, ["reload-on-option-change"]),
        (GPU + start(4096, 20), ["partial-offload"]),
        (
            MALLOC + "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache",
            ["vram-oom-context"],
        ),
        (
            MALLOC
            + "graph_reserve: failed to allocate compute buffers\nllama_context: retrying without pipeline parallelism",
            [],
        ),
        (GPU + (start(8192).replace("Parallel:1", "Parallel:4") + start(2048)) * 2, []),
        ('msg="amdgpu is not supported" gpu_type=gfx1036\n' + GPU + start(4096), []),
        ('msg="model requires more system memory than is currently available, evicting a model to make space"', []),
        (
            "ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient for CUDA runtime "
            "version\nwarning: no usable GPU found",
            ["driver-too-old"],
        ),
        (
            "ggml_cuda_init: failed to initialize CUDA: system has unsupported display driver / cuda driver "
            "combination",
            ["driver-library-mismatch"],
        ),
        (
            'level=ERROR msg="error loading llama server" error="timed out waiting for llama runner to '
            'start: context canceled"',
            ["client-cancelled-load"],
        ),
        ("system_info: n_threads = 64 (n_threads_batch = 64) / 8 | CPU : AVX = 1", ["cpu-threads-oversubscribed"]),
        ('msg="Unable to load cudart: cudart init failure: 35"\nmsg="no GPU detected"', ["driver-too-old"]),
        ("cuda driver library init failure: 802", ["backend-not-loaded"]),
        ("cuda driver library init failure: 802\n" + GPU + start(4096), []),
        ("gguf_init_from_file: invalid magic characters 'vers'", ["lfs-pointer"]),
        (
            "gguf_init_from_file: failed to open GGUF file 'm-00002-of-00003.gguf'\nllama_model_load: error "
            "loading model: failed to load GGUF split from m",
            ["split-part-missing"],
        ),
        (
            "llama_model_load: error loading model: CLIP cannot be used as main model, use it with --mmproj instead",
            ["not-a-model"],
        ),
        (
            "llm = Llama(path, n_gpu_layers=-1)\nload_tensors: layer   0 assigned to device CPU, is_swa = 0",
            ["cpu-only-build"],
        ),
        ("llama_model_loader: - kv   3: general.description str = an illegal instruction", []),
        ("warning: failed to mlock 100-byte buffer: Cannot allocate memory", []),
        ("llama_model_load: error loading model: something new under the sun", ["log-unexplained"]),
    ],
)
def test_other_wordings(log, causes):
    assert problems(log) == causes


def test_a_reload_loop_names_the_flag_the_count_and_the_time():
    (found,) = llm.doctor(log=CASES / "mlock-thrash.log").findings
    assert all(part in found.summary for part in ("--mlock", "3 reloads", "26 s"))
    assert "line 17: 08:35:50 --mlock" in found.evidence
    assert "use_mlock" in found.fix


def test_symptoms_fold_and_repeats_are_counted():
    (found,) = llm.doctor(log=read("46.log") * 5).findings
    assert found.evidence.startswith("line 5: ")
    assert "seen 5 times" in found.evidence
    assert "which led to" in found.evidence


def test_a_pager_s_cuts_are_pointed_out():
    paged = each_line(lambda line: line if len(line) < 150 else line[:149] + ">")(read("h100-on-cpu.log"))
    findings = llm.doctor(log=paged).findings
    assert "partial-offload" not in ids(findings)
    assert "--no-pager" in findings[-1].fix


def test_what_is_no_log_says_so():
    assert ids(llm.doctor(log="Dear diary").findings) == ["log-unexplained"]


@pytest.mark.parametrize("separator", ["\n", " "])
def test_memory_is_bounded(separator):
    stream = io.StringIO((read("44.log") * 1200 + read("38.log")).replace("\n", separator))
    judge(io.StringIO("compile the rules first"))
    tracemalloc.start()
    found, peak = judge(stream).findings, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ids(found) == ["not-a-gguf", "load-slow"]
    assert peak < 3_000_000


@given(
    st.lists(st.sampled_from([line for name in INDEX for line in read(name).splitlines()]) | st.text(), max_size=20),
    st.integers(1, 400),
)
def test_any_jumble_is_judged(lines, width):
    assert all(
        found.summary and found.fix
        for found in llm.doctor(log="\n".join(line[:width] for line in lines) + "\n.\n.").findings
    )


def test_buffers_are_read_by_device_and_use():
    gpu, host = (read_memory(read("44.log")).on(buffer, "") for buffer in ("CUDA0", ""))
    assert [round(size / 2**20) for size in (gpu.weights, gpu.kv, gpu.compute, host.weights)] == [8355, 800, 353, 276]
