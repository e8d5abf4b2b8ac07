"""Summaries of narrower cases of a cause, and fixes for other tools, whose braces name phrases in `settings`.

`[a|b|c]` is a list of remedies. A remedy, or else a sentence, is left out if `tailoring` finds its phrase pointless.
A cause that is not here has a fix in the catalogue that suits every tool.
"""

from ...core.causes import CAUSES

VARIANTS = {
    "amd-kfd-permission/likely": "ROCm sees no GPU, which usually means that this user may not open /dev/kfd.",
    "backend-not-loaded/fabric": "CUDA is waiting for the links between the GPUs, which Fabric Manager sets up.",
    "backend-not-loaded/init": "A GPU backend was tried, but it failed to start.",
    "backend-not-loaded/software": "Vulkan found only a software device, which runs on the CPU.",
    "backend-op-unsupported/cache": "This model's attention heads are of a size that a quantised KV cache cannot hold.",
    "build-no-compiler/unfit": "The compiler or its tools are too old for the engine, or do not belong together.",
    "cannot-write/long-path": "The engine's source has paths that are longer than Windows allows by default.",
    "chat-template-failed/jinja": "The request needs the model's Jinja template, which is turned off.",
    "compute-failed/bare": "The GPU's library reported an error, and these lines do not say which.",
    "compute-failed/nan": "The model's numbers overflowed, so its output is not a number.",
    "context-overflow/batch": "The input does not fit in one batch, which this kind of model needs.",
    "cuda-init-unknown-error/other": "CUDA could not be initialised (error 3), usually for a fault in `nvidia_uvm`.",
    "disk-full/file": "The disk's format, such as FAT32, cannot hold a file this large.",
    "driver-library-mismatch/newer": "The CUDA driver library is newer than the kernel's driver.",
    "driver-too-old/other": "The GPU's driver is too old for the engine.",
    "engine-too-old-for-model/likely": "Ollama could not read the model, which is usually newer than this version.",
    "engine-too-old-for-model/removed": "The file is in a format that this engine no longer reads.",
    "engine-too-old-for-model/tensor": "The engine expects a tensor that newer layouts of this model do without.",
    "gpu-dropped-as-integrated/true": "An integrated GPU was left unused, as it is by default.",
    "gpu-layers-not-requested/backend": "Layers were asked of a GPU, but no GPU backend was selected.",
    "gpu-layers-not-requested/library": "`OLLAMA_LLM_LIBRARY` limits Ollama to the CPU.",
    "gpu-not-visible/index": "A GPU was named that this process cannot see.",
    "gpu-not-visible/jetson": "This user may not open the Jetson's GPU.",
    "gpu-not-visible/lost": "The GPU was visible at one time and not at another, when a model ran on the CPU.",
    "gpu-not-visible/variable": "No GPU was found, and a variable limits which devices or libraries are tried.",
    "hub-unreachable": "The download failed, as the registry could not be reached or the connection kept breaking.",
    "hub-unreachable/certificate": "The registry's certificate was refused, as happens behind an inspecting proxy.",
    "hub-unreachable/retrying": "A download met a broken or stalled connection, and the log does not show the model "
    "in use afterwards.",
    "invalid-argument/cmake": "The build was given a CMake option that has been renamed.",
    "invalid-argument/kv": "This model cannot use that type of KV cache.",
    "invalid-argument/loader": "A GGUF file was given to a loader that needs a Transformers checkpoint or tokenizer.",
    "invalid-argument/media": "An image or a recording in the request could not be decoded.",
    "invalid-argument/request": "The server could not use a request as it was written.",
    "log-unexplained/abort": "The engine aborted, and the log does not say why in words that the doctor knows.",
    "log-unexplained/access": "The engine crashed on an invalid memory access, and the log does not say why.",
    "log-unexplained/assertion": "An internal check of the engine failed, for a cause unknown to the doctor.",
    "log-unexplained/build": "Building the engine failed, for a cause that the doctor does not know.",
    "log-unexplained/crash": "The engine crashed, and the log does not say why in words that the doctor knows.",
    "log-unexplained/ending": "A model loaded, but the log then has lines that the doctor cannot account for.",
    "log-unexplained/heap": "The C library found the engine's memory corrupt, and ended it.",
    "log-unexplained/kernel": "The notebook's kernel died, and these lines do not say why.",
    "log-unexplained/outside": "The process was stopped from outside, as by a scheduler, a supervisor or a user.",
    "log-unexplained/no-load": "The log shows neither a failure nor a model that loaded, so it proves nothing.",
    "log-unexplained/request": "A request failed, and the log does not say why.",
    "log-unexplained/stopped": "The engine stopped, for a cause that the doctor does not know.",
    "log-unexplained/unanswered": "The log ends during a request. Unless that is still running, the engine hung or "
    "died there without a word.",
    "log-unexplained/unfinished": "The log ends during a load. If it is whole, the engine hung or died there without "
    "a word.",
    "model-path-unopenable/likely": "The engine could not read the file's header, which usually means a wrong path.",
    "model-path-unopenable/non-ascii": "The model file cannot be opened, probably as its path is not plain ASCII.",
    "model-path-unopenable/unknown": "The server has no model of that name.",
    "no-model-loaded": "The server has no model loaded.",
    "no-prebuilt-engine/damaged": "The engine's wheel is damaged, usually by a download that was cut short.",
    "not-a-gguf/empty": "The path is not a GGUF model: it is an empty file or a folder.",
    "not-a-gguf/likely": "The file did not load, and its name suggests that it is not a GGUF.",
    "not-a-gguf/none": "The model's folder has no GGUF file.",
    "not-a-model/image": "The file is a model that makes images or video, which this engine does not run.",
    "port-in-use/forbidden": "The server may not listen there: the port is reserved, or the host is not this one.",
    "remote-refused/key": "The server refused the request's API key.",
    "remote-refused/limit": "The service refused the request, as a limit on use was reached.",
    "remote-refused/origin": "The server refused a request for its origin or host name.",
    "remote-refused/path": "A client asked for an address that the server does not have.",
    "remote-unreachable/proxy": "The client got an answer that was not the server's, which usually comes from a proxy.",
    "shared-library-load-failed/driver": "The engine was built for CUDA, and the NVIDIA driver's library is not there.",
    "shared-library-load-failed/mixed": "Libraries of different versions of the engine are mixed.",
    "shared-library-load-failed/package": "A Python package is missing, or its version does not suit the others.",
    "shared-library-load-failed/runtime": "The engine failed as it started, as when another package has loaded a "
    "conflicting C++ or OpenMP runtime.",
    "shared-library-load-failed/stale": "Another program's very old CUDA runtime was loaded, and it misread the GPU.",
    "split-part-missing/unmerged": "The model is split into parts, and this tool reads only single files.",
    "split-parts-concatenated/renamed": "The file starts as a split model's first part under another name: the parts "
    "were joined with `cat`, or renamed.",
    "system-ram-insufficient/killed": "The process was killed, which usually means that system memory ran out.",
    "truncated-file/corrupt": "The file is corrupt.",
    "truncated-file/manifest": "The manifest of the model that is named is empty, which makes every pull fail.",
    "truncated-file/mapped": "Mapped memory could not be read, which usually means that the model's file is cut short "
    "or its disk has gone.",
    "truncated-file/piece": "The file is one piece of a GGUF that was cut up for uploading.",
    "vram-oom-context/likely": "The context could not be made, which usually means that it does not fit in memory.",
    "vram-oom-context/metal": "Metal could not run the model, which nearly always means that its memory ran out.",
    "vram-oom-context/tight": "The model takes more memory than macOS recommends for the GPU, so it will be very slow "
    "or fail.",
    "vram-oom-weights/named": "The number of GPU layers was set by hand, and that many do not fit in GPU memory.",
}

