"""Setting up the engine: what is chosen, and real installs from a local index into throwaway environments."""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import threading
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from jupyter_llm.core import engines
from jupyter_llm.core.engines import ENGINE, ENGINE_VERSION
from jupyter_llm.core.findings import finding
from jupyter_llm.engines import machine as machine_module
from jupyter_llm.engines.machine import Machine, Toolkit, find_toolkits
from jupyter_llm.engines.recipes import Prebuilt, choose, choose_unasked
from jupyter_llm.logs.diagnose.judge import explain
from tests.support.helpers import eventually, fails, gone
from tests.support.kernel import Kernel

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in wheels and tools are Linux's")


# Choosing


def nvidia(driver, *cards, toolkits=(), **others):
    found = tuple(Toolkit(Path(f"/cuda-{major}.{minor}/bin/nvcc"), (major, minor)) for major, minor in toolkits)
    return Machine(**{"glibc": (2, 35), **others}, driver_cuda=driver, capabilities=cards, toolkits=found)


def names(plan):
    return " ".join(recipe.tag if isinstance(recipe, Prebuilt) else "source" for recipe in plan.recipes)


@pytest.mark.parametrize(
    ("machine", "asks", "backend", "expected"),
    [
        (nvidia((12, 2), (8, 6)), {}, "cuda", "cu122 cu121 cu118 cu125 cu124 cu123"),
        (nvidia((12, 2), (8, 6), toolkits=[(12, 4)]), {}, "cuda", "cu122 cu121 cu118 cu125 cu124 cu123 source"),
        (nvidia((12, 8), (12, 0), toolkits=[(12, 8)]), {}, "cuda", "source cu125 cu124 cu123 cu122 cu121"),
        (nvidia((13, 0), (12, 0)), {}, "cuda", "cu130 cu125 cu124 cu123 cu122 cu121"),
        (nvidia((12, 2), (8, 6), toolkits=[(12, 1)]), {"rpc": True}, "cuda", "source"),
        (nvidia((12, 2), (8, 6), toolkits=[(12, 1)]), {"source": False}, "cuda", "cu122 cu121 cu118 cu125 cu124 cu123"),
        (nvidia((12, 2), (8, 6), (9, 0)), {}, "cuda", "cu122 cu121 cu125 cu124 cu123"),
        (nvidia((13, 0), (6, 1), (8, 6), system="win32", glibc=None), {}, "cuda", "cu125 cu124 cu118"),
        (nvidia((13, 0), (8, 6), toolkits=[(12, 1)], glibc=(2, 28)), {}, "cuda", "source"),
        (nvidia((13, 0), (12, 1), toolkits=[(13, 0)], processor="aarch64"), {}, "cuda", "source"),
        (nvidia((12, 4), (5, 2), toolkits=[(12, 4)]), {}, "cuda", "source"),
        (nvidia(None, toolkits=[(13, 0)]), {}, "cpu", "source cpu"),
        (Machine("darwin", "arm64"), {}, "metal", "source metal"),
        (Machine(amd_targets=("gfx1036", "gfx1100"), has_rocm=True), {}, "rocm", "rocm72 vulkan"),
        (Machine(amd_targets=("gfx1100",)), {}, "vulkan", "vulkan"),
        (Machine(amd_targets=("gfx90c",), has_rocm=True), {}, "vulkan", "vulkan"),
        (Machine(has_compiler=False), {}, "cpu", "cpu"),
        (Machine(programs=frozenset({"vulkaninfo", "glslc"})), {}, "vulkan", "vulkan source"),
    ],
)
def test_candidates_suit_the_machine(machine, asks, backend, expected):
    plan = choose(machine, **asks)
    assert (plan.backend, names(plan)) == (backend, expected)


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (Machine(), "cpu source"),
        (Machine("darwin", "arm64", has_compiler=False), "metal cpu"),
        (nvidia((12, 4), (8, 6), glibc=(2, 28), has_vulkan=True, has_compiler=False), "vulkan cpu"),
        (nvidia((11, 8), (8, 6), toolkits=[(11, 8)]), "cu118 source cpu source"),
        (Machine(amd_targets=("gfx1100",), has_rocm=True), "rocm72 vulkan cpu source"),
        (Machine(driver_fault=finding("driver-library-mismatch")), "cpu source"),
    ],
)
def test_a_first_load_tries_the_gpu_and_wheels_first_and_settles_for_the_cpu(machine, expected):
    assert names(choose_unasked(machine)) == expected


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (nvidia((12, 4), (8, 9), toolkits=[(11, 5)]), "needs CUDA 11.8"),
        (nvidia((13, 0), (7, 5), (12, 0), toolkits=[(12, 4)]), "needs CUDA 12.8"),
        (nvidia((12, 4), (8, 6), toolkits=[(13, 0)]), "too new for the driver"),
        (nvidia((13, 0), (6, 1), (8, 6), toolkits=[(13, 0)]), "too new for a card of compute capability 6.1"),
        (nvidia((13, 0), (8, 6)), "no CUDA toolkit"),
    ],
)
def test_an_unfit_toolkit_is_refused(machine, reason):
    with fails("build-cuda-toolkit", reason):
        choose(machine, source=True)


