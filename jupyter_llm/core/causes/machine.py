"""Causes in the machine and the engine's build."""

from .cause import Cause

CAUSES = {
    "shared-library-load-failed": Cause(
        "error",
        "The engine, or a library that it needs, could not be loaded.",
        "Install the missing library, or a build that matches this system: `jupyter llm setup`.",
    ),
    "engine-missing": Cause(
        "error",
        "The engine is not set up yet.",
        "The first load sets it up. So does `jupyter llm setup --yes`.",
    ),
    "engine-not-runnable": Cause(
        "error",
        "The system would not start the engine's program.",
        "Check that no antivirus, policy or `noexec` mount blocks it, then reinstall it: `jupyter llm setup`.",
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
    "metal-init-failed": Cause(
        "error",
        "Metal's shaders do not compile with this version of macOS and of the engine.",
        "Update macOS or jupyter-llm. Meanwhile, load with `--gpu cpu`.",
    ),
    "gpu-busy": Cause(
        "error",
        "The GPU refuses another process: it is in exclusive mode and taken, or it is being reset.",
        "See what holds it with `nvidia-smi`, and end that or use another card.",
    ),
    "gpu-dropped-as-integrated": Cause(
        "error", "Ollama took a discrete GPU for an integrated one, and left it unused.", "Set `OLLAMA_IGPU_ENABLE=1`."
    ),
    "gpu-discovery-timeout": Cause(
        "error",
        "Looking for GPUs did not finish in time.",
        "Check that `nvidia-smi` answers quickly, and update the driver.",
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
        "Reinstall the engine (`jupyter llm setup`), and check that its library folder holds the GPU backend and is "
        "readable.",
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
    "build-sdk-missing": Cause(
        "error",
        "The build needs a backend's SDK or a library, and CMake did not find it.",
        "Install the development files of the package that is named, or turn that option off.",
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
    "process-limit-reached": Cause(
        "error",
        "The process may not start another thread or open another file.",
        "Raise its limit (`ulimit -u`, `ulimit -n`, or a container's `--pids-limit`), or run less at once.",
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
}
