import re

import pytest

import jupyter_llm as llm
from jupyter_llm.core.causes import CAUSES
from jupyter_llm.logs.advice import Writer, prescribe
from jupyter_llm.logs.advice.advice import FIXES, OWN_FIXES, VARIANTS
from jupyter_llm.logs.diagnose.judge import explain
from jupyter_llm.logs.parse.conclusion import cause_of
from jupyter_llm.logs.rules import RULES
from tests.logs.test_judge import read

KINDS = sorted({rule.kind for rule in RULES if cause_of(rule.kind) in CAUSES} | {*FIXES, *VARIANTS})
# What only that tool understands.
TERMS = {
    "jupyter-llm": r"jupyter.llm|%llm_|JUPYTER_LLM|`--(?:ctx|kv-type|gpu|source|prebuilt)[` ]",
    "Ollama": r"OLLAMA_|`ollama |`num_\w+",
    "llama.cpp": r"`-(?:c|ngl|fa|ub|ctk)[` ]",
    "llama-cpp-python": r"`n_\w+=|CMAKE_ARGS",
    "LM Studio": r"`lms ",
    "KoboldCpp": r"--(?:contextsize|gpulayers|usevulkan)",
    "text-generation-webui": r"installer_files|update_wizard",
}


@pytest.mark.parametrize("tool", list(TERMS)[1:])
def test_no_fix_is_in_another_tool_s_terms(tool):
    foreign = re.compile("|".join(terms for other, terms in TERMS.items() if other != tool))
    fixes = {kind: prescribe(kind, {}, Writer(tool)) for kind in KINDS if "dropped-as-integrated" not in kind}
    assert {kind: fix for kind, fix in fixes.items() if not fix or re.search(r"[{|]", fix) or foreign.search(fix)} == {}


def test_every_variant_is_worded_and_every_wording_has_a_cause():
    variants = {rule.kind for rule in RULES if "/" in rule.kind and cause_of(rule.kind) in CAUSES}
    assert variants <= VARIANTS.keys()
    assert {cause_of(kind) for own in OWN_FIXES.values() for kind in own} | set(map(cause_of, KINDS)) <= CAUSES.keys()


TOO_LONG = "\nrequest (5000 tokens) exceeds the available context size (4096 tokens)"


@pytest.mark.parametrize(
    ("log", "writer", "setting"),
    [
        ('msg="Listening on [::]:11434 (version 0.6.5)"', "Ollama 0.6.5", "`OLLAMA_CONTEXT_LENGTH=8192`"),
        ('msg="Listening on [::]:11434 (version 0.5.7)"', "Ollama 0.5.7", "in the request's options."),
        ("build: 6448 (24a6734d) with cc", "llama.cpp b6448", "`-c 8192`"),
        ("srv    load_model: loading model '/u/.ollama/models/blobs/sha256-1'", "llama.cpp", "`-c 8192`"),
        ("srv    load_model: loading model '/u/.lmstudio/models/a.gguf'", "llama.cpp", "`-c 8192`"),
        ('File "/env/site-packages/llama_cpp/llama.py", line 1', "llama-cpp-python", "`n_ctx=8192`"),
        ("Welcome to KoboldCpp - Version 1.93", "KoboldCpp 1.93", "`--contextsize 8192`"),
        ("[LM STUDIO SERVER] Running chat completion", "LM Studio", "--context-length 8192"),
        ("/text-generation-webui/installer_files/env/llama_cpp/llama.py", "text-generation-webui", "--ctx-size 8192"),
        ("llama_context: n_ctx = 4096", "the log does not say", "llama.cpp's `-c`"),
    ],
)
def test_the_tool_and_its_version_choose_the_setting(log, writer, setting):
    report = llm.doctor(log=log + TOO_LONG)
    assert report.facts["Written by"] == writer
    assert setting in report.findings[0].fix
    assert "5000" in report.findings[0].summary
    assert "4096" in report.findings[0].summary


def test_a_flag_is_spelt_as_that_build_takes_it():
    log = "build: {} (24a6734d) with cc\nllama_init_from_model: V cache quantization requires flash_attn"
    old, new = (llm.doctor(log=log.format(build)).findings[0].fix for build in (5000, 7000))
    assert "`-fa`" in old
    assert "`-fa on`" in new


def ollama(variables="", version="0.30.0"):
    return f'source=a.go:1 msg="server config" env="map[{variables}]"\nListening on [::]:1 (version {version})\n'