_OTHER_VERSION = "{update}, or go back to the last version that worked."
_CRASH = _OTHER_VERSION + (
    " If it recurs, {cpu_only} to see whether the GPU is at fault. If it still fails, give the whole log {verbose}."
)
LAST_RESORT = "{update}. If it recurs, give the whole log {verbose}."

FIXES = {
    # The machine
    "shared-library-load-failed": "Install the library that is named or that it needs (on Windows, often the Visual "
    "C++ Redistributable or the CUDA runtime), or {reinstall}.",
    "shared-library-load-failed/runtime": "Install the latest Visual C++ Redistributable, and load the engine before "
    "other packages such as pandas.",
    "shared-library-load-failed/mixed": "Remove older copies of its libraries, and other programs' `ggml` libraries "
    "from the search path. Then {reinstall}.",
    "shared-library-load-failed/package": "Install or upgrade the package that is named, in the environment that runs "
    "the program.",
    "shared-library-load-failed/driver": "Install the NVIDIA driver, or start the container with `--gpus all`. On a "
    "machine without such a GPU, use a build for the CPU.",
    "shared-library-load-failed/stale": "Take its folder (often NVIDIA PhysX's) off `PATH`, or {update}.",
    "engine-not-runnable": "Check that it is there, and that no antivirus or `noexec` mount blocks it. Or {reinstall}.",
    "cpu-missing-instructions": "In a VM, pass the host's CPU type through. Otherwise {old_cpu}.",
    "driver-library-mismatch/newer": "If the driver was just updated, reboot. For a container, update the host's "
    "driver, or use an image with an older CUDA.",
    "driver-too-old": "[{new_driver}|{other_backend}].",
    "driver-too-old/other": "Install the latest driver from the GPU's maker.",
    "gpu-arch-unsupported": "{native_build}. Cards before Turing need CUDA 12, not 13.",
    "amd-gfx-unsupported": "[{gfx_override}|{other_backend}|hide an integrated GPU with `ROCR_VISIBLE_DEVICES`].",
    "gpu-discovery-timeout": "Check that `nvidia-smi` answers quickly, and update the driver.",
    "gpu-dropped-as-integrated": "Set `OLLAMA_IGPU_ENABLE=1`.",
    "gpu-not-visible/index": "Name a device that the log lists. They are numbered from 0 among the visible ones.",
    "gpu-not-visible/jetson": "Add the server's user to the `video` group, and restart the server.",
    "gpu-not-visible/lost": f"In a container: {CAUSES['container-lost-gpu'].fix} Otherwise check `nvidia-smi`.",
    "gpu-not-visible/variable": "Unset the variable that the evidence shows, and restart the server. Start a "
    "container with `--gpus all`.",
    "metal-init-failed": "{update}, or go back to the last version that worked on this macOS. Meanwhile, {cpu_only}.",
    "cpu-only-build": "{gpu_build}.",
    "backend-not-loaded": "{reinstall}, and check that its library folder holds the GPU backend and is readable.",
    "backend-not-loaded/fabric": "Install the Fabric Manager of exactly the driver's version, and start it "
    "(`sudo systemctl start nvidia-fabricmanager`).",
    "backend-not-loaded/init": "Update the GPU's driver and reboot, then {update}.",
    "backend-not-loaded/software": "Install the GPU's Vulkan driver, and check that `vulkaninfo` lists it. A "
    "container needs `--device /dev/dri`.",
    "build-no-compiler": "Install one (`build-essential`, `xcode-select --install`, or Visual Studio's Build Tools "
    "with C++), or use a prebuilt release.",
    "build-no-compiler/unfit": "Install a current compiler, binutils and CMake, and name the compiler in `CC` and "
    "`CXX`. In a conda environment, use conda's compilers or none of them.",
    "build-cuda-toolkit": "Install such a toolkit (on Windows, with its Visual Studio integration) and set `CUDACXX` "
    "to its `nvcc`, or use a prebuilt release.",
    "no-prebuilt-engine": "Choose a wheel for this Python and system, or leave out the wheel to build from source.",
    "no-prebuilt-engine/damaged": "Check that the disk has room, run `pip cache purge`, and install again.",
    "rpc-unavailable": "Build it with `-DGGML_RPC=ON`.",
    "rpc-unreachable": "Start the RPC server from the same llama.cpp version, and check its address.",
    "disk-full": "Free some space, or {folder}.",
    "disk-full/file": "Keep models on a disk with another format, such as exFAT, NTFS or ext4.",
    "cannot-write": "{folder}.",
    "cannot-write/long-path": "Turn on Windows' long paths (`LongPathsEnabled`), or set `TMP` to a short folder.",
    # The model
    "model-path-unopenable/non-ascii": "Move the model to a folder whose path is plain ASCII.",
    "model-path-unopenable/unknown": "Use a name that the server lists, or download the model first.",
    "hub-not-found": "Check the spelling of the model's name and tag, and that the repository has GGUF files.",
    "hub-gated": "Check the name, accept the model's terms, and give the program a token that may read it.",
    "hub-unreachable": "Check the connection and DNS, and download again. Behind a proxy, {proxy}.",
    "hub-unreachable/certificate": "Check the clock, and install the proxy's certificate as a system certificate, "
    "inside the container if there is one.",
    "conversion-unsupported": "Use a ready-made GGUF of the model, or {update}.",
    "not-a-gguf/empty": "Name the .gguf file itself. If it is empty, {download}.",
    "not-a-gguf/likely": "Check the path. If it is right, download a GGUF of the model.",
    "not-a-gguf/none": "Download a GGUF of the model, or choose the Transformers loader for this folder.",
    "not-a-model/image": "Load a language model's GGUF.",
    "truncated-file": "{download}.",
    "truncated-file/manifest": "Delete that model's file under `manifests` in the models folder, and pull it again.",
    "truncated-file/piece": "Download every piece, and join them in order with `cat`, or `copy /b` on Windows.",
    "invalid-metadata": _OTHER_VERSION + " If it still fails, use another GGUF of the model, or convert it again.",
    "missing-tensors": "Get the whole file or all its parts. If it is whole, " + _OTHER_VERSION,
    "split-part-missing/unmerged": "Download the parts, and run `llama-gguf-split --merge FIRST_PART merged.gguf`.",
    "engine-too-old-for-model": "{update}. The file need not be downloaded again.",
    "engine-too-old-for-model/removed": "Download a current GGUF of the model, such as a Q4_0 or Q4_K_M.",
    # Loading
    "kv-quant-needs-flash-attn": "{flash_on}. If the model or GPU cannot use flash attention, {plain_cache}.",
    "system-ram-insufficient": "[use a smaller model or quantisation|lower {context}|lower {batch}|free memory]. "
    "{if_contained}In a container or WSL, raise its memory limit.",
    "vram-oom-weights": "[{fewer_layers}|use a smaller quantisation|free GPU memory].",
    "vram-oom-context": "[lower {context}|{small_cache}|{fewer_layers}|lower {batch}].",
    "load-timeout": "Keep the model on a fast local disk, or {longer_load}.",
    "gpu-layers-not-requested": "{all_layers}.",
    "gpu-layers-not-requested/backend": "{gpu_build}.",
    "gpu-layers-not-requested/library": "To use a GPU, unset that variable.",
    "partial-offload": "[lower {context}|{small_cache}|use a smaller quantisation|free GPU memory]. "
    "If there is room to spare, {all_layers}.",
    "partial-offload/named": "If there is room, {all_layers}.",
    "cpu-threads-oversubscribed": "Lower {threads} to the number of cores.",
    "option-not-applied": "Remove or correct the option.",
    "context-beyond-training": "Lower {context}.",
    "chat-template-fallback": "Use an instruct model's GGUF, or {template}.",
    # Running
    "port-in-use": "If the server is already running, use it or stop it. Otherwise {port}.",
    "port-in-use/forbidden": "Listen on an address of this machine, and {port}.",
    "gpu-device-lost": "Lower {batch} so that each step is shorter. {if_amd_on_linux}With an AMD card on Linux, you "
    "can also raise the kernel's `amdgpu.lockup_timeout`. If it recurs, update the driver and check power and cooling.",
    "backend-op-unsupported": "{update}. Meanwhile [{flash_off}|{plain_cache}|use a Q4_0 or Q8_0 file].",
    "backend-op-unsupported/cache": "{plain_cache}. A newer version may also mend it.",
    "compute-failed": "Update the driver, and {update}. Meanwhile [{flash_off}|lower {batch}|{other_backend}].",
    "compute-failed/nan": "[{flash_off}|{plain_cache}]. If it recurs, use another quantisation, or {update}.",
    "compute-failed/bare": "Give the lines before these. Update the driver, and reboot. Meanwhile lower {context}, "
    "as a lack of GPU memory is a common reason.",
    "reload-on-option-change": "Have every client send the same {options}, or none.",
    "queue-full": "Send fewer requests at once.",
    "prompt-slow": "Send shorter prompts, and keep their start the same from one request to the next.",
    "prompt-slow/again": "Have the client keep the start of the conversation unchanged, with no time or counter in it. "
    "If it does, [{keep_prompts}|{update}].",
    "load-slow": "Keep the model on a fast local disk, and {stay_loaded}.",
    "answer-slow": "[use a smaller model or quantisation|lower {context}|{all_layers}].",
    "context-overflow": "Shorten it, or {set_context}.",
    "context-overflow/batch": "Split the input, or {set_batch}.",
    "chat-template-failed": "If the template refuses the messages' order, make the roles alternate. "
    "If it cannot be run, {update}, or {template}.",
    "chat-template-failed/jinja": "Start the server with `--jinja`.",
    "constraint-unsupported": "Simplify or correct the schema or grammar, or {update}.",
    "tool-call-malformed": "Ask again with a lower temperature, or {update}.",
    "remote-unreachable": "Start the server, and check the address that the client uses.",
    "remote-unreachable/proxy": "Unset `HTTP_PROXY` and `http_proxy` for the client, or add the server to `NO_PROXY`. "
    "If there is no proxy, {reinstall}.",
    "unsupported": "Use a model that can, or load this one with what it needs, such as its projector.",
    "invalid-argument": "Correct it: see {help}.",
    "invalid-argument/cmake": "Use the name that the message gives, such as `-DGGML_CUDA=on`.",
    "invalid-argument/media": "Send it as PNG, JPEG or WAV, in plain base64.",
    "no-model-loaded": "Load one, and see further up the log whether an earlier load failed.",
    "remote-refused/key": "Send the key that the server was started with, or sign in to the service.",
    "remote-refused/origin": "Allow the page's origin in the server's settings.",
    "remote-refused/path": "End the client's base URL with `/v1`, once, and have it use the OpenAI-compatible API.",
    "remote-refused/limit": "Wait, or send fewer requests.",
    "invalid-argument/kv": "{plain_cache}.",
    "invalid-argument/request": "Correct the part of the request that the message names. In a Windows shell, check "
    "the JSON's quotes.",
    "invalid-argument/loader": "Choose the llama.cpp loader for it.",
    # The log itself
    "log-unexplained": "Search the tool's issue tracker for the first line above, or give the whole log {verbose}.",
    "log-unexplained/abort": _CRASH,
    "log-unexplained/access": _CRASH,
    "log-unexplained/assertion": _CRASH,
    "log-unexplained/crash": _CRASH,
    "log-unexplained/heap": _CRASH,
    "log-unexplained/stopped": f"Search the tool's issue tracker for the first line above. {_CRASH}",
    "log-unexplained/unanswered": f"If there is more, give the whole log. Otherwise {_CRASH}",
    "log-unexplained/kernel": "Run the same code in a terminal, where the engine's last words can be seen, and give "
    "those. Most often memory ran out, so meanwhile [use a smaller model|lower {context}].",
    "log-unexplained/outside": "Look in the log of what runs it, such as the scheduler or the container, and raise the "
    "limit that it met.",
    "log-unexplained/ending": "If the program stopped or misbehaved there, search the tool's issue tracker for those "
    "lines, or give the whole log {verbose}.",
    "log-unexplained/build": "Give the build's whole output (`pip install -v`), or use a prebuilt release.",
    "log-unexplained/no-load": "Load a model, and give the whole log {verbose}.",
    "log-unexplained/unfinished": "If there is more, give the whole log. Otherwise look for a kill for lack of memory "
    "(`dmesg` on Linux) or a crash report. Then [lower {context}|{cpu_only} to see whether the GPU is at fault].",
    "log-cut": "Save the whole log, with `--no-pager` for `journalctl`.",
}

