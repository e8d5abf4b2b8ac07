"""Fits a tool's phrases to what its log shows. A phrase that becomes None would advise what is already so."""

from __future__ import annotations

from .settings import REINSTALL
from .situation import Situation
from .writer import Writer

Phrases = dict[str, str | None]

_WHERE_VARIABLES_GO = {
    "linux": "`systemctl edit ollama`, or `docker run -e`",
    "mac": "`launchctl setenv`",
    "windows": "Windows' user variables",
}
_NEAREST_TARGETS = {"gfx90": "9.0.0", "gfx101": "10.1.0", "gfx103": "10.3.0", "gfx11": "11.0.0", "gfx12": "12.0.0"}


def tailored(phrases: dict[str, str], writer: Writer) -> Phrases:
    shown = writer.situation
    own = _for_ollama(writer) if writer.tool == "Ollama" else {}
    if writer.tool == "llama-cpp-python":
        own = _build_for_the_card(shown)
    return {**phrases, **_with_numbers(phrases, shown), **own, **dict.fromkeys(_pointless(shown))}


def _pointless(shown: Situation) -> list[str]:
    system = shown["system"]
    reasons = {
        "other_backend": shown.is_on("OLLAMA_VULKAN") or "vulkan" in shown or system == "mac",
        "flash_on": shown.is_on("flash") or shown.is_on("OLLAMA_FLASH_ATTENTION"),
        "flash_off": shown.is_off("flash"),  # without the variable, Ollama may still choose it
        "small_cache": shown.cache.startswith(("q", "iq")),
        "plain_cache": shown.cache == "f16",
        "all_layers": shown.has_offloaded(every=True),
        "fewer_layers": shown.has_offloaded(every=False),
        "cpu_only": shown.has_offloaded(every=False),
        "context": shown.context_is_small,
        "fewer_slots": shown.slots == 1,
        "gfx_override": system == "windows" or bool(shown["HSA_OVERRIDE_GFX_VERSION"]),
        "if_amd_on_linux": system in ("windows", "mac") or shown["card"] == "nvidia",
        "if_contained": system in ("windows", "mac"),
    }
    return [name for name, is_pointless in reasons.items() if is_pointless]


def _with_numbers(phrases: dict[str, str], shown: Situation) -> Phrases:
    numbered: Phrases = {}
    if smaller := shown.smaller_context():
        numbered["context"] = f"{phrases['context']} from {shown.context} to {smaller}"
    if layers := shown.layers_that_fit():
        numbered["fewer_layers"] = f"{phrases['fewer_layers']} to about {layers}"
    if shown["driver-needed"]:
        numbered["new_driver"] = f"update the NVIDIA driver to {shown['driver-needed']} or newer"
    for family, target in _NEAREST_TARGETS.items():
        if shown["gfx"].startswith(family):
            numbered["gfx_override"] = f"on Linux set `HSA_OVERRIDE_GFX_VERSION={target}`, the nearest supported target"
    return numbered


def _for_ollama(writer: Writer) -> Phrases:
    shown = writer.situation
    own: Phrases = {}
    if shown["system"]:
        own["where_variables_go"] = _WHERE_VARIABLES_GO[shown["system"]]
    if shown.is_on("OLLAMA_FLASH_ATTENTION"):
        own["small_cache"] = "set `OLLAMA_KV_CACHE_TYPE=q8_0`"
    if shown["OLLAMA_LLM_LIBRARY"] == "cuda_v12":
        own |= {"one_library": None, "native_build": "update Ollama"}
    if shown["OLLAMA_LOAD_TIMEOUT"] not in ("", "5m0s", "5m"):
        own["longer_load"] = f"raise `OLLAMA_LOAD_TIMEOUT` above its {shown['OLLAMA_LOAD_TIMEOUT']}"
    if shown["OLLAMA_DEBUG"] not in ("", "false", "info", "0"):
        own["verbose"] = "from the server's start"
    if shown["HTTPS_PROXY"]:
        own["proxy"] = "check that the one in `HTTPS_PROXY` allows the registry, or unset it"
    if writer.version and not writer.is_older_than((0, 5, 8)):
        own["old_cpu"] = "update Ollama, or go back to the last version that worked"
    return own


def _build_for_the_card(shown: Situation) -> Phrases:
    backend = "METAL" if shown["system"] == "mac" else {"amd": "HIP", "nvidia": "CUDA"}.get(shown["card"])
    if shown["system"] == "windows":
        setting = f'`$env:CMAKE_ARGS="-DGGML_{backend or "CUDA"}=on"`'
        return {"gpu_build": f"in PowerShell, run {setting} and then `{REINSTALL}`"}
    return {"gpu_build": f'run `CMAKE_ARGS="-DGGML_{backend}=on" {REINSTALL}`'} if backend else {}