def test_a_source_build_takes_the_first_fit_toolkit_and_every_card():
    (recipe,) = choose(nvidia((12, 8), (8, 6), (12, 0), toolkits=[(12, 4), (13, 0), (12, 8)]), source=True).recipes
    assert {
        "-DGGML_CUDA=ON",
        "-DGGML_RPC=ON",
        "-DCMAKE_CUDA_COMPILER=/cuda-12.8/bin/nvcc",
        "-DCMAKE_CUDA_ARCHITECTURES=86-real;120-real",
    } <= set(recipe.flags)


def test_requests_that_cannot_be_met():
    with fails("invalid-argument", "RPC"):
        choose(Machine(), source=False, rpc=True)
    with fails("no-prebuilt-engine", "glibc 2.35"):
        choose(nvidia((12, 4), (8, 6), glibc=(2, 28)), source=False)
    with fails("driver-library-mismatch"):  # rather than a CPU engine for a machine that only needs a reboot
        choose(Machine(driver_fault=finding("driver-library-mismatch")))


def test_runtime_packages_follow_the_wheel():
    wheels = {recipe.tag: recipe.runtime_packages for recipe in choose(nvidia((13, 0), (8, 6))).recipes}
    assert wheels["cu130"] == ("nvidia-cuda-runtime>=13.0,<14", "nvidia-cublas>=13.0,<14")
    assert wheels["cu118"] == ("nvidia-cuda-runtime-cu11>=11.8,<12", "nvidia-cublas-cu11>=11.8,<12")


def write_toolkit(root, version):
    (root / "bin").mkdir(parents=True)
    (root / "bin/nvcc").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V1 compute_86'\n")
    (root / "bin/nvcc").chmod(0o755)
    return root


@linux_only
def test_toolkits_are_found_off_path(tmp_path, monkeypatch):
    for version in ("12.4", "12.10"):
        write_toolkit(tmp_path / f"cuda-{version}", version)
    (tmp_path / "cuda").symlink_to(tmp_path / "cuda-12.4")
    write_toolkit(tmp_path / "NVIDIA GPU Computing Toolkit/CUDA/v12.6", "12.6")
    monkeypatch.setattr(machine_module, "_SYSTEM_TOOLKITS", [(tmp_path, "cuda*")])
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    for variable, version in {"CUDA_HOME": "11.8", "CUDA_PATH": "12.0", "CONDA_PREFIX": "12.1"}.items():
        monkeypatch.setenv(variable, str(write_toolkit(tmp_path / variable, version)))
    toolkits = find_toolkits()
    assert [toolkit.version for toolkit in toolkits] == [(11, 8), (12, 0), (12, 1), (12, 10), (12, 6), (12, 4)]
    with fails("build-cuda-toolkit", "cannot compile for a card of compute capability 14.0"):
        choose(Machine(driver_cuda=(14, 0), capabilities=((14, 0),), toolkits=toolkits), source=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("CMake Error: CMAKE_CXX_COMPILER not set, after EnableLanguage", "build-no-compiler"),
        ("  No CMAKE_C_COMPILER could be found.", "build-no-compiler"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_120'", "build-cuda-toolkit"),
        ("  CUDA Toolkit not found", "build-cuda-toolkit"),
        ("#error -- unsupported GNU version! gcc versions later than 12 are not supported!", "build-cuda-toolkit"),
    ],
)
def test_build_failures_are_named(line, cause):
    assert explain(line, "setup-failed").finding.id == cause


