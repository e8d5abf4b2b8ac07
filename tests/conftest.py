import functools
import os
import re
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import jupyter_llm as llm
from jupyter_llm.client import session
from jupyter_llm.files.resolve import resolve
from jupyter_llm.manager import status
from tests.support import cards as cuda
from tests.support import simulated_gpus
from tests.support.helpers import REPO, UNDER_WINE
from tests.support.tiny import write_model

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cards", "simulate"} & set(item.fixturenames):
            item.add_marker("gpu")
        if UNDER_WINE and re.search(r"dask_cluster|dask\.(md|ipynb)", item.nodeid):
            item.add_marker(pytest.mark.skip(reason="Dask's own `Client` does not start under Wine"))


def pytest_collection_finish(session):
    """The simulated cards are built outside any one test's time limit."""
    wanted = any(item.get_closest_marker("gpu") for item in session.items) and not session.config.option.collectonly
    if wanted and simulated_gpus.can_be_built() and not cuda.has_real_cards():
        simulated_gpus.build()


def stop_workers():
    for worker in status.Registry().live():
        status.stop(worker.envelope().get("pid"), force=True)  # none, if it has just left by itself
    for name in session.DEFAULT.held():
        session.DEFAULT.unload(name)


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """The tests never see or stop the user's own workers. Only the hub's cache is shared."""
    with tempfile.TemporaryDirectory() as runtime, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("JUPYTER_LLM")]:
            patch.delenv(name)
        patch.setenv("JUPYTER_LLM_RUNTIME_DIR", runtime)
        shared = tmp_path_factory.getbasetemp()
        if "PYTEST_XDIST_WORKER" in os.environ:
            shared = shared.parent  # so that the model is converted once
        patch.setenv("JUPYTER_LLM_CACHE_DIR", str(shared / "cache"))
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        yield


@pytest.fixture(scope="module", autouse=True)
def workers_end_with_the_module(private_folders):
    yield
    stop_workers()


@pytest.fixture
def alone():
    """For a test that counts workers, or leaves unusual ones."""
    stop_workers()
    yield
    stop_workers()


@pytest.fixture
def cards(monkeypatch, tmp_path, alone):
    """Usable CUDA cards, real or simulated. Child processes and kernels see them too."""
    return cuda.real_or_simulated(monkeypatch, tmp_path / "ledger")


@pytest.fixture
def simulate(monkeypatch, tmp_path, alone):
    """For a test that needs certain cards: call it with `cards="name:MiB:capability,..."`, and perhaps `hollow`."""
    return functools.partial(cuda.simulate, monkeypatch, tmp_path / "ledger")


@pytest.fixture(scope="session")
def smol_path(private_folders):
    return resolve(REPO, "Q8_0").path


@pytest.fixture(scope="module")
def smol(smol_path):
    return llm.load(smol_path, gpu="cpu")


@pytest.fixture(scope="session")
def embedder_path(private_folders):
    return resolve("sentence-transformers/all-MiniLM-L6-v2").path


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.fixture(scope="module")
def tiny(tiny_path):
    return llm.load(tiny_path, gpu="cpu")
