import pytest

import jupyter_llm as llm
from jupyter_llm.logs.parse import facts
from jupyter_llm.logs.parse.records import LogRecord
from jupyter_llm.logs.rules import RULES
from tests.logs.test_judge import GPU, INDEX, problems, read, start
from tests.support.helpers import cli, ids

LOADED = GPU + start(4096)
SERVED = '[GIN] 2025/12/05 - 10:01:00 | 200 |  1.2s | 127.0.0.1 | POST     "/api/chat"\n'
CANCELLED = (
    'time=2025-02-07T08:40:00Z level=WARN source=server.go:1 msg="client connection closed before server finished '
    'loading, aborting load"\n'
)


def headline(log):
    return str(llm.doctor(log=log)).splitlines()[0]


def test_the_cases_are_healthy_or_explained():
    verdicts = {name: llm.doctor(log=read(name)).verdict for name in INDEX}
    expected = {name: "explained" if causes else "healthy" for name, causes in INDEX.items()}
    assert verdicts == expected


@pytest.mark.parametrize("log", [GPU, "llama_model_loader: - type f32: 65 tensors", "Dear diary"])
def test_health_needs_a_load(log):
    assert llm.doctor(log=log).verdict == "not recognised"
    assert "no problem" not in headline(log)


BUFFERS = (
    "llama_model_loader: Dumping metadata keys/values.\n"
    "load_tensors: CUDA0 model buffer size = 90.00 MiB\nllama_kv_cache: CUDA0 KV buffer size = 9.00 MiB\n"
)
CONTEXT = BUFFERS + "llama_context: graph splits = 2\n"
WARMING = CONTEXT + "common_init_from_params: warming up the model with an empty run\n"
OFFLOADED = "load_tensors: offloaded 9/9 layers to GPU\nload_tensors: CUDA0 model buffer size = 90.00 MiB\n"


@pytest.mark.parametrize(
    "log",
    [
        BUFFERS,
        WARMING,
        CONTEXT + BUFFERS,
        LOADED + SERVED + start(4096).rsplit("time=", 1)[0],
        "llama_model_loader: Dumping metadata keys/values.\n" + OFFLOADED,
        OFFLOADED + "common_init_from_params: warming up the model with an empty run\n",
    ],
)
def test_a_load_that_is_not_seen_to_end_is_not_healthy(log):
    report = llm.doctor(log=log)
    (found,) = report.findings
    assert report.verdict == "not recognised"
    assert "ends during a load" in found.summary
    assert found.severity == "info"
    assert found.evidence.startswith("line ")


@pytest.mark.parametrize(
    "log",
    [
        CONTEXT,
        OFFLOADED,
        WARMING + "main: server is listening on http://127.0.0.1:8080",
        WARMING + "generate: n_ctx = 4096, n_batch = 2048",
        BUFFERS + "llama_perf_context_print: eval time = 10.00 ms",
        BUFFERS + "Load Text Model OK: True",
        BUFFERS + "[INFO] Finished streaming response",
        BUFFERS + CONTEXT,
        BUFFERS + "AVX = 1 | AVX2 = 1 | BLAS = 1 |",
        "offloaded 9/9 layers\nload_tensors: CPU model buffer size = 1.00 MiB\n"
        + CONTEXT.partition("\n")[2].replace("CUDA0", "Meta()"),
    ],
)
def test_what_shows_that_a_load_worked(log):
    assert llm.doctor(log=log).verdict == "healthy"


