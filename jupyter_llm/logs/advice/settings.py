"""Each tool's own settings and commands, as phrases for `advice` to use."""

from __future__ import annotations

from .writer import Writer

_REINSTALL = "pip install --upgrade --force-reinstall --no-cache-dir llama-cpp-python"
OLLAMA_VARIABLES = (
    "Set variables where the server starts (`systemctl edit ollama`, `launchctl setenv`, Windows' user variables or "
    "`docker run -e`), and restart it."
)

# Where the log does not say which tool wrote it. A tool that lacks a phrase gets this one.
_ANY_TOOL = {
    "context": "the context size (Ollama's `num_ctx`, llama.cpp's `-c`, `n_ctx=` in Python)",
    "set_context": "set the context size to {tokens} (Ollama's `num_ctx`, llama.cpp's `-c`, `n_ctx=` in Python)",
    "set_batch": "raise the batch size and the physical batch size to {tokens}",
    "batch": "the batch size",
    "fewer_layers": "offload fewer layers (Ollama's `num_gpu`, llama.cpp's `-ngl`, `n_gpu_layers=` in Python)",
    "all_layers": "offload all layers (llama.cpp's `-ngl 99`, `n_gpu_layers=-1` in Python, no `num_gpu` in Ollama)",
    "cpu_only": "offload no layers",
    "small_cache": "quantise the KV cache",
    "plain_cache": "use an f16 KV cache",
    "flash_on": "turn flash attention on",
    "flash_off": "turn flash attention off",
    "threads": "the thread count",
    "port": "use port {free_port}",
    "update": "update the program that wrote this log",
    "reinstall": "reinstall the program that wrote this log",
    "gpu_build": "install the program's build for your GPU",
    "native_build": "build the program on this machine",
    "old_cpu": "use a build for older processors",
    "other_backend": "use a Vulkan build",
    "template": "supply the model's template",
    "download": "download the file again",
    "verbose": "with verbose logging",
    "help": "the program's help",
    "folder": "keep its files in a folder that it can write to",
    "proxy": "give the program your proxy's address",
    "longer_load": "allow longer",
}

