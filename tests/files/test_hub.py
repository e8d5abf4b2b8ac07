"""Downloads, with the real client in a child process against a local stand-in for the hub."""

import hashlib
import json
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jupyter_llm.files import hub as hub_module
from notebooks.staging import split
from tests.support.helpers import cli


class Hub(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        repo, _, name = path.removeprefix("/api/models").strip("/").partition("/resolve/main/")
        if repo not in server.repos:
            return self.answer(404, X_Error_Code="RepoNotFound")
        if not name:
            return self.answer(
                200, json.dumps({"id": repo, "siblings": [{"rfilename": n} for n in server.repos[repo]]}).encode()
            )
        if repo == "o/gated":
            return self.answer(403, X_Error_Code="GatedRepo")
        data, start = server.repos[repo][name], int(self.headers.get("Range", "bytes=0-")[6:-1])
        identity = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X_Repo_Commit": "a" * 40}
        if self.command == "GET":
            server.fetched.append((name, start))
        return self.answer(206 if start else 200, server.tamper(data[start:]), server.cut, **identity)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_path, tmp_path):
    server, data = ThreadingHTTPServer(("127.0.0.1", 0), Hub), tiny_path.read_bytes()
    parts = {f"Q8_0/{part.name}": part.read_bytes() for part in split(tiny_path, tmp_path / "parts")}
    server.repos = {
        "o/many": {"m-Q4_K_M.gguf": data, "m-Q4_K_S.gguf": b"other", "mmproj-F16.gguf": b"eyes", **parts},
        "o/one": {"m.gguf": data},
        "o/gated": {"m.gguf": data},
        "o/t5": {"config.json": b'{"model_type": "t5"}', "model.safetensors": b"large"},
    }
    server.fetched, server.cut, server.tamper = [], None, bytes
    environment = {
        **os.environ,
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "hf"),
    }
    environment.pop("HF_HUB_CACHE", None)
    server.environment = environment
    server.inspect = lambda source, **more: json.loads(cli("inspect", source, "--json", env=environment | more).stdout)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def test_only_the_chosen_quantisation_is_fetched_and_then_works_offline(hub):
    assert len(hub.inspect("o/many:q8_0")["parts"]) == 3
    assert [name[:5] for name, _ in hub.fetched] == ["Q8_0/"] * 3
    hub.repos.clear()
    assert hub.inspect("o/many:Q8_0")["layers"] == 6
    refusal = hub.inspect("o/many:Q4_K_M", HF_HUB_OFFLINE="1")["error"]
    assert refusal["id"] == "hub-unreachable" and "Q8_0" in refusal["evidence"]


@pytest.mark.parametrize(
    ("source", "cause", "phrase"),
    [
        ("o/many", "model-ambiguous", "Q4_K_S"),
        ("o/many:Q4_K", "hub-not-found", "Did you mean"),
        ("o/none", "hub-not-found", "o/none"),
        ("o/gated", "hub-gated", "hf auth login"),
        ("o/t5", "conversion-unsupported", "GGUF"),
    ],
)
def test_refusals_come_before_any_large_download(hub, source, cause, phrase):
    refusal = hub.inspect(source)["error"]
    assert refusal["id"] == cause and phrase in str(refusal)
    assert {name for name, _ in hub.fetched} <= {"config.json"}


def test_a_broken_download_resumes_in_a_later_process(hub):
    hub.cut = 100_000
    assert hub.inspect("o/one")["error"]["id"] == "hub-unreachable"
    hub.cut, hub.fetched = None, []
    assert hub.inspect("o/one")["layers"] == 6
    assert hub.fetched == [("m.gguf", 400_000)]


def test_a_corrupt_download_is_not_kept(hub):
    hub.tamper = lambda data: data[:-1] + b"!"
    assert "checksum" in hub.inspect("o/one")["error"]["summary"]
    hub.tamper = bytes
    assert hub.inspect("o/one")["layers"] == 6


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert [hub_module.parse(text) for text in ("models/typo", "other/typo.gguf", "./a/b", "/a/b")] == [None] * 4
    assert hub_module.parse("https://huggingface.co/a/b/blob/main/c.gguf") == ("a/b", "c.gguf")


def test_processes_that_ask_together_download_once(hub):
    with ThreadPoolExecutor() as pool:
        assert [info["layers"] for info in pool.map(hub.inspect, ["o/one"] * 4)] == [6] * 4
    assert hub.fetched == [("m.gguf", 0)]


def test_a_download_that_cannot_be_written_says_so_and_resumes(hub):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    assert "cannot-write" in cli("inspect", "o/one", env=hub.environment, preexec_fn=small_disk).stderr
    assert hub.inspect("o/one")["layers"] == 6 and hub.fetched[-1] == ("m.gguf", 200_000)