@pytest.mark.parametrize(
    "line",
    [
        'time=2025-12-05T10:02:00Z level=WARN source=a.go:1 msg="server crash 1 - exit code 2 - respawning"',
        "Main PID: 7 (code=dumped, signal=SEGV)",
        "flux.FluxCapacitorError: the flux is low",
        '{"error":{"code":500,"message":"the flux is low"}}',
        "Error raising flux: the flux is low",
        'time=2025-12-05T10:02:00Z level=ERROR source=a.go:1 msg="the flux is low"',
        "1.10.000.000 E srv  update_slots: the flux is low",
        "Error: the flux is low",
        "ValueError: the flux is low",
        "ggml_flux: failed to raise the flux",
        "ggml.c:12: GGML_ASSERT(flux > 0) failed",
        "Segmentation fault (core dumped)",
        "(Exit code: 18446744072635812000). Unknown error.",
        '[GIN] 2025/12/05 - 10:02:00 | 500 |  1.2s | 127.0.0.1 | POST     "/api/chat"',
    ],
)
def test_an_unknown_error_after_a_healthy_load_is_shown(line):
    log = LOADED + SERVED + line
    report = llm.doctor(log=log)
    assert report.verdict == "not recognised"
    assert "no problem" not in headline(log)
    assert f"line {len(log.splitlines())}: " in report.findings[0].evidence
    assert " ".join(line.split()[-3:]) in report.findings[0].evidence


OLD_PLAN = (
    'msg="offload to gpu" layers.requested=-1 layers.real={} memory.available="0.6 GiB" memory.required.full="5 GiB"\n'
)
CPU_RUNNER = 'time=2024-05-01T10:00:00Z msg="starting llama server" cmd="/tmp/o/runners/cpu_avx2/server --model m"\n'


def test_an_old_ollama_that_starts_its_cpu_runner():
    assert problems(GPU + OLD_PLAN.format(33) + CPU_RUNNER) == ["backend-not-loaded"]
    assert problems(OLD_PLAN.format(33) + CPU_RUNNER) == []  # it says the same on a machine without a GPU
    assert problems("no GPU detected\n" + OLD_PLAN.format(0) + CPU_RUNNER) == []
    (found,) = llm.doctor(log=OLD_PLAN.format(0) + CPU_RUNNER).findings
    assert found.id == "partial-offload"
    assert "asked for 5 GiB, with 0.6 GiB free" in found.summary


def test_a_plan_for_cuda_beside_only_the_cpus_backend():
    plan = "msg=offload library=cuda layers.requested=-1 layers.model=9 layers.offload=9\n"
    listed = "time=2025-03-01T10:00:00Z msg=system CPU.0.AVX=1 CPU.0.LLAMAFILE=1 compiler=cgo(gcc)\n"
    assert ids(llm.doctor(log=plan + listed + SERVED).findings) == ["backend-not-loaded"]
    assert problems(plan.replace("cuda", "metal") + listed + SERVED) == []
    # Some versions list their backends before loading them, and other models answer meanwhile.
    assert problems(plan + SERVED + listed + "ggml_cuda_init: found 1 CUDA devices:\n" + CONTEXT) == []


def test_a_pinned_buffer_shows_a_gpu_that_was_given_no_layers():
    log = "load_tensors: offloaded 0/9 layers to GPU\nllama_kv_cache: CUDA_Host KV buffer size = 9.00 MiB\n"
    assert ids(llm.doctor(log=log + "main: model loaded").findings) == ["gpu-layers-not-requested"]


@pytest.mark.parametrize(
    ("reason", "cause"),
    [("no CUDA-capable device is detected", "gpu-not-visible"), ("unknown error", "cuda-init-unknown-error")],
)
def test_a_gpu_that_worked_earlier_does_not_excuse_its_loss(reason, cause):
    opened, lost = BUFFERS.splitlines(True)[0], f"ggml_cuda_init: failed to initialize CUDA: {reason}\n"
    assert problems(CONTEXT + opened + lost + CONTEXT.replace("CUDA0", "CPU")) == [cause]
    assert problems(CONTEXT + opened + lost + CONTEXT.replace("CUDA0", "Vulkan0")) == []


