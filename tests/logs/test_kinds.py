"""One reconstructed line for each kind of failure that has no longer case."""

import pytest

import jupyter_llm as llm
from jupyter_llm.logs.advice import describe
from jupyter_llm.logs.parse.conclusion import cause_of

KNOWN = {
    "amd-gfx-unsupported": "hip_fatbin.cpp: No compatible code objects found for: gfx1010",
    "amd-kfd-permission/likely": "rocBLAS error: Could not initialize Tensile host: No devices found",
    "backend-not-loaded": "msg=system CPU.0.LLAMAFILE=1 compiler=cgo(gcc)",
    "backend-not-loaded/fabric": "ggml_cuda_init: failed to initialize CUDA: system not yet initialized",
    "backend-not-loaded/init": "cuda driver library failed to get device context 801",
    "backend-not-loaded/software": "ggml_vulkan: Warning: Device type is CPU.",
    "backend-op-unsupported": "what(): no suitable buffer type found",
    "build-cuda-toolkit": "ld: cannot find -lcudart",
    "build-no-compiler/unfit": "common.cpp(9): error C2039: 'system_clock': is not a member of 'std::chrono'",
    "build-sdk-missing": "a.cpp:1:10: fatal error: vulkan/vulkan.hpp: No such file or directory",
    "backend-op-unsupported/cache": "GGML_ASSERT(hparams.n_embd_head_v % ggml_blck_size(type_v) == 0) failed",
    "cannot-write": "Error: open /models/a: read-only file system",
    "client-timed-out": '[GIN] 2025/12/05 - 10:02:00 | 500 | 29m59s | 127.0.0.1 | POST "/api/chat"',
    "companion-mismatch": "Error: read mmproj metadata /m/a: no projector tensors found",
    "compute-failed": "ggml_metal_graph_compute: command buffer 0 failed with status 5\nerror: Internal Error",
    "compute-failed/bare": "Error: llama runner process has terminated: CUDA error",
    "constraint-unsupported": "llama_grammar_init_impl: grammar does not contain a 'root' symbol",
    "container-lost-gpu": "nvcuda failed to get primary device context 800",
    "conversion-unsupported": "Error: vocabulary is larger than expected '9' instead of '8'",
    "cuda-init-unknown-error/other": "cuda driver library init failure: 3",
    "disk-full/file": "Error: write /m/blobs/a-partial: file too large",
    "driver-library-mismatch/newer": "cuInit err: 804",
    "driver-too-old": "CUDA error: device kernel image is invalid",
    "engine-not-runnable": "Error: server metal not listed in available servers map",
    "engine-too-old-for-model": "Error: mlx runner failed: Error: unsupported architecture: Wren3ForCausalLM",
    "gpu-arch-unsupported": "CUDA error 209 at ggml-cuda.cu:1",
    "gpu-not-visible": "docker: Error response from daemon: unknown or invalid runtime name: nvidia.",
    "gpu-not-visible/jetson": "NvRmMemInitNvmap failed with Permission denied",
    "hub-unreachable": 'Error: Head "https://blobs.example/a": dial tcp: lookup blobs.example: no such host',
    "invalid-argument/loader": "OSError: It looks like the config file at 'a.gguf' is not a valid JSON file.",
    "invalid-argument/request": "got exception: [json.exception.parse_error.101] parse error at line 1",
    "invalid-metadata": "llama_model_load: error loading model: unordered_map::at: key not found",
    "metal-init-failed": "ggml_metal_init: picking default device: Apple M5\nsignal arrived during cgo execution",
    "model-path-unopenable/likely": "error loading model: llama_model_loader: failed to load model from a",
    "no-prebuilt-engine/damaged": "ERROR: Wheel 'llama-cpp-python' located at /t/a.whl is invalid.",
    "not-a-gguf/none": "    model_file = list(folder.glob('*.gguf'))[0]\nIndexError: list index out of range",
    "not-a-model/image": "error loading model architecture: unknown model architecture: 'flux'",
    "process-limit-reached": "runtime/cgo: pthread_create failed: Resource temporarily unavailable",
    "remote-refused/limit": "Error: 429 Too Many Requests",
    "remote-refused/origin": "[ERROR] Unexpected endpoint or method. (OPTIONS /v1/models). Returning 200 anyway",
    "remote-refused/path": "[ERROR] Unexpected endpoint or method. (POST /chat/completions). Returning 200 anyway",
    "remote-unreachable/proxy": "Error: something went wrong, please see the ollama server logs for details",
    "saved-state-unusable": "what(): K-cache state version mismatch",
    "shared-library-load-failed/driver": "a: error while loading shared libraries: libcuda.so.1: cannot open",
    "shared-library-load-failed/mixed": "ggml.c:1: GGML_ASSERT(prev != ggml_uncaught_exception) failed",
    "shared-library-load-failed/package": "ModuleNotFoundError: No module named 'uvicorn'",
    "shared-library-load-failed/stale": 'msg="[0] CUDA GPU is too old. Compute Capability detected: 1.0"',
    "split-part-missing": "Error: split GGUF a has 2 shards, expected 3",
    "split-parts-concatenated/renamed": "error loading model: invalid split file: joined.gguf",
    "system-ram-insufficient": "c++: fatal error: Killed signal terminated program cc1plus",
    "truncated-file/corrupt": "Error: GGUF array size 999999999999 exceeds maximum 9",
    "truncated-file/manifest": "Error: hub.example/library/a:latest: EOF",
    "truncated-file/piece": "ValueError: Failed to load model from file: a.gguf.part1of2",
    "unsupported": "Error: this model only supports one image while more than one image requested",
    "vram-oom-context": "Native API failed. Native API returns: -5 (PI_ERROR_OUT_OF_RESOURCES)",
    "vram-oom-context/tight": "warning: current allocated size is greater than the recommended max working set size",
}
GUESSED = {
    "cannot-write": "PermissionError: [Errno 13] Permission denied: '/models'",
    "build-no-compiler/unfit": "-- The C compiler identification is GNU 5.4.0\n*** CMake build failed",
    "companion-mismatch": "Error: this adapter is incompatible",
    "constraint-unsupported": "Error: 'response_format.type' must be 'text'",
    "context-overflow": "Error: 9000 tokens are too many",
    "engine-too-old-for-model": "ValueError: Architecture flux9 not supported",
    "hub-unreachable": "Error: the download timed out",
    "invalid-argument": "Error: that flag is unknown",
    "invalid-metadata": "llama.cpp:1: GGML_ASSERT(hparams.n_expert > 0) failed",
    "load-timeout": "Error: timed out while loading",
    "model-path-unopenable": "Error: a.gguf doesn't exist",
    "remote-unreachable": "Error: All connection attempts failed",
    "system-ram-insufficient": "Error: insufficient free memory",
    "truncated-file/corrupt": "Error: the blob is damaged",
    "vram-oom-context": "Error: VRAM is exhausted",
    "vram-oom-context/likely": "ValueError: Failed to create llama_context",
}


@pytest.mark.parametrize(("kind", "line"), [*KNOWN.items(), *GUESSED.items()])
def test_each_kind_is_named_or_guessed(kind, line):
    found = llm.doctor(log=f"{line}\n").findings[0]
    assert found.id == cause_of(kind)
    assert found.summary.startswith(describe(kind, {}))
    assert found.severity != "info"
    assert ("guess" in found.summary) == (line in GUESSED.values())
