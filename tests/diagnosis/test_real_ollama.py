"""Failures staged on a real Ollama: the doctor reads its log, and the fix that it prints is applied."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.error
import urllib.request

import pytest

import jupyter_llm as llm
from tests.logs.test_endings import unhealthy_endings
from tests.support.helpers import eventually

pytestmark = pytest.mark.skipif(not shutil.which("ollama") and not os.environ.get("CI"), reason="needs Ollama on PATH")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ONE_TOKEN = {"num_predict": 1, "num_thread": 1}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


class Ollama:
    def __init__(self, home, variables):
        own = {"HOME": str(home), "OLLAMA_MODELS": str(home), "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": free_address()}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
        environment = inherited | own | variables
        self.address, self.log = environment["OLLAMA_HOST"], home / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(["ollama", "serve"], env=environment, stdout=log, stderr=log)

    def call(self, path, body=None):
        data = json.dumps({"stream": False, **body}).encode() if isinstance(body, dict) else body
        try:
            with DIRECT.open(f"http://{self.address}/api/{path}", data, timeout=120) as response:
                return json.loads(response.read() or "{}")
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)

    def is_serving(self):
        eventually(lambda: self.process.poll() is not None or "Listening on" in self.log.read_text(), 90)
        return self.process.poll() is None and "version" in self.call("version")

    def create(self, path):
        assert self.is_serving()
        digest = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        self.call(f"blobs/{digest}", path.read_bytes())
        assert self.call("create", {"model": "tiny", "files": {"tiny.gguf": digest}}) == {"status": "success"}

    def generate(self, prompt="a", **options):
        options = ONE_TOKEN | options
        return self.call("generate", {"model": "tiny", "prompt": prompt, "raw": True, "options": options})


@pytest.fixture
def serve(tmp_path):
    @contextlib.contextmanager
    def start(**variables):
        server = Ollama(tmp_path, variables)
        with server.process:
            try:
                yield server
            finally:
                server.process.terminate()

    return start


def diagnose(server, cause):
    report = llm.doctor(log=server.log)
    assert (report.verdict, report.findings[0].id) == ("explained", cause), report
    assert report.facts["Written by"].startswith("Ollama")
    return report.findings[0].fix


def variables_in(fix):
    return dict(re.findall(r"`(OLLAMA_\w+)=([^`]+)`", fix))


def assert_healthy(server):
    report = llm.doctor(log=server.log)
    assert report.verdict == "healthy", report


@pytest.mark.parametrize("debug", ["0", "1"])
def test_ordinary_work_is_understood_wherever_its_log_ends(serve, tiny_path, debug):
    with serve(OLLAMA_DEBUG=debug) as server:
        server.create(tiny_path)
        assert server.generate()["done"]
        server.call("chat", {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "options": ONE_TOKEN})
        assert all(server.call(*asked) for asked in (["tags"], ["ps"], ["show", {"model": "tiny"}]))
        server.call("generate", {"model": "tiny", "keep_alive": 0})
        eventually(lambda: not server.call("ps")["models"])
    assert unhealthy_endings(server.log.read_text(), after="runner started") == []


def test_a_port_in_use(serve):
    # The port after the busy one must be free, which only holding it can ensure.
    with contextlib.ExitStack() as held:
        while True:
            busy = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            with contextlib.suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", busy + 1)):
                break
        with serve(OLLAMA_HOST=f"127.0.0.1:{busy}") as server:
            assert not server.is_serving()
        with serve(**variables_in(diagnose(server, "port-in-use"))) as server:
            assert server.is_serving()
            assert server.address == f"127.0.0.1:{busy + 1}"


def test_a_models_folder_that_cannot_be_made(serve, tmp_path, tiny_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    with serve(OLLAMA_MODELS=str(tmp_path / "file" / "models")) as server:
        assert not server.is_serving()
    fix = diagnose(server, "cannot-write").replace("FOLDER", str(tmp_path / "models"))
    with serve(**variables_in(fix)) as server:
        server.create(tiny_path)
    assert (tmp_path / "models" / "manifests").is_dir()


def test_a_prompt_longer_than_the_context(serve, tiny_path):
    prompt = "word " * 300
    with serve(OLLAMA_CONTEXT_LENGTH="256") as server:
        server.create(tiny_path)
        assert server.generate(prompt)["prompt_eval_count"] <= 256
    with serve(**variables_in(diagnose(server, "context-overflow"))) as server:
        assert server.is_serving()
        assert server.generate(prompt)["prompt_eval_count"] >= 300
    assert_healthy(server)
    assert (
        "wholly on the CPU" in str(llm.doctor(log=server.log)).splitlines()[0]
        or "library=cpu" not in server.log.read_text()
    )


def test_clients_that_differ_in_an_option(serve, tiny_path):
    clients = [{"num_ctx": 512, "seed": 1}, {"num_ctx": 1024, "seed": 2}, {"num_ctx": 512, "seed": 3}]
    with serve() as server:
        server.create(tiny_path)
        assert all(server.generate(**options)["done"] for options in clients)
    (option,) = re.findall(r"the same `(\w+)`", diagnose(server, "reload-on-option-change"))
    with serve() as server:
        assert server.is_serving()
        assert all(server.generate(**options | {option: clients[0][option]})["done"] for options in clients)
    assert_healthy(server)
    assert server.log.read_text().count("Operation:commit") == 1


def test_a_quantised_cache_without_flash_attention(serve, tiny_path):
    cache = {"OLLAMA_KV_CACHE_TYPE": "q8_0"}
    with serve(**cache, OLLAMA_FLASH_ATTENTION="0") as server:
        server.create(tiny_path)
        server.generate()
    first_remedy = diagnose(server, "kv-quant-needs-flash-attn").partition(". ")[0]
    with serve(**cache, **variables_in(first_remedy)) as server:
        assert server.is_serving()
        assert server.generate()["done"]
    assert_healthy(server)
    assert "K (q8_0)" in server.log.read_text()