@pytest.mark.parametrize("name", [name for name, causes in INDEX.items() if causes])
def test_a_healthy_load_before_a_fault_does_not_hide_it(name):
    log = read(name).rstrip("\n") + "\n"
    healthy = "ggml_cuda_init: found 1 CUDA devices:\n" + CONTEXT + "main: model loaded\n"
    assert problems(healthy + log)


def test_an_amd_card_is_not_given_a_fix_for_cuda():
    failure = "CUDA error: invalid device function\n"
    assert problems(CONTEXT + failure) == ["gpu-arch-unsupported"]
    assert problems(CONTEXT.replace("CUDA0", "ROCm0") + failure) == ["amd-gfx-unsupported"]


def test_threads_are_too_many_only_beside_a_number_of_cores():
    threads = "init: llama threadpool init, n_threads = 12\n"
    assert problems(threads) == problems("$ nproc\n12\n" + threads) == []
    assert problems("$ nproc\n6\n" + threads) == ["cpu-threads-oversubscribed"]


def test_a_stalled_pull_matters_only_if_it_got_no_further():
    stalled = 'time=2025-03-01T10:00:00Z level=INFO msg="0a1b part 8 stalled; retrying"\n'
    assert problems(stalled) == problems(LOADED + SERVED + stalled) == ["hub-unreachable"]
    assert problems(stalled + LOADED + SERVED) == []
    assert problems(stalled + 'time=2025-03-01T10:01:00Z level=INFO msg="downloading 2c3d in 1 400 B part(s)"') == []


def test_a_containers_name_does_not_hide_a_cpu_build():
    assert "wholly on the CPU" in headline("app-1  | AVX = 1 | AVX2 = 1 | BLAS = 0 |")


def test_pinned_memory_matters_only_for_its_reason():
    refusal = "ggml_cuda_host_malloc: failed to allocate 2.00 MiB of pinned memory: {}\nmain: model loaded\n"
    assert problems(refusal.format("no CUDA-capable device is detected")) == ["gpu-not-visible"]
    assert problems(refusal.format("out of memory")) == []


def test_an_unknown_failure_is_exit_status_1():
    result = cli("doctor", "--log", "-", "--json", input=LOADED + "Error: the flux is low")
    assert result.returncode == 1
    assert '"verdict": "not recognised"' in result.stdout


@pytest.mark.parametrize(
    "line",
    [
        'time=2025-12-05T10:02:00Z level=DEBUG source=a.go:1 msg="chat request" prompt="CUDA error: out of memory"',
        'time=2025-12-05T10:02:00Z level=ERROR source=a.go:1 msg="post predict" error="Post: context canceled"',
        'time=2025-12-05T10:02:00Z level=INFO source=a.go:1 msg="6a07 part 7 attempt 0 failed: EOF, retrying in 1s"',
        "load_tensors: tensor 'token_embd.weight' cannot be used with preferred buffer type CUDA_Host",
        "{{- raise_exception('Conversation roles must alternate user/assistant') }}",
        "[2026-01-01 10:00:00.000] [error] [LM Studio] GPU Configuration:",
        "2026-01-01 10:00:00 [ERROR]\n Unexpected endpoint or method. (GET /favicon.ico). Returning 200 anyway",
        "I cannot help with that, as my last attempt failed.\nllama_perf_context_print: eval time = 10.00 ms",
        "systemd[1]: ollama.service: Main process exited, code=killed, status=15/TERM",
    ],
)
def test_what_only_sounds_like_a_failure(line):
    assert llm.doctor(log=LOADED + SERVED + line).findings == []


def test_an_error_that_the_load_survived_is_only_shown():
    report = llm.doctor(log="ggml_flux: failed to raise the flux\n" + LOADED)
    assert report.verdict == "healthy"
    assert "line 1: ggml_flux" in report.findings[0].evidence