_SETTINGS = {
    "Ollama": {
        "context": "`num_ctx` (or the server's `OLLAMA_CONTEXT_LENGTH`)",
        "set_context": "set `num_ctx` to {tokens} in the request's options, or `OLLAMA_CONTEXT_LENGTH={tokens}` for "
        "all requests that name none",
        "set_batch": "set `num_batch` and `num_ctx` to {tokens} in the request's options",
        "batch": "`num_batch`",
        "fewer_layers": "lower `num_gpu`",
        "all_layers": "remove `num_gpu` from the request's options and the Modelfile",
        "cpu_only": "set `num_gpu` to 0",
        "small_cache": "set `OLLAMA_FLASH_ATTENTION=1` and `OLLAMA_KV_CACHE_TYPE=q8_0`",
        "plain_cache": "set `OLLAMA_KV_CACHE_TYPE=f16`",
        "flash_on": "set `OLLAMA_FLASH_ATTENTION=1`",
        "flash_off": "set `OLLAMA_FLASH_ATTENTION=0`",
        "threads": "`num_thread`",
        "port": "set `OLLAMA_HOST=127.0.0.1:{free_port}` for both the server and its clients",
        "update": "update Ollama from https://ollama.com/download",
        "reinstall": "reinstall Ollama from https://ollama.com/download",
        "gpu_build": "install Ollama from https://ollama.com/download, which has the GPU libraries",
        "native_build": "update Ollama, whose CUDA 12 library covers compute capability 5.0 and up, and select that "
        "with `OLLAMA_LLM_LIBRARY=cuda_v12`",
        "old_cpu": "update Ollama, which since 0.5.8 runs on processors without AVX",
        "other_backend": "use Vulkan (`OLLAMA_VULKAN=1`)",
        "template": "give the model a `TEMPLATE` in a Modelfile and run `ollama create`",
        "download": "run `ollama rm MODEL`, then `ollama pull MODEL` or `ollama create` again",
        "verbose": "from the server's start, with `OLLAMA_DEBUG=1`",
        "help": "`ollama --help` and the Modelfile reference",
        "folder": "give the folder to the server's user (`sudo chown -R ollama:ollama FOLDER` for the service), or set "
        "`OLLAMA_MODELS=FOLDER` to one that this user can reach and write to",
        "proxy": "set `HTTPS_PROXY` (not `HTTP_PROXY`)",
        "longer_load": "set `OLLAMA_LOAD_TIMEOUT=30m`",
    },
    "llama.cpp": {
        "context": "`-c`",
        "set_context": "start it with `-c {tokens}`, times the number of slots if `-np` divides the context",
        "set_batch": "start it with `-b {tokens} -ub {tokens}`",
        "batch": "`-ub`",
        "fewer_layers": "lower `-ngl`",
        "all_layers": "start it with `-ngl 99`",
        "cpu_only": "start it with `--device none`",
        "small_cache": "add `-fa on -ctk q8_0 -ctv q8_0`",
        "plain_cache": "use `-ctk f16 -ctv f16`",
        "flash_on": "add `-fa on`",
        "flash_off": "add `-fa off`",
        "threads": "`-t`",
        "port": "start it with `--port {free_port}`",
        "update": "update llama.cpp from https://github.com/ggml-org/llama.cpp/releases",
        "reinstall": "unpack a whole llama.cpp release for this system into one folder, with its `cudart` archive for "
        "CUDA on Windows",
        "gpu_build": "download a llama.cpp release for your GPU (CUDA on Windows also needs its `cudart` archive), "
        "or build one with `cmake -B build -DGGML_CUDA=ON` (or `-DGGML_HIP=ON`, `-DGGML_VULKAN=ON`)",
        "native_build": "build llama.cpp on this machine with "
        "`cmake -B build -DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=native`",
        "old_cpu": "build llama.cpp on this machine with `cmake -B build -DGGML_NATIVE=ON`",
        "other_backend": "use llama.cpp's Vulkan release",
        "template": "pass a template with `--jinja --chat-template-file FILE`",
        "verbose": "with `-v`",
        "help": "`--help`, as flags change between builds",
        "folder": "set `LLAMA_CACHE` to a folder that it can write to",
    },
    "llama-cpp-python": {
        "context": "`n_ctx=`",
        "set_context": "pass `n_ctx={tokens}` to `Llama`",
        "set_batch": "pass `n_batch={tokens}, n_ubatch={tokens}` to `Llama`, with an `n_ctx=` as large",
        "batch": "`n_ubatch=`",
        "fewer_layers": "lower `n_gpu_layers=`",
        "all_layers": "pass `n_gpu_layers=-1` to `Llama`",
        "cpu_only": "pass `n_gpu_layers=0`",
        "small_cache": "pass `flash_attn=True, type_k=8, type_v=8` for a q8_0 cache",
        "plain_cache": "remove `type_k=` and `type_v=`",
        "flash_on": "pass `flash_attn=True`",
        "flash_off": "pass `flash_attn=False`",
        "threads": "`n_threads=` and `n_threads_batch=`",
        "port": "start the server with `--port {free_port}`",
        "update": "run `pip install --upgrade --no-cache-dir llama-cpp-python` with the same `CMAKE_ARGS` as before",
        "reinstall": f"rebuild it for this system with `{_REINSTALL}`",
        "gpu_build": f'run `CMAKE_ARGS="-DGGML_CUDA=on" {_REINSTALL}` (or `-DGGML_METAL=on`, `-DGGML_HIP=on`, '
        "`-DGGML_VULKAN=on`)",
        "native_build": f'run `CMAKE_ARGS="-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=native" {_REINSTALL}`',
        "old_cpu": f"build it on this machine with `{_REINSTALL}`",
        "other_backend": 'rebuild it with `CMAKE_ARGS="-DGGML_VULKAN=on"`',
        "template": "name one with `chat_format=`",
        "verbose": "with `verbose=True`",
        "help": "`help(llama_cpp.Llama)`",
    },
    "LM Studio": {
        "context": "the model's Context Length (`lms load --context-length`)",
        "set_context": "load the model with a Context Length of {tokens} (`lms load --context-length {tokens}`)",
        "set_batch": "raise the model's Evaluation Batch Size to {tokens}",
        "batch": "the model's Evaluation Batch Size",
        "fewer_layers": "lower the model's GPU Offload (`lms load --gpu 0.5`)",
        "all_layers": "raise the model's GPU Offload (`lms load --gpu max`)",
        "cpu_only": "load it with `lms load --gpu off`",
        "small_cache": "turn on Flash Attention and quantise the K and V caches in the model's settings",
        "flash_on": "turn on Flash Attention in the model's settings",
        "flash_off": "turn off Flash Attention in the model's settings",
        "port": "run `lms server start --port {free_port}`",
        "update": "update LM Studio and its runtime (`lms runtime update`)",
        "reinstall": "download LM Studio's runtime again (`lms runtime get`)",
        "gpu_build": "select a GPU runtime (`lms runtime select`)",
        "native_build": "select another runtime, such as Vulkan (`lms runtime select`)",
        "old_cpu": "use another machine, as LM Studio needs AVX2",
        "other_backend": "select the Vulkan runtime (`lms runtime select`)",
        "template": "replace the model's Prompt Template under My Models",
        "download": "delete the model under My Models and download it again",
        "verbose": "from the Developer tab",
        "help": "`lms --help`",
        "folder": "choose a models folder that it can write to under My Models",
    },
    "KoboldCpp": {
        "context": "`--contextsize`",
        "set_context": "start it with `--contextsize {tokens}`",
        "batch": "`--blasbatchsize`",
        "fewer_layers": "lower `--gpulayers`",
        "all_layers": "start it with `--gpulayers 99`",
        "cpu_only": "start it with `--usecpu`",
        "small_cache": "add `--quantkv 1`, with flash attention on",
        "plain_cache": "remove `--quantkv`",
        "flash_on": "remove `--noflashattention` (where `--help` lacks that, add `--flashattention`)",
        "flash_off": "add `--noflashattention` (where `--help` lacks that, remove `--flashattention`)",
        "threads": "`--threads`",
        "port": "start it with `--port {free_port}`",
        "update": "update KoboldCpp from https://github.com/LostRuins/koboldcpp/releases",
        "reinstall": "download KoboldCpp again",
        "gpu_build": "start KoboldCpp with `--usecublas` or `--usevulkan`",
        "native_build": "start KoboldCpp with `--usevulkan`",
        "old_cpu": "start KoboldCpp with `--noavx2`",
        "other_backend": "start it with `--usevulkan`",
        "template": "name one with `--chatcompletionsadapter`",
        "verbose": "from a terminal, with `--debugmode`",
        "help": "`--help`",
    },
    "text-generation-webui": {
        "context": "`ctx-size` in the Model tab",
        "set_context": "set `ctx-size` to {tokens} in the Model tab (`--ctx-size {tokens}`)",
        "set_batch": "start it with `--batch-size {tokens} --ubatch-size {tokens}`",
        "batch": "`--ubatch-size`",
        "fewer_layers": "lower `gpu-layers` in the Model tab",
        "all_layers": "raise `gpu-layers` in the Model tab",
        "cpu_only": "set `gpu-layers` to 0",
        "small_cache": "set `cache-type` to `q8_0`",
        "plain_cache": "set `cache-type` to `fp16`",
        "threads": "`--threads`",
        "port": "start it with `--listen-port {free_port}` (`--api-port` for the API)",
        "update": "update text-generation-webui with its `update_wizard` script, or download a newer portable build",
        "reinstall": "delete `installer_files` and run text-generation-webui's start script again",
        "gpu_build": "delete `installer_files`, run the start script again and choose your GPU",
        "native_build": "use text-generation-webui's portable Vulkan build",
        "old_cpu": "use a machine with AVX2",
        "other_backend": "use the portable Vulkan build",
        "template": "pass one with `--chat-template-file`",
        "verbose": "with `--verbose`",
        "help": "`--help`",
    },
}

