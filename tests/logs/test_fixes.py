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
    assert {kind: fix for kind, fix in fixes.items() if not fix or "{" in fix or foreign.search(fix)} == {}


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


def test_our_own_children_get_our_own_fixes():
    assert "jupyter llm setup --source" in explain(read("09.log"), "load-failed").finding.fix
    assert "--ctx" in explain(read("metal-oom.log"), "load-failed").finding.fix
    # Their parent knows how they ended, so it is not guessed at.
    for ending in ("Segmentation fault", "killed by SIGKILL (Killed)", "error: something new"):
        assert explain(ending, "worker-crashed").finding.id == "worker-crashed"