@pytest.mark.parametrize(
    "log",
    [
        "main: model loaded\n1.10.000.000 E srv  send_error: the flux is low\nsrv  update_slots: all slots are idle",
        "main: model loaded\nError: the flux is low\nmain: model loaded",
        "Segmentation fault\nggml_cuda_init: found 1 CUDA devices:\nmain: model loaded",
        "main: exiting due to model loading error\nmain: model loaded",
    ],
)
def test_carrying_on_or_starting_again_does_not_undo_a_failure(log):
    assert problems(log) == ["log-unexplained"]


def test_unlike_errors_are_all_shown():
    errors = [f"Error: the {part} is low" for part in ("flux", "warp", "tide", "fuel", "sun")]
    (found,) = llm.doctor(log=LOADED + "".join(f"{error}\n{SERVED}" for error in errors * 3)).findings
    assert [found.evidence.count(error) for error in errors] == [1] * 5


def test_a_known_cause_does_not_hide_a_later_crash():
    refusal = "Error: the input length exceeds the context length\n"
    for between in (SERVED, "slot print: id 0\n" * 50):
        assert problems(LOADED + refusal + between + "Segmentation fault") == ["context-overflow", "log-unexplained"]


def test_an_unfamiliar_wording_is_a_guess_and_only_on_a_failing_line():
    (found,) = llm.doctor(log="RuntimeError: sorry, this prompt is far too long").findings
    assert found.id == "context-overflow"
    assert "guess" in found.summary
    assert problems("this prompt is far too long\nRuntimeError: sorry") == ["log-unexplained"]
    assert llm.doctor(log=LOADED + "this prompt is far too long\n" + SERVED).findings == []


def test_a_reason_on_the_line_after_its_level_is_read():
    (found,) = llm.doctor(log="2026-01-01 10:00:00 [ERROR]\n The flux is low").findings
    assert "The flux is low" in found.evidence
    assert problems("2026-01-01 10:00:00 [ERROR]\n A request had invalid JSON") == ["invalid-argument"]


def test_an_earlier_warning_is_blamed_only_for_a_crash_without_a_reason():
    warning = 'time=2025-12-05T10:00:00Z level=WARN source=a.go:1 msg="potentially incompatible library detected"\n'
    crash = "llama runner terminated: exit status 0xc0000005"
    (found,) = llm.doctor(log=warning + crash).findings
    assert found.id == "shared-library-load-failed"
    assert "guess" in found.summary
    assert problems(warning + LOADED) == []
    assert problems(warning + LOADED + SERVED + crash) == ["log-unexplained"]
    assert problems(warning + "CUDA error: out of memory\n" + crash) == ["vram-oom-context"]


def test_a_retried_download_is_a_problem_only_if_nothing_came_of_it():
    retry = 'time=2025-12-05T09:00:00Z level=INFO source=download.go:1 msg="6a07 part 7 attempt 3 failed: EOF"\n'
    assert (problems(retry), problems(retry + LOADED)) == (["hub-unreachable"], [])


def test_what_clients_meet_after_a_crash_does_not_explain_it():
    unloaded = "Error: Model is unloaded.\n"
    assert (problems(unloaded), problems("Segmentation fault\n" + unloaded)) == (
        ["no-model-loaded"],
        ["log-unexplained"],
    )


def test_a_limit_is_a_fault_only_where_it_cost_a_gpu():
    runners = 'time=2025-12-05T10:00:00Z level=INFO source=a.go:1 msg="Dynamic LLM libraries" runners=[cpu]\n'
    assert (problems(runners), problems(runners + GPU)) == ([], ["cpu-only-build"])
    variable = 'time=2025-12-05T10:00:00Z level=INFO msg="server config" env="map[OLLAMA_LLM_LIBRARY:cuda]"\n'
    started = variable + 'time=2025-12-05T10:00:00Z level=INFO msg="Listening on [::]:11434 (version 0.12.5)"\n'
    no_gpu = 'time=2025-12-05T10:00:00Z level=INFO msg="inference compute" id=cpu library=cpu'
    assert (problems(started + LOADED), problems(started + no_gpu)) == ([], ["gpu-not-visible"])