@linux_only
def test_a_read_only_environment_keeps_engines_with_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "shared"))
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "mine"))
    engine = engines.InstalledEngine(engines.home() / "cuda-1", ("nvidia/cu13/lib",))
    assert engine.folder.is_relative_to(tmp_path / "mine")
    assert engines.current() is None
    engine.folder.mkdir(parents=True)
    engines.switch_to(engine)
    assert engines.current() == engine


# Installing. The wheels are repacked from the engine that the suite runs on, so nothing is compiled.

SITE_PACKAGES = Path(sysconfig.get_path("purelib"))
RUNTIME = "libcudart-for-tests.so.12"
DRIVER = """
def nvmlInit(): pass
def nvmlSystemGetCudaDriverVersion(): return 12020
def nvmlDeviceGetCount(): return 1
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetUUID(handle): return "GPU-00000000"
def nvmlDeviceGetCudaComputeCapability(handle): return 8, 6
"""
# Appended to the package, it presents the CPU as a CUDA backend's card.
POSE_AS_CUDA = """
from . import llama_cpp as _bindings
_bindings._lib.ggml_backend_reg_name = lambda registry: b"CUDA"
_bindings._lib.ggml_backend_dev_type = lambda device: 1
"""
# A source distribution's build backend, in the place of CMake.
BUILD_BACKEND = """
import os, pathlib, shutil, signal, subprocess, sys, zipfile
WHEEL, NOTES = pathlib.Path({wheel!r}), pathlib.Path({notes!r})

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    wheel = zipfile.ZipFile(WHEEL)
    names = [name for name in wheel.namelist() if ".dist-info/" in name]
    wheel.extractall(folder, names)
    return names[0].partition("/")[0]

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open(NOTES / "builds", "a") as builds:
        print(os.environ["CMAKE_ARGS"], file=builds)
    print("[1/4] Building CXX object", flush=True)
    {then}
    shutil.copy(WHEEL, folder)
    return WHEEL.name
"""
NEVER_FINISH = "signal.signal(2, signal.SIG_IGN); (NOTES / 'compiler').write_text(str(os.getpid())); signal.pause()"
STATE = """
import json
from jupyter_llm.manager.devices import engine_build
survey = engine_build.survey(fresh=True)
print(json.dumps({"build": engine_build.build_id(), "backends": survey.backends}))
"""