# Where a tool's fix is more than its own words for the common one.
OWN_FIXES = {
    "Ollama": {
        "cpu-only-build": "If `nvidia-smi` or `rocminfo` lists a GPU where the server runs, {gpu_build}.",
        "gpu-discovery-timeout": "Check that `nvidia-smi` answers quickly, and update the driver. Or {one_library}.",
        "disk-full": "Free some space (`ollama rm MODEL`), or set `OLLAMA_MODELS=FOLDER` on a larger disk.",
        "model-path-unopenable": "Check that the server's user can read the file. If its path has non-ASCII "
        "characters, move the models and set `OLLAMA_MODELS=FOLDER`. If it is gone, run `ollama pull MODEL`.",
        "model-path-unopenable/non-ascii": "Move the models to a folder whose path is plain ASCII, and set "
        "`OLLAMA_MODELS=FOLDER` to it.",
        "model-path-unopenable/unknown": "Use a name from `ollama list`, tag included, or run `ollama pull MODEL`.",
        "hub-gated": "Check the name. For a private model, add Ollama's public key to the account that may read it.",
        "missing-tensors": "Merge a split model with `llama-gguf-split --merge FIRST_PART merged.gguf`, and run "
        "`ollama create` from that. If the file is whole, " + _OTHER_VERSION,
        "split-part-missing": "Merge the parts with `llama-gguf-split --merge FIRST_PART merged.gguf`, and run "
        "`ollama create` from that.",
        "system-ram-insufficient": "[use a smaller model|lower {context}|{fewer_slots}|free memory]. "
        "{if_contained}In a container or WSL, raise its memory limit.",
        "vram-oom-weights/named": "{all_layers}, so that Ollama offloads what fits.",
        "partial-offload": "[lower {context}|{fewer_slots}|{small_cache}|use a smaller quantisation|free GPU memory].",
        "port-in-use": "Ollama is probably running already, as an app or a service: use it, or stop it "
        "(`sudo systemctl stop ollama`). For a second server, {port}.",
        "queue-full": "Send fewer requests at once, or raise `OLLAMA_MAX_QUEUE` and `OLLAMA_NUM_PARALLEL`.",
        "remote-unreachable": "Start it (`ollama serve`). For clients in a container or on another machine, it must "
        "listen on an address that they can reach: see `OLLAMA_HOST`.",
        "shared-library-load-failed/mixed": "Delete the installation's `lib/ollama` folder, and remove other programs' "
        "`ggml` libraries from `PATH`. Then {reinstall}.",
        "remote-refused/origin": "Add the page's origin to `OLLAMA_ORIGINS`. A proxy must send `Host: localhost`.",
        "unsupported": "Use a model that can: `ollama show MODEL` lists its capabilities.",
    },
    "llama.cpp": {
        "backend-not-loaded": "{reinstall}. If this is a CPU build, {gpu_build}.",
        "vram-oom-weights/named": "Lower `-ngl`, or leave it out, so that `--fit` offloads what fits.",
        "unsupported": "Use a model that can, or start the server with what it needs: `--mmproj FILE` for images, "
        "`--embeddings` with `--pooling mean`, or `--reranking`.",
    },
    "LM Studio": {"remote-refused/origin": "Turn on CORS in the server's settings (`lms server start --cors`)."},
    "llama-cpp-python": {
        "backend-not-loaded": "{gpu_build}.",
        "build-no-compiler": "Install one (`build-essential`, `xcode-select --install`, or Visual Studio's Build Tools "
        "with C++), or install a prebuilt wheel with the `--extra-index-url` in llama-cpp-python's README.",
        "build-cuda-toolkit": "Install such a toolkit (on Windows, with its Visual Studio integration) and set "
        "`CUDACXX` to its `nvcc`, or install a prebuilt wheel with the `--extra-index-url` in its README.",
        "unsupported": "Pass what the message names to `Llama`, such as `embedding=True` or `logits_all=True`.",
    },
}
