"""Every finding id, with its usual severity, meaning and fix. The ids are part of the interface."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "info"]


class Cause(NamedTuple):
    severity: Severity
    summary: str
    fix: str


_UPGRADE = "Upgrade jupyter-llm, or for another tool's log, that tool."

# In order of depth: when two findings appear together, the earlier one is nearer the root.
CAUSES: dict[str, Cause] = {
    # The machine and the engine build
    "shared-library-load-failed": Cause(
        "error",
        "The engine, or a library that it needs, could not be loaded.",
        "Install the missing library, or a build that matches this system: `jupyter llm setup`.",
    ),
    "cpu-missing-instructions": Cause(
        "error",
        "The engine needs CPU instructions (such as AVX) that this processor does not offer.",
        "In a VM, pass the host's CPU type through. Otherwise rebuild here: `jupyter llm setup --source`.",
    ),
    "driver-library-mismatch": Cause(
        "error",
        "The NVIDIA kernel driver and its libraries have different versions.",
        "Reboot after a driver update. In a container, remove the cuda-compat package.",
    ),
    "driver-too-old": Cause(
        "error",
        "The NVIDIA driver is older than the CUDA version that the engine was built with.",
        "Update the driver, or install a build for an older CUDA: `jupyter llm setup`.",
    ),
    "container-lost-gpu": Cause(
        "error",
        "The container has lost access to its GPU.",
        'Restart the container. To prevent it, add `"exec-opts": ["native.cgroupdriver=cgroupfs"]` '
        "to /etc/docker/daemon.json.",
    ),
    "cuda-init-unknown-error": Cause(
        "error",
        "CUDA failed to start with error 999, which often follows a suspend.",
        "Run `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`, or reboot.",
    ),
    "gpu-arch-unsupported": Cause(
        "error",
        "The engine has no code for this GPU's compute capability.",
        "Build the engine on this machine: `jupyter llm setup --source`. Cards before Turing need CUDA 12.",
    ),
    "amd-kfd-permission": Cause(
        "error",
        "This user may not open the AMD GPU (/dev/kfd).",
        "Run `sudo usermod -aG render,video $USER` and log in again. "
        "For Docker add `--device /dev/kfd --device /dev/dri`.",
    ),
    "amd-gfx-unsupported": Cause(
        "error",
        "This ROCm build does not support the AMD GPU's gfx target.",
        "Name the nearest supported target, such as `HSA_OVERRIDE_GFX_VERSION=10.3.0` for gfx103x "
        "or `11.0.0` for gfx110x, or use a Vulkan build.",
    ),
    "gpu-discovery-timeout": Cause(
        "error",
        "Looking for GPUs did not finish in time.",
        "Check that `nvidia-smi` answers quickly, and update the driver. "
        "In Ollama, pin the library with `OLLAMA_LLM_LIBRARY`.",
    ),
    "gpu-not-visible": Cause(
        "error",
        "No usable GPU is visible to this process.",
        "Check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`. Start a container with `--gpus all`.",
    ),
    "cpu-only-build": Cause(
        "error",
        "The engine was built without GPU support.",
        "Install a GPU build: `jupyter llm setup`.",
    ),
    "backend-not-loaded": Cause(
        "error",
        "A GPU was expected, but the engine's GPU backend did not load.",
        "Reinstall the engine (`jupyter llm setup`; for Ollama, its installer), and check that its "
        "library folder holds the GPU backend and is readable.",
    ),
    "build-no-compiler": Cause(
        "error",
        "Building the engine needs a C and C++ compiler, and none that works was found.",
        "Install one (`build-essential`, Xcode's command line tools, or Visual Studio's Build Tools), "
        "or use `jupyter llm setup --prebuilt`.",
    ),
    "build-cuda-toolkit": Cause(
        "error",
        "Building the engine for CUDA needs a toolkit that suits the cards, the driver and the C++ compiler.",
        "Install such a toolkit and set `CUDA_HOME` to it, or use `jupyter llm setup --prebuilt`.",
    ),
    "no-prebuilt-engine": Cause(
        "error",
        "No prebuilt engine for this machine could be fetched.",
        "Check the network, set `JUPYTER_LLM_WHEEL_INDEX` to a mirror, or use `jupyter llm setup --source`.",
    ),
    "setup-failed": Cause(
        "error",
        "Set-up failed, and the engine was left as it was.",
        "Try the other kind of build: `--prebuilt` needs no compiler, and `--source` needs no wheel.",
    ),
    "rpc-unavailable": Cause(
        "error",
        "This engine build has no RPC backend.",
        "Rebuild it with RPC: `jupyter llm setup --rpc`.",
    ),
    "rpc-unreachable": Cause(
        "error",
        "An RPC server cannot be reached.",
        "Start it with `jupyter llm rpc-serve`, from the same engine version, and check the address.",
    ),
    "rpc-in-use": Cause(
        "error",
        "An RPC server serves one worker at a time, and this one is taken.",
        "Unload the model that uses it (`jupyter llm stop NAME`), or start another server.",
    ),
    "runtime-dir-unsafe": Cause(
        "error",
        "The runtime folder cannot be kept private.",
        "Set `JUPYTER_LLM_RUNTIME_DIR` to a folder of your own on a local disk.",
    ),
    "disk-full": Cause("error", "The disk is full.", "Free some space, or move `JUPYTER_LLM_CACHE_DIR` and `HF_HOME`."),
    "cannot-write": Cause(
        "error",
        "A file could not be written.",
        "Choose a writable place. `JUPYTER_LLM_CACHE_DIR` and `HF_HOME` move the caches.",
    ),
    "unknown-variable": Cause("warning", "An environment variable looks like ours, but is not.", "Correct its name."),
    "sidebar-missing": Cause(
        "info",
        "jupyter-llm was installed without its JupyterLab sidebar.",
        "Install Node.js 20 or newer and reinstall jupyter-llm, or install a wheel built with Node.js.",
    ),
    # Finding the model
    "model-path-unopenable": Cause("error", "The model file cannot be opened.", "Check the path and its permissions."),
    "model-ambiguous": Cause("error", "The name fits several models.", "Name one of them."),
    "quant-chosen": Cause(
        "info", "One of several quantisations was chosen for you.", "For another, name it with `--quant`."
    ),
    "model-in-use": Cause(
        "error",
        "The model's files are in use, so they were not removed.",
        "Unload it (`%llm_unload`, or `jupyter llm stop NAME` for all its holders), then remove it.",
    ),
    "model-not-removable": Cause(
        "error",
        "The model is in neither jupyter-llm's cache nor the hub's, so it was not removed.",
        "Delete it yourself, or with the program that put it there.",
    ),
    "hub-not-found": Cause(
        "error",
        "The hub has no such repository or file.",
        "Check the spelling. For a private repository, run `hf auth login`.",
    ),
    "hub-gated": Cause(
        "error",
        "The repository is gated.",
        "Accept its terms on its hub page, then run `hf auth login` or set `HF_TOKEN`.",
    ),
    "hub-unreachable": Cause(
        "error",
        "The hub cannot be reached, and the model is not in the cache.",
        "Check the connection and `HF_HUB_OFFLINE`, then load again: a download resumes where it stopped.",
    ),
    "conversion-unsupported": Cause(
        "error",
        "This checkpoint cannot be converted here.",
        "Load a GGUF of it: the hub lists them under Quantizations, usually as `NAME-GGUF`.",
    ),
    # The file
    "lfs-pointer": Cause(
        "error", "The file is a Git LFS pointer, not the model.", "Run `git lfs pull` in its repository."
    ),
    "not-a-gguf": Cause("error", "The file is not a GGUF model.", "Download the .gguf file itself."),
    "split-parts-concatenated": Cause(
        "error",
        "The parts of a split model were joined with `cat`, which does not merge them.",
        "Keep the parts as separate files, or run `llama-gguf-split --merge FIRST_PART merged.gguf`.",
    ),
    "split-part-missing": Cause(
        "error",
        "Parts of a split model are missing.",
        "Put all the parts in one folder, under their original names.",
    ),
    "truncated-file": Cause("error", "The file is shorter than its header says.", "Delete it and download it again."),
    "not-a-model": Cause("error", "The file is a companion to a model, not a model.", "Load the base model's GGUF."),
    "ollama-only-model": Cause(
        "error",
        "The file is from Ollama's library, in a layout that only Ollama reads.",
        "Load a GGUF of the same model from the hub (https://huggingface.co/models?library=gguf), "
        "as `owner/repo:QUANT`. Or let Ollama serve it: `%llm_connect http://localhost:11434/v1`.",
    ),
    "invalid-metadata": Cause(
        "error", "The file's metadata cannot describe a model.", "Download or convert the model again."
    ),
    "missing-tensors": Cause(
        "error",
        "The model lacks tensors that it declares; often it is one part of a split.",
        "Get the whole file or all parts. Ollama needs them merged first: `llama-gguf-split --merge`.",
    ),
    "engine-too-old-for-model": Cause("error", "The model is newer than the engine.", _UPGRADE),
    # Loading
    "kv-quant-needs-flash-attn": Cause(
        "error",
        "A quantised KV cache needs flash attention, which is off.",
        "Turn it on (`--flash-attn on`, `OLLAMA_FLASH_ATTENTION=1`), or use `--kv-type f16`.",
    ),
    "system-ram-insufficient": Cause(
        "error",
        "There is not enough system memory.",
        "Use a smaller context or quantisation, or free some memory.",
    ),
    "vram-oom-weights": Cause(
        "error",
        "The weights do not fit in GPU memory.",
        "Offload fewer layers (`--gpu-layers`), add a card, or use a smaller quantisation.",
    ),
    "vram-oom-context": Cause(
        "error",
        "The weights fit in GPU memory, but the context does not.",
        "Use a smaller context (`--ctx`) or a quantised KV cache (`--kv-type q8_0`).",
    ),
    "load-timeout": Cause(
        "error",
        "The model did not finish loading in time.",
        "Keep it on a local disk, or allow longer, such as `OLLAMA_LOAD_TIMEOUT=30m`.",
    ),
    "client-cancelled-load": Cause(
        "error",
        "The client gave up while the model was still loading, which cancelled the load.",
        "Raise the client's (or its proxy's) timeout, or load the model beforehand.",
    ),
    "load-failed": Cause("error", "The engine could not load the model.", "Run `%llm_doctor MODEL`."),
    "lock-timeout": Cause("error", "Another process holds a lock for too long.", "Resume or end that process."),
    "gpu-layers-not-requested": Cause(
        "warning",
        "A GPU was found, but no layers were asked of it.",
        "Ask for them: `-ngl 99`, `n_gpu_layers=-1`, or in Ollama remove `num_gpu 0`.",
    ),
    "partial-offload": Cause(
        "warning",
        "Part of the model runs on the CPU, which is much slower.",
        "Use a smaller context, a quantised KV cache or a smaller quantisation, or free GPU memory.",
    ),
    "placement-differs": Cause(
        "warning", "The measured placement is not the planned one.", "Run `%llm_doctor` and report it."
    ),
    "settings-reduced": Cause(
        "info", "Default settings were reduced to fit.", "Name `--ctx` or `--parallel` to keep them."
    ),
    "replicas-chosen": Cause(
        "info", "This is how many copies run, and on which cards.", "To choose, name `--replicas` and `--gpu`."
    ),
    "replicas-differ": Cause(
        "info",
        "The copies have different contexts, so a prompt beyond the smallest fits only some of them.",
        "Name `--ctx` to give them the same.",
    ),
    "split-needlessly": Cause(
        "warning",
        "The model is split over cards that could each hold all of it. They take turns, which adds no speed.",
        'Load it with `--replicas auto` (`replicas="auto"`) and no `--tensor-split`, for a copy on each card.',
    ),
    "cpu-threads-oversubscribed": Cause(
        "warning",
        "More threads are used than there are cores for this process.",
        "Use fewer threads (`--threads`; in Ollama, `num_thread`).",
    ),
    "option-not-applied": Cause(
        "info",
        "An option could not be applied.",
        "To apply it, stop the worker (`jupyter llm stop NAME`) and load again.",
    ),
    "kv-type-not-accelerated": Cause(
        "warning",
        "The GPU has no attention kernel for this KV cache type, so the CPU does the attention.",
        "Use `--kv-type q4_0`, which is the same size, or `q8_0`.",
    ),
    "modelfile-ignored": Cause("warning", "Part of the Modelfile does not apply here.", "Remove those lines."),
    "context-beyond-training": Cause(
        "warning",
        "The context is longer than the model was trained for; long prompts will degrade.",
        "Use a smaller `--ctx`.",
    ),
    "missing-pretokenizer": Cause(
        "warning",
        "The file does not name its pre-tokenizer, so answers will be worse.",
        "Download a newer GGUF, or convert the model again.",
    ),
    "chat-template-fallback": Cause(
        "warning",
        "The model has no usable chat template, so a generic one is used.",
        "Use an instruct model's GGUF, or add one: `gguf-new-metadata --chat-template`.",
    ),
    # Running
    "reload-on-option-change": Cause(
        "warning",
        "A model was loaded again because an option changed.",
        "Have all clients send the same options.",
    ),
    "parallel-unsupported": Cause(
        "warning",
        "The server answers one request at a time for this architecture.",
        "Use another model, or a server that batches it.",
    ),
    "queue-full": Cause(
        "error",
        "The request queue is full.",
        "Send fewer requests at once (`model.map` paces itself). In Ollama, see `OLLAMA_MAX_QUEUE`.",
    ),
    "context-overflow": Cause(
        "error", "The prompt does not fit in the context.", "Shorten it, or load with a larger `--ctx`."
    ),
    "segments-ignored": Cause(
        "warning",
        "The engine cannot tell this BERT reranker where the query ends, so its scores may be far from the original's.",
        "Load the model's safetensors repository instead: its conversion keeps that boundary.",
    ),
    "tokenizer-differs": Cause(
        "warning",
        "The engine splits Korean and Indic text differently from this model's own tokenizer.",
        "For those scripts, use a multilingual embedding model's GGUF.",
    ),
    "double-bos": Cause(
        "warning",
        "The prompt starts with two BOS tokens, which worsens answers.",
        "Remove the BOS token from the prompt or the template.",
    ),
    "chat-template-failed": Cause(
        "error",
        "The model's chat template refused these messages.",
        "Check that the roles alternate, or use `model.complete`.",
    ),
    "worker-crashed": Cause(
        "error",
        "The model's worker process died. Your variables are safe.",
        "Run the cell again: a new worker starts. If it recurs, run `%llm_doctor`.",
    ),
    "worker-unresponsive": Cause(
        "error", "The model's worker does not answer.", "Run `jupyter llm stop NAME` and load again."
    ),
    "worker-incompatible": Cause(
        "warning",
        "A running worker belongs to another version of jupyter-llm.",
        "Run `jupyter llm stop NAME` if nobody needs it.",
    ),
    "worker-restarted": Cause("info", "The model's worker had gone, so it was loaded again.", ""),
    "replica-lost": Cause(
        "warning",
        "One of the model's copies or servers is out of use, and the others do its work.",
        "It is tried again whenever the others are busy. If it stays away, remove the cause above.",
    ),
    "worker-retired": Cause("info", "An idle model was unloaded to make room.", "It reloads at next use."),
    "model-unloaded": Cause(
        "error",
        "The model was unloaded while this was running.",
        "Run it again to load the model. A map keeps its finished rows, and continues from there.",
    ),
    "model-changed": Cause(
        "error",
        "The model's file was replaced while this was running, so the rest would have come from another model.",
        "Run it again to use the new model throughout.",
    ),
    "history-trimmed": Cause(
        "warning",
        "Old turns were left out to fit the context.",
        "Start afresh with `--new`, or load with a larger `--ctx`.",
    ),
    "max-tokens-reached": Cause("info", "The answer was cut at `max_tokens`.", "Raise `--max-tokens`."),
    "constraint-unsupported": Cause(
        "error",
        "The schema or pattern cannot be enforced.",
        "Remove the feature named in the evidence, and check it afterwards.",
    ),
    "constraint-failed": Cause(
        "error", "The answer could not be kept within its constraint.", "Simplify the schema or pattern."
    ),
    "answer-incomplete": Cause(
        "error",
        "The answer was cut short, so it has no value.",
        "Raise `max_tokens` or `ctx`, or bound the schema's strings, numbers and lists.",
    ),
    "labels-unlikely": Cause(
        "warning",
        "The labels had under 1% of the model's probability: it meant to write something else, so its choice among "
        "them may be arbitrary.",
        "Show the model a few solved `examples`, or end the prompt by naming the labels, as `describe` does in a map.",
    ),
    "labels-one-sided": Cause(
        "warning",
        "One label took nearly every row.",
        "If the data is not that one-sided, give `examples` of every label, or use `calibrate`. Check with `evaluate`.",
    ),
    "labels-calibrated": Cause(
        "info",
        "The labels were calibrated over this table, which assumes that they are about equally common in it.",
        "If some are rare, they will be given too often: use `examples` instead.",
    ),
    "input-truncated": Cause(
        "warning",
        "The longest field was cut to fit the context, so the model did not see its end.",
        "Load with a larger `--ctx`.",
    ),
    "encoding-guessed": Cause(
        "warning", "A file is not UTF-8, so its encoding was guessed.", "If that looks wrong, save it as UTF-8."
    ),
    "pages-without-text": Cause(
        "warning", "Some pages of a PDF have no text.", "If they are scans, run the file through OCR first."
    ),
    "files-skipped": Cause(
        "warning", "Some files could not be indexed.", "If you need them, save them as text or as PDFs with text."
    ),
    "template-text": Cause("warning", "A part of the template may not mean what it seems to.", "Write `{{column}}`."),
    "rows-unverified": Cause(
        "warning",
        "An earlier release stored the answer. It did not record whether an answer was cut, and it let the "
        "spelling of a label decide.",
        "To compute such rows again, use a new checkpoint file.",
    ),
    "rows-left-out": Cause("info", "Some rows were left out of the evaluation.", ""),
    "answer-replayed": Cause(
        "info", "The answer was replayed from a checkpoint.", "To compute it again, pass `refresh` or `--refresh`."
    ),
    "prompt-slow": Cause(
        "info", "Reading the prompt took a while.", "Load with `--prompt-cache 2GiB` to keep long prompts on disk."
    ),
    "prompt-cache-unused": Cause("warning", "The prompt could not be kept on disk.", "Give `prompt_cache` more room."),
    "tool-format-fallback": Cause(
        "info",
        "The model's template has no syntax for tools that can be used, so they were described in a common one.",
        "For reliable calls, use a model that was trained on tools.",
    ),
    "tool-call-malformed": Cause(
        "warning",
        "The model began a tool call that could not be read, so it was not run and is shown as text.",
        "Ask again, perhaps with a lower temperature.",
    ),
    "tool-limit-reached": Cause(
        "warning", "The model used up its tool calls, and had to answer without more.", "Ask for less at once."
    ),
    # Remote servers
    "remote-unreachable": Cause(
        "error", "The server cannot be reached.", "Check the address, and that it is an OpenAI-compatible server."
    ),
    "remote-refused": Cause("error", "The server refused the request.", "See its message, and its documentation."),
    "remote-unencrypted": Cause(
        "warning", "The key and your prompts cross the network unencrypted.", "Use https, or an SSH tunnel."
    ),
    # Logs
    "log-unexplained": Cause(
        "warning",
        "The log shows a failure whose cause is not one that the doctor knows.",
        "Give the whole log from the server's start, with `OLLAMA_DEBUG=1`, `-v` or `verbose=True`.",
    ),
    "log-cut": Cause(
        "info",
        "A pager cut lines of the log short.",
        "Save the whole log: `journalctl -u ollama --no-pager > ollama.log`.",
    ),
    # Use
    "invalid-argument": Cause("error", "An argument is not valid.", "Correct it."),
    "no-model-loaded": Cause(
        "error",
        "No model is loaded in this kernel.",
        "Run `%llm_load` for the default model, or `%llm_load PATH` or `%llm_load owner/repo:QUANT`.",
    ),
    "unsupported": Cause("error", "This model cannot do that.", "Use another model."),
    "internal-error": Cause("error", "jupyter-llm met an error of its own.", "Please report it."),
}