def test_a_run_on_the_cpu_says_so():
    log = "load_tensors: CPU_Mapped model buffer size = 90.00 MiB\nllama_kv_cache: CPU KV buffer size = 9.00 MiB"
    log += "\nllama_context: graph splits = 1"
    report = llm.doctor(log=log)
    assert report.verdict == "healthy"
    assert "wholly on the CPU" in headline(log)
    assert "shows no GPU" in report.findings[0].summary
    assert "CPU" not in headline(LOADED)


def test_timeouts_are_symptoms_of_a_reload_loop_that_came_first():
    (found,) = llm.doctor(log=read("mlock-thrash.log") + CANCELLED).findings
    assert (found.id, found.severity) == ("reload-on-option-change", "error")
    assert "aborting load" in found.evidence
    assert problems(CANCELLED + read("mlock-thrash.log")) == ["client-cancelled-load", "reload-on-option-change"]


def test_an_unknown_type_is_not_a_cut_file():
    unread = "gguf_init_from_file_impl: failed to read tensor info\n"
    unknown = "gguf_init_from_file_impl: tensor 'blk.0.ffn_down_exps.weight' has invalid ggml type 39 (NONE)\n"
    assert (problems(unknown + unread), problems(unread)) == (["engine-too-old-for-model"], ["truncated-file"])


def test_what_stopped_the_load_comes_before_what_only_slowed_it():
    assert problems(read("12.log") + read("46.log")) == ["engine-too-old-for-model", "amd-gfx-unsupported"]


def test_the_projector_is_counted():
    assert "2.6 GiB (254.0 MiB of it KV cache), plus 1.8 GiB for a vision projector" in str(
        llm.doctor(log=read("15.log"))
    )


def test_evidence_keeps_lines_apart():
    lines = read("14.log").splitlines()
    for quote in llm.doctor(log=read("14.log")).findings[0].evidence.splitlines()[:-1]:
        number, _, text = quote.removeprefix("line ").partition(": ")
        assert lines[int(number) - 1].endswith(text)


@pytest.mark.parametrize(
    ("cause", "endings"),
    [
        (
            "cpu-missing-instructions",
            ["exit code: -4", "exited with code 132", "exit status 3221225501", "status=4/ILL"],
        ),
        ("system-ram-insufficient", ["Killed", "terminated: signal: killed", "exited with code 137", "exit code: -9"]),
        ("shared-library-load-failed", ["exit status 0xc0000135", "exit code -1073741511", "OSError: [WinError 1114]"]),
        ("log-unexplained", ["exit status 0xc0000409", "exit code 139", "exit code: 3221225477", "signal: aborted"]),
    ],
)
def test_how_a_process_ended_on_each_system(cause, endings):
    assert {ending: problems(LOADED + ending) for ending in endings} == {ending: [cause] for ending in endings}


def test_a_forced_layer_count_is_named():
    (found,) = llm.doctor(
        log="Error: 500 Internal Server Error: memory layout cannot be allocated with num_gpu = 99"
    ).findings
    assert found.id == "vram-oom-weights"
    assert "by hand" in found.summary
    assert "Remove `num_gpu`" in found.fix


def test_only_a_discrete_card_is_wrongly_dropped():
    integrated = read("gpu-dropped.log").replace("NVIDIA GeForce RTX 4060 Laptop GPU", "AMD Radeon 780M Graphics")
    assert problems(integrated) == []
    assert "gpu-dropped-as-integrated" in ids(llm.doctor(log=integrated).findings)


def test_triggers_hide_no_match():
    for number, line in enumerate({line for name in INDEX for line in read(name).splitlines()}):
        words = facts._words(LogRecord(number, line))
        assert [rule.wording for rule in RULES if rule.pattern.search(line.lower()) and rule.trigger not in words] == []