NO_ROOM = "CUDA error: out of memory"
OLD_DRIVER = 'level=WARN msg="NVIDIA driver too old" driver=535 required_driver="550 or newer"'
AMD = 'level=WARN msg="amdgpu is not supported" gpu_type=gfx1032'
PARTLY = (
    "msg=offload library=cuda layers.requested=-1 layers.model=33 layers.offload=30 "
    'memory.available="[8.0 GiB]" memory.required.full="9.5 GiB" memory.required.kv="4.0 GiB"\n'
    'msg="starting llama server" cmd="ollama runner --model m --ctx-size 65536 --parallel 2"'
)
TOO_LARGE = (
    "llama_model_load: using device CUDA0 (A card) - 8000 MiB free\nprint_info: file size = 15.625 GiB\n"
    "print_info: n_layer = 64\nerror loading model: unable to allocate CUDA0 buffer"
)
SMALL = "llama_context: n_ctx = 2048\n"


@pytest.mark.parametrize(
    ("fault", "shown", "advice"),
    [
        (OLD_DRIVER, ollama("OLLAMA_VULKAN:true"), "OLLAMA_VULKAN"),
        (NO_ROOM, ollama("OLLAMA_FLASH_ATTENTION:true"), "OLLAMA_FLASH_ATTENTION"),
        (NO_ROOM, ollama("OLLAMA_KV_CACHE_TYPE:q4_0"), "OLLAMA_KV_CACHE_TYPE"),
        (NO_ROOM, ollama() + SMALL, "num_ctx"),
        (NO_ROOM, ollama() + "C:\\Users\\a\\ollama.exe\n", "systemctl"),
        (AMD, ollama("HSA_OVERRIDE_GFX_VERSION:10.3.0"), "HSA_OVERRIDE"),
        (AMD, ollama() + "C:\\Users\\a\\ollama.exe\n", "HSA_OVERRIDE"),
        (TOO_LONG, ollama("OLLAMA_CONTEXT_LENGTH:32768"), "OLLAMA_CONTEXT_LENGTH"),
        ("Segmentation fault", ollama("OLLAMA_DEBUG:DEBUG"), "OLLAMA_DEBUG"),
        ("model is too large for system memory", ollama("OLLAMA_NUM_PARALLEL:1"), "OLLAMA_NUM_PARALLEL"),
        ("CUDA error: misaligned address", ollama() + "llama_context: flash_attn = disabled\n", "FLASH_ATTENTION"),
    ],
)
def test_a_fix_never_advises_what_the_log_shows_to_be_so(fault, shown, advice):
    unaware, aware = (llm.doctor(log=before + fault).findings[0] for before in (ollama(), shown))
    assert unaware.id == aware.id
    assert advice in unaware.fix
    assert advice not in aware.fix


@pytest.mark.parametrize(
    ("fault", "number"),
    [
        (OLD_DRIVER, "driver to 550 or newer"),
        (AMD, "`HSA_OVERRIDE_GFX_VERSION=10.3.0`, the nearest"),
        (PARTLY, "from 32768 to 16384"),
        (TOO_LARGE, "to about 24"),
        ("model requires more system memory (9.5 GiB) than is available (6.0 GiB)", "lacks 3.5 GiB"),
    ],
)
def test_a_fix_gives_the_number_that_follows_from_the_log(fault, number):
    assert number in llm.doctor(log=ollama() + fault).findings[0].fix


@pytest.mark.parametrize(
    ("machine", "command"),
    [("/Users/a/llama_cpp/llama.py", '-DGGML_METAL=on" pip'), ("C:\\Users\\a\\llama_cpp\\llama.py", "$env:CMAKE_ARGS")],
)
def test_a_build_is_for_that_system(machine, command):
    assert command in llm.doctor(log=f"{machine}\nnot compiled with GPU offload support").findings[0].fix


def test_our_own_children_get_our_own_fixes():
    assert "jupyter llm setup --source" in explain(read("09.log"), "load-failed").finding.fix
    assert "--ctx" in explain(read("metal-oom.log"), "load-failed").finding.fix
    # Their parent knows how they ended, so it is not guessed at.
    for ending in ("Segmentation fault", "killed by SIGKILL (Killed)", "error: something new"):
        assert explain(ending, "worker-crashed").finding.id == "worker-crashed"