def write_wheel(folder, name, version, files, metadata=""):
    stem = f"{name.replace('-', '_')}-{version}"
    files = {
        **files,
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return Path(wheel.filename)


def compile_library(path, source, *flags):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *flags], input=source.encode(), check=True
    )
    return path.read_bytes()


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The files of each kind of engine, and of the runtime package that the `cuda` one needs."""
    package, folder = SITE_PACKAGES / "llama_cpp", tmp_path_factory.mktemp("libraries")
    if any(package.glob("lib/*cuda*")) or any(package.glob("lib/*hip*")) or any(package.glob("lib/*vulkan*")):
        pytest.skip("needs a CPU-only engine to repack")
    paths = [*package.glob("*.py"), *package.glob("lib/*.so"), *package.glob("lib/*.so.?")]
    cpu = {str(path.relative_to(SITE_PACKAGES)): path.read_bytes() for path in paths}
    runtime = compile_library(folder / RUNTIME, "", f"-Wl,-soname,{RUNTIME}")
    links = ["-Wl,--no-as-needed,-rpath,$ORIGIN", package / "lib/libllama.so"]
    needs_runtime = compile_library(folder / "needs.so", "", *links, folder / RUNTIME)
    idle = compile_library(folder / "idle.so", "int ggml_backend_graph_compute(void) { return 0; }", *links)
    poses = {"llama_cpp/__init__.py": cpu["llama_cpp/__init__.py"] + POSE_AS_CUDA.encode()}
    return {
        "cpu": cpu,
        "old": {path: content for path, content in cpu.items() if "libmtmd" not in path},
        "cuda": {**cpu, **poses, "llama_cpp/lib/libllama.so": needs_runtime, "llama_cpp/lib/libggml-cuda.so": b""},
        "broken": {**cpu, "llama_cpp/lib/libllama.so": b"not a library" * 10},
        "wrong": {**cpu, "llama_cpp/lib/libllama.so": idle},
        "runtime": {f"nvidia/cuda_runtime/lib/{RUNTIME}": runtime},
    }


class Environment:
    """A virtual environment with the suite's packages, less the engine, whose installer knows only local folders."""

    def __init__(self, root, builds):
        self.root, self.builds = root, builds
        venv.create(root / "venv", symlinks=True)
        self.python = root / "venv/bin/python"
        self.site = next((root / "venv").glob("lib/*/site-packages"))
        self.home = root / "venv/share/jupyter-llm/engines"
        for path in SITE_PACKAGES.iterdir():
            if not path.name.startswith(("llama_cpp", "pynvml", "__pycache__")) and path.name not in ("lib", "include"):
                (self.site / path.name).symlink_to(path)
        (self.site / "pynvml.py").write_text("raise ImportError")
        (root / "packages").mkdir()
        (root / "index").mkdir()
        (root / "uv.toml").write_text(f"no-index = true\nfind-links = [{json.dumps(str(root / 'packages'))}]")
        foreign = ("PIP_", "UV_", "CUDA", "CONDA", "CMAKE", "LLAMA_CPP", "VIRTUAL_ENV")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
            "PATH": str(root / "venv/bin"),
            "CXX": "the stand-in source needs none",
            "XDG_DATA_HOME": str(root / "data"),
            "JUPYTER_LLM_CACHE_DIR": str(root / "cache"),
            "JUPYTER_LLM_WHEEL_INDEX": str(root / "index"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(root / "packages"),
            "PIP_NO_CACHE_DIR": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_CONFIG_FILE": str(root / "uv.toml"),
            "UV_CACHE_DIR": str(root / "uv-cache"),
            "UV_OFFLINE": "1",
        }

    def with_engine(self, kind):
        zipfile.ZipFile(self.wheel(self.root / "installed", kind)).extractall(self.site)
        return self

    def with_card(self):
        (self.site / "pynvml.py").write_text(DRIVER)
        write_wheel(self.root / "packages", "nvidia-cuda-runtime-cu12", "12.2.1", self.builds["runtime"])
        write_wheel(self.root / "packages", "nvidia-cublas-cu12", "12.2.1", {"nvidia/cublas/__init__.py": ""})
        return self

    def with_uv(self, *, keep_pip=False):
        (self.root / "venv/bin/uv").symlink_to(shutil.which("uv", path=sysconfig.get_path("scripts")))
        if not keep_pip:
            (self.site / "pip").unlink()
        return self

    def wheel(self, folder, kind):
        return write_wheel(folder, ENGINE, ENGINE_VERSION, self.builds[kind], "Requires-Dist: diskcache\n")

    def publish(self, tag, kind):
        self.wheel(self.root / "index" / tag / ENGINE, kind)

    def publish_source(self, then="pass"):
        stem = f"llama_cpp_python-{ENGINE_VERSION}"
        source = self.root / stem
        wheel = self.wheel(self.root / "built", "cpu")
        source.mkdir(exist_ok=True)
        (source / "backend.py").write_text(BUILD_BACKEND.format(wheel=str(wheel), notes=str(self.root), then=then))
        (source / "pyproject.toml").write_text(
            "[build-system]\nrequires=[]\nbuild-backend='backend'\nbackend-path=['.']"
        )
        with tarfile.open(self.root / f"packages/{stem}.tar.gz", "w:gz") as archive:
            archive.add(source, stem)

    def start(self, *words):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([self.python, *words], env=self.variables, cwd=self.root, **streams)

    def run(self, *words, status=0):
        child = self.start(*words)
        output = child.communicate()[0]
        assert child.returncode == status, output
        return output

    def setup(self, *flags, status=0):
        return self.run("-m", "jupyter_llm", "setup", "--yes", *flags, status=status)

    def kernel(self, monkeypatch):
        spec = self.root / "jupyter/kernels/python3/kernel.json"
        spec.parent.mkdir(parents=True)
        argv = [str(self.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec.write_text(json.dumps({"argv": argv, "display_name": "", "language": "python"}))
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", self.variables | {"JUPYTER_PATH": str(self.root / "jupyter")})
            return Kernel()

    def chat(self, path, status=0):
        return self.run("-m", "jupyter_llm", "chat", path, "a", "--regex", "answered", status=status)

    def checkout(self):
        return self.run("-m", "jupyter_llm.engines.checkout")

    def state(self):
        return json.loads(self.run("-c", STATE))

    def folders(self):
        return [path for path in self.home.iterdir() if path.is_dir()]

    def compiles(self):
        return (self.root / "builds").read_text().splitlines()

    def compiler_pid(self):
        note = self.root / "compiler"
        return int(eventually(lambda: note.exists() and note.read_text(), 120))


@pytest.fixture
def environment(request, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the stand-in wheels and tools are Linux's")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore it
    yield Environment(tmp_path, request.getfixturevalue("builds"))
    shutil.rmtree(tmp_path)


CPU_WHEEL = ("--backend", "cpu", "--prebuilt")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_unfit_wheels_are_passed_over_for_one_whose_runtime_comes_from_a_package(environment, installer, tiny_path):
    environment.with_engine("broken").with_card()
    if installer == "uv":
        environment.with_uv()
    environment.publish("cu121", "cuda")
    output = environment.setup("--prebuilt")
    assert "No cu122 wheel" in output
    assert "Installed the prebuilt cu121 wheel" in output
    assert "CUDA" in environment.state()["backends"]
    assert environment.run("-m", "jupyter_llm", "chat", tiny_path, "a", "--gpu", "cpu", "--max-tokens", "2")


def test_when_every_wheel_fails_the_old_engine_stays(environment):
    before = environment.with_engine("cpu").with_card().with_uv().state()
    environment.publish("cu122", "cpu")
    environment.publish("cu121", "cuda")
    write_wheel(environment.root / "packages", "nvidia-cuda-runtime-cu12", "12.2.1", {})
    output = environment.setup("--prebuilt", status=1)
    assert "It has no cuda backend" in output
    assert "No cu118 wheel" in output
    assert "nothing has changed. The engine, or a library" in output
    assert f"{RUNTIME}: cannot open" in output
    assert environment.state() == before
    assert not environment.folders()


@pytest.mark.parametrize(
    ("kind", "cause"), [(None, "[no-prebuilt-engine]"), ("broken", "invalid ELF header"), ("wrong", "wrong answer")]
)
def test_a_bad_wheel_changes_nothing(environment, kind, cause):
    before = environment.with_engine("cpu").with_uv().state()
    if kind:
        environment.publish("cpu", kind)
    assert cause in environment.setup(*CPU_WHEEL, status=1)
    assert environment.state() == before
    assert not environment.folders()


def test_an_absent_engine_comes_with_its_dependencies(environment):
    cache = SITE_PACKAGES / "diskcache"
    files = {f"diskcache/{path.name}": path.read_bytes() for path in cache.glob("*.py")}
    write_wheel(environment.root / "packages", "diskcache", "5.6.3", files)
    for path in environment.site.glob("diskcache*"):
        path.unlink()
    environment.with_uv().publish_source()
    assert "Installed a cpu build from source" in environment.setup("--backend", "cpu")
    assert "RPC" in environment.state()["backends"]


def test_a_failed_build_names_its_cause(environment):
    environment.with_uv().publish_source("sys.exit('CMake Error: CMAKE_CXX_COMPILER not set, after EnableLanguage')")
    output = environment.setup("--backend", "cpu", status=1)
    assert "[build-no-compiler]" in output.partition("error:")[2].splitlines()[0]
    assert "No cpu wheel" in output


def test_an_interrupt_leaves_nothing_and_the_waiting_setup_goes_on(environment):
    before = environment.with_engine("cpu").with_uv(keep_pip=True).state()
    environment.publish_source(NEVER_FINISH)
    environment.publish("cpu", "cpu")
    first = environment.start("-m", "jupyter_llm", "setup", "--yes", "--backend", "cpu")
    compiler = environment.compiler_pid()
    script = "from jupyter_llm.engines.install import *; import sys\n"
    script += "import jupyter_llm.core.activity as activity\n"
    script += "with activity.running(lambda stage, _: print(stage, flush=True)):\n"
    script += "    install(plan_setup('cpu', source=False, rpc=False))"
    second = environment.start("-c", script)
    assert second.stdout.readline().strip() == f"Waiting for the set-up in process {first.pid}"
    second.send_signal(signal.SIGSTOP)

    first.send_signal(signal.SIGINT)
    first.communicate()
    try:
        assert first.returncode == 130
        assert eventually(lambda: gone(compiler))
        assert environment.state() == before
        assert not environment.folders()
        assert not list(environment.root.glob("cache/engine/*/*"))
    finally:
        second.send_signal(signal.SIGCONT)
    second.communicate()
    assert second.returncode == 0
    assert environment.state()["build"] != before["build"]


def test_a_notebook_stops_one_setup_and_loads_on_the_next(environment, tiny_path, monkeypatch, alone):
    environment.with_engine("cpu").with_uv().publish_source(NEVER_FINISH)
    environment.publish("cpu", "cpu")
    kernel = environment.kernel(monkeypatch)
    try:
        assert kernel.value("__import__('sys').prefix") == str(environment.root / "venv")
        assert "--yes" in kernel.ok("%llm_setup --backend cpu").shown()
        stop = kernel.once(lambda cell: "25% Compiling" in cell.shown(), kernel.manager.interrupt_kernel)
        assert kernel.run("%llm_setup --backend cpu --yes", on_display=stop).traceback == "Stopped."
        assert eventually(lambda: gone(environment.compiler_pid()))
        assert not environment.folders()

        assert "Done." in kernel.ok("%llm_setup --backend cpu --prebuilt --yes").shown()
        kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu --out old")
        worker, (in_use,) = kernel.value("old.pid"), environment.folders()
        for _ in range(3):
            kernel.ok("%llm_setup --backend cpu --prebuilt --yes")
        assert in_use.exists()
        assert len(environment.folders()) == 3
        kernel.ok("str(old.chat('a', max_tokens=2))")
        assert kernel.value("old.pid") == worker
        assert "engine build changed" in kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu --out new").shown()
        libraries = [region.path for region in psutil.Process(kernel.value("new.pid")).memory_maps()]
        assert any(path.startswith(str(environment.home)) and not path.startswith(str(in_use)) for path in libraries)
    finally:
        kernel.close()


def test_a_checkout_falls_back_to_the_cpu_and_compiles_once(environment):
    environment.with_card().with_uv(keep_pip=True).publish_source()
    output = environment.checkout()
    assert "the GPU engine could not be set up" in output
    assert "models will run on the CPU" in output
    assert (environment.site / "llama_cpp/lib/libmtmd.so").exists()
    assert "RPC" in environment.state()["backends"]
    environment.setup("--backend", "cpu")
    (flags,) = [line for line in environment.compiles() if "GGML_CUDA" not in line]
    assert "-DGGML_RPC=ON -DLLAVA_BUILD=ON" in flags
    assert "without_common.cmake" in flags


def test_a_checkout_starts_on_the_gpu_and_keeps_that_engine_where_there_is_none(environment):
    environment.with_card().with_uv(keep_pip=True).publish("cu122", "cuda")
    assert "Installed the prebuilt cu122 wheel" in environment.checkout()
    before = environment.state()
    assert "CUDA" in before["backends"]

    (environment.site / "pynvml.py").write_text("raise ImportError")
    environment.publish_source()
    before = environment.state()
    environment.checkout()
    assert "would replace your GPU engine" in environment.setup(status=1)
    assert environment.state() == before


def test_a_checkout_with_no_compiler_takes_the_prebuilt_engine(environment):
    environment.with_uv(keep_pip=True).publish("cpu", "cpu")
    del environment.variables["CXX"]
    assert "Installed the prebuilt cpu wheel" in environment.checkout()
    assert (environment.site / "llama_cpp").exists()


# The first load


def test_a_notebook_s_first_load_sets_up_the_engine_and_answers(environment, tiny_path, monkeypatch, alone):
    environment.with_uv().publish("cpu", "cpu")
    kernel = environment.kernel(monkeypatch)
    try:
        assert "[model-path-unopenable]" in kernel.run("%llm_load mistyped.gguf").traceback
        assert "llama" in kernel.ok(f"%llm_inspect '{tiny_path}'").shown()
        kernel.ok(f"%llm_doctor '{tiny_path}' --out report")
        assert kernel.value("{f.severity for f in report.findings if f.id == 'engine-missing'}") == {"info"}
        assert not environment.home.exists()

        loading = kernel.ok(f"%llm_load '{tiny_path}'")
        assert "Setting up the engine, which is done once: the prebuilt cpu wheel" in loading.shown()
        assert any("Checking the new engine" in str(update["content"]) for update in loading.updates)
        assert "loaded on CPU" in loading.shown()
        assert "answered" in kernel.ok("%%chat --regex answered\na").shown()
        assert "Setting up" not in kernel.ok(f"%llm_load '{tiny_path}' --kv-type f32").shown()
    finally:
        kernel.close()


def test_an_engine_of_our_version_is_kept_and_another_is_left_alone(environment, tiny_path, alone):
    environment.with_uv().with_engine("cpu").publish("cpu", "cpu")
    assert "Setting up" not in environment.chat(tiny_path)
    package = environment.site / "llama_cpp/__init__.py"
    package.write_text('__version__ = "0.3.16"')
    assert "Setting up" in environment.chat(tiny_path)
    assert package.read_text() == '__version__ = "0.3.16"'


def test_with_set_up_turned_off_the_error_names_the_command(environment, tiny_path):
    environment.with_uv().publish("cpu", "cpu")
    environment.variables["JUPYTER_LLM_AUTO_SETUP"] = "0"
    assert "`jupyter llm setup --yes`" in environment.chat(tiny_path, status=1)
    assert not environment.home.exists()


def test_first_loads_at_once_share_one_set_up_and_say_why_it_is_not_for_the_gpu(environment, tiny_path, alone):
    environment.with_uv().with_card().publish("cpu", "cpu")
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(environment.chat, [tiny_path] * 2))
    assert all("answered" in output for output in outputs)
    assert all("[cpu-only-build]" in output for output in outputs)
    assert sum("No cuda engine could be set up" in output for output in outputs) == 1
    assert len(environment.folders()) == 1


def test_a_login_node_and_a_gpu_node_each_keep_their_own_engine(environment, tiny_path, alone):
    node = environment.root / "nvidiactl"
    load = f"from jupyter_llm.core import engines; engines._GPU_NODES['nvidia'] = {str(node)!r}\n"
    load += f"import jupyter_llm as llm; llm.load({str(tiny_path)!r}, gpu='cpu'); print(engines.current().folder.name)"
    environment.with_uv().publish("cpu", "cpu")
    environment.publish("cu122", "cuda")
    on_login_node = environment.run("-c", load).splitlines()[-1]
    node.touch()
    assert environment.with_card().run("-c", load).splitlines()[-1].startswith("cuda-")
    node.unlink()
    assert environment.run("-c", load).splitlines() == [on_login_node]


def test_the_index_of_wheels_is_read_from_the_engine_s_source_without_unpacking_it(environment):
    root, stem = environment.root, f"llama_cpp_python-{ENGINE_VERSION}"
    del environment.variables["JUPYTER_LLM_WHEEL_INDEX"]
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=root)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        (root / "README.md").write_text(f"--index-url {url}/other/whl/cpu\n--extra-index-url {url}/{ENGINE}/whl/cpu")
        with tarfile.open(root / f"packages/{stem}.tar.gz", "w:gz") as archive:
            archive.add(root / "README.md", f"{stem}/README.md")
        environment.wheel(root / ENGINE / "whl/cpu" / ENGINE, "cpu")
        environment.variables |= {"PIP_FIND_LINKS": f"{url}/packages/", "no_proxy": "*"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "Installed the prebuilt cpu wheel" in environment.setup(*CPU_WHEEL)
        server.shutdown()