# The phrases that differ before a version, newest first.
_BEFORE: list[tuple[str, tuple[int, ...], dict[str, str]]] = [
    ("Ollama", (0, 12, 11), {"other_backend": "update Ollama to 0.12.11 or later and set `OLLAMA_VULKAN=1`"}),
    (
        "Ollama",
        (0, 5, 13),
        {"context": "`num_ctx`", "set_context": "set `num_ctx` to {tokens} in the request's options"},
    ),
    ("Ollama", (0, 5, 0), {"small_cache": "update Ollama to a version that can quantise the KV cache"}),
    ("Ollama", (0, 3, 10), {"longer_load": "update Ollama to a version whose limit can be raised"}),
    (
        "llama.cpp",
        (6325,),
        {"small_cache": "add `-fa -ctk q8_0 -ctv q8_0`", "flash_on": "add `-fa`", "flash_off": "remove `-fa`"},
    ),
]


def settings_of(writer: Writer) -> dict[str, str]:
    settings = _ANY_TOOL | _SETTINGS.get(writer.tool, {})
    for tool, version, older in _BEFORE:
        if tool == writer.tool and writer.is_older_than(version):
            settings |= older
    # `{Update}` starts a sentence.
    return settings | {name.capitalize(): phrase[0].upper() + phrase[1:] for name, phrase in settings.items()}
