"""Downloads, with the real client against a local stand-in for the hub."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import threading
import types
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

import jupyter_llm as llm
from jupyter_llm.client.session import Session
from jupyter_llm.files import catalog
from jupyter_llm.files import hub as hub_module
from jupyter_llm.files.check import check
from jupyter_llm.files.hub import download, store
from jupyter_llm.files.resolve import resolve
from jupyter_llm.notebook.widgets import model_table
from jupyter_llm.notebook.widgets.picker import Picker
from notebooks.staging import split
from tests.support.helpers import cli, eventually, fails, ids, limit_files_to, posix_only, reporting_to
from tests.support.kernel import Kernel
from tests.support.seeing import write_seeing_model
from tests.support.tiny import write_model

LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "max_position_embeddings": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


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
        server.asked.append(path)
        if f"{self.command} {path}" == server.hangs_on:
            server.hung.release()
            server.released.wait()
        if path == "/xet-token":
            server.granting.wait(60)
            grant = {"X_Xet_Cas_Url": server.xet_store, "X_Xet_Access_Token": "t", "X_Xet_Token_Expiration": 1 << 33}
            return self.answer(200 if server.xet_store else 403, **grant)
        if server.faults.get(f"{self.command} {path}"):
            fault = server.faults[f"{self.command} {path}"].pop(0)
            return fault and self.answer(fault, RateLimit='"api";r=0;t=0')
        repo, revision, name = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/\w+/([^/]+))?/?(.*)", path).groups()
        if repo not in server.repos:
            return self.answer(404, X_Error_Code="RepoNotFound")
        commit = server.commits.get(urllib.parse.unquote(revision or "main"), revision)
        if commit not in server.commits.values():
            return self.answer(404, X_Error_Code="RevisionNotFound")
        repo = f"{repo}@{commit}" if f"{repo}@{commit}" in server.repos else repo
        if not name:
            return self.answer(
                200, json.dumps({"id": repo, "siblings": [{"rfilename": n} for n in server.repos[repo]]}).encode()
            )
        if repo == "o/gated":
            return self.answer(403, X_Error_Code="GatedRepo")
        data = server.repos[repo][name]
        identity = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X_Repo_Commit": commit}
        if name in server.sizes:
            identity["X_Linked_Size"] = server.sizes[name]
        if server.xet_hash:
            identity |= {"X_Xet_Hash": server.xet_hash, "X_Xet_Refresh_Route": f"{server.url}/xet-token"}
        ranged = "Range" in self.headers and server.takes_ranges
        first, last = self.headers["Range"][6:].split("-") if ranged else ("0", "")
        body = data[int(first) : int(last or len(data)) + 1]
        if self.command == "GET":
            server.fetched.append((name, int(first)))
            server.sent += len(body)
        cut = server.cut and max(0, min(server.cut, server.stalls_at - int(first)))
        return self.answer(206 if ranged else 200, server.tamper(body), cut, **identity)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def checkpoint(config, *without):
    files = {"config.json": json.dumps(config).encode(), "tokenizer.json": b"{}", "model.safetensors": b"large"}
    return {name: data for name, data in files.items() if name not in without}


@pytest.fixture
def hub(tiny_path, tmp_path, monkeypatch):
    """This process, and those that it starts, see it as the hub, and have caches of their own."""
    server, data = ThreadingHTTPServer(("127.0.0.1", 0), Hub), tiny_path.read_bytes()
    parts = {f"Q8_0/{part.name}": part.read_bytes() for part in split(tiny_path, tmp_path / "parts")}
    heads = dict.fromkeys(["mtp-m-Q4_K_M.gguf", "MTP/m-Q8_0-MTP.gguf", "eagle3-m-F16.gguf", "dflash-m.gguf"], b"head")
    server.repos = {
        "o/many": {"m-Q4_K_M.gguf": data, "m-Q4_K_S.gguf": b"other", **parts, **heads},
        "o/no-default": {"m-Q4_K_S.gguf": data, "m-Q5_K_S.gguf": data, **heads},
        "o/dynamic": {"m-UD-Q4_K_XL.gguf": data, "m-UD-Q8_0.gguf": data, "m-Q8_0.gguf": data + bytes(32)},
        "o/heads": heads,
        "o/one": {"m.gguf": data},
        f"o/one@{'b' * 40}": {"m.gguf": data + bytes(32)},
        f"o/one@{'c' * 40}": {"m.gguf": data + bytes(64)},
        "o/gated": {"m.gguf": data},
        "o/t5": checkpoint({"model_type": "t5"}),
        "o/yarn": checkpoint(LLAMA | {"rope_scaling": {"type": "yarn"}}),
        "o/gelu": checkpoint(LLAMA | {"hidden_act": "gelu"}),
        "o/judge": checkpoint(LLAMA | {"architectures": ["LlamaForSequenceClassification"]}),
        "o/wordless": checkpoint(LLAMA, "tokenizer.json"),
        "o/unpooled": checkpoint(LLAMA | {"model_type": "bert"}),
        "o/llama": checkpoint(LLAMA),
    }
    server.asked, server.fetched, server.sent = [], [], 0
    server.cut, server.tamper, server.takes_ranges, server.sizes = None, bytes, True, {}
    server.faults, server.stalls_at = {}, 400_000
    server.commits = {"main": "a" * 40, "v1": "b" * 40, "refs/pr/3": "c" * 40}
    server.xet_hash, server.xet_store, server.granting = None, "", threading.Event()
    server.granting.set()
    server.hangs_on, server.hung, server.released = None, threading.Semaphore(0), threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.handle_error = lambda *_: None  # a client that has read enough hangs up
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("JUPYTER_LLM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    server.pull = lambda source, **more: json.loads(cli("pull", source, "--json", env=os.environ | more).stdout)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.granting.set()
    server.released.set()
    server.shutdown()


def test_only_the_chosen_quantisation_is_fetched_and_then_works_offline(hub):
    assert len(check(llm.pull("o/many:q8_0").path).parts) == 3
    assert [name[:5] for name, _ in hub.fetched] == ["Q8_0/"] * 3
    hub.asked.clear()
    assert llm.inspect("o/many:Q8_0").layers == llm.inspect("O/Many").layers == 6
    assert not hub.asked
    refusal = hub.pull("o/many:Q4_K_M", HF_HUB_OFFLINE="1")["error"]
    assert refusal["id"] == "hub-unreachable"
    assert "Q8_0" in refusal["evidence"]


def test_a_repositorys_projector_is_planned_fetched_and_removed_with_its_last_model(hub, tmp_path, alone):
    model = write_seeing_model(tmp_path / "seer").read_bytes()
    projector = next(tmp_path.glob("seer/mmproj*")).read_bytes()
    files = {"m-Q4_K_M.gguf": model, "Q8_0/m-Q8_0.gguf": model + bytes(32), "mmproj-F32.gguf": b"larger"}
    hub.repos["o/seer"] = files | {"mmproj-F16.gguf": projector}
    assert llm.plan("o/seer", gpu="cpu").projector == "CPU"
    assert not list(tmp_path.glob("hf/**/*.gguf"))
    llm.pull("o/seer:Q4_K_M")
    assert llm.pull("o/seer:Q8_0").disk == len(model) + 32 + len(projector)
    hub.asked.clear()
    seer = llm.load("o/seer:Q8_0", gpu="cpu")
    assert seer.placement.projector == "CPU"
    assert not hub.asked
    seer.unload()
    assert "Kept the projector" in llm.remove("o/seer:Q8_0").kept[0]
    assert llm.remove("o/seer:Q4_K_M").freed == len(model) + len(projector)
    assert llm.load(shutil.copy(tmp_path / "seer/seer.gguf", tmp_path), projector="o/seer").placement.projector
    with fails("hub-not-found", "no projector"):
        llm.load(tmp_path / "seer.gguf", projector="o/one")


def test_an_adapter_can_be_named_by_its_repository(hub, tmp_path):
    files = {"adapter_config.json": b'{"peft_type": "IA3"}', "adapter_model.safetensors": b"small"}
    hub.repos["o/tuned"] = files | {"optimizer.safetensors": b"large"}
    with fails("adapter-unusable", "IA3"):
        llm.load("o/one", adapter="o/tuned")
    assert {name for name, _ in hub.fetched} == {"m.gguf", *files}


@pytest.mark.parametrize("call", [llm.pull, llm.inspect])
@pytest.mark.parametrize(
    ("source", "cause", "phrase"),
    [
        ("o/no-default", "model-ambiguous", "It has: Q4_K_S, Q5_K_S\n"),
        ("o/many:Q4_K", "hub-not-found", "Did you mean"),
        ("o/many:F16", "hub-not-found", "It has: Q8_0, Q4_K_M, Q4_K_S\n"),
        ("o/many:mtp-m-Q4_K_M.gguf", "not-a-model", "draft head"),
        ("o/heads", "not-a-model", "draft heads"),
        ("o/none", "hub-not-found", "o/none"),
        ("o/gated", "hub-gated", "hf auth login"),
        ("o/t5", "conversion-unsupported", "GGUF"),
        ("o/yarn", "conversion-unsupported", "yarn"),
        ("o/gelu", "conversion-unsupported", "gelu"),
        ("o/judge", "conversion-unsupported", "classifier"),
        ("o/wordless", "conversion-unsupported", "tokenizer.json"),
        ("o/unpooled", "conversion-unsupported", "pooling"),
    ],
)
def test_refusals_come_before_any_large_download(hub, call, source, cause, phrase):
    with fails(cause, phrase):
        call(source)
    assert {name for name, _ in hub.fetched} <= {"config.json"}


def test_with_no_quantisation_named_the_default_is_taken_and_said(hub, alone):
    for result in (llm.inspect("o/many"), llm.plan("o/many"), llm.pull("o/many"), llm.load("o/many")):
        (said,) = [found for found in result.findings if found.id == "quant-chosen"]
        assert "Q4_K_M was taken" in said.summary
    assert {name for name, _ in hub.fetched} == {"m-Q4_K_M.gguf"}
    assert not llm.pull("o/many", quant="q4_k_m").findings
    assert not llm.pull("o/one").findings


def test_a_dynamic_quantisation_is_found_without_its_prefix_unless_there_is_a_plain_one(hub):
    assert llm.pull("o/dynamic:Q4_K_XL").name == "o/dynamic:UD-Q4_K_XL"
    hub.asked.clear()
    assert ids(llm.pull("o/dynamic", quant="Q4_K_XL").findings) == ["quant-chosen"]
    assert not hub.asked
    assert [llm.pull(f"o/dynamic:{quant}").path.stem for quant in ("UD-Q8_0", "Q8_0")] == ["m-UD-Q8_0", "m-Q8_0"]


@pytest.mark.parametrize("source", ["o/one", "o/many:Q8_0"])
def test_headers_alone_give_the_same_description_and_plan(hub, tmp_path, source):
    def plan():
        return [(device.weights, device.kv, device.compute) for device in llm.plan(source, ctx=512).devices]

    info = llm.inspect(source)
    assert hub.sent <= len(info.parts) * 256 * 1024 < info.size / 4
    planned = plan()
    assert not list(tmp_path.glob("[hc]*/**/*.gguf"))
    assert not [m for m in llm.models() if m.name.startswith("o/")]
    assert llm.pull(source).size == info.size
    local = llm.inspect(source)
    assert (local.metadata, local.tensors, plan()) == (info.metadata, info.tensors, planned)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_long_header_is_read_in_a_few_requests(hub, tmp_path, takes_ranges):
    path = write_model(tmp_path / "long.gguf", metadata={"words": [f"word {n}" for n in range(90_000)]})
    hub.repos["o/long"], hub.takes_ranges = {"m.gguf": path.read_bytes()}, takes_ranges
    assert llm.inspect("o/long").tensors == llm.inspect(path).tensors
    assert len(hub.fetched) <= 5


@posix_only
def test_a_model_larger_than_the_machine_is_judged_from_a_stand_in_that_never_loads(hub, tmp_path):
    path = write_model(tmp_path / "huge.gguf", hollow="Q8_0", width=16384, heads=128, feed_forward=262144, layers=300)
    with path.open("rb") as file:
        hub.repos["o/huge"], hub.sizes["m.gguf"] = {"m.gguf": file.read(1 << 20)}, path.stat().st_size
    path.unlink()
    assert "system-ram-insufficient" in ids(llm.plan("o/huge", gpu="cpu").findings)
    with resolve("o/huge", headers_only=True).for_dry_run() as info:
        (stand_in,) = info.parts
        assert stand_in.stat().st_size > 1 << 40
        assert stand_in.stat().st_blocks * 512 < 1 << 20
        (tmp_path / "link.gguf").symlink_to(stand_in)
        for source in (stand_in, stand_in.parent, tmp_path / "link.gguf"):
            with fails("not-a-model", "stand-in"):
                llm.load(source)
    assert not stand_in.parent.exists()


def test_a_broken_file_on_the_hub_is_refused_from_its_header(hub):
    hub.repos["o/one"]["m.gguf"] = hub.repos["o/one"]["m.gguf"][:1_000_000]
    with fails("truncated-file"):
        llm.plan("o/one")


def test_a_broken_download_resumes_in_a_later_process(hub, tiny_path):
    hub.cut = 100_000
    assert hub.pull("o/one")["error"]["id"] == "hub-unreachable"
    assert "unfinished download from o/one" in str(llm.models())
    hub.cut, hub.fetched = None, []
    assert hub.pull("o/one")["size"] == tiny_path.stat().st_size
    assert hub.fetched == [("m.gguf", 400_000)]


@pytest.mark.parametrize(
    ("asking", "faults"),
    [
        ("GET /api/models/o/one", [503, None]),
        ("HEAD /o/one/resolve/main/m.gguf", [429]),
        ("GET /o/one/resolve/main/m.gguf", [None, 503]),
    ],
)
def test_a_passing_fault_of_the_hub_does_not_end_a_download(hub, tiny_path, asking, faults):
    """None is a connection that closes with no answer."""
    hub.faults[asking] = faults
    hub.cut, hub.stalls_at = 50_000, 1 << 40
    assert llm.pull("o/one").path.read_bytes() == tiny_path.read_bytes()
    assert not hub.faults[asking]


def test_a_hub_that_stays_busy_is_not_blamed_on_the_disk(hub, monkeypatch):
    waits = []
    monkeypatch.setattr(huggingface_hub.utils._http, "time", types.SimpleNamespace(sleep=waits.append))
    hub.faults["GET /o/one/resolve/main/m.gguf"] = [429] * 6
    with fails("hub-unreachable", "429"):
        llm.pull("o/one")
    assert waits == [1] * 5  # as its header says, and not doubling


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("o/r@v1.0", ("o/r@v1.0", None)),
        ("o/r@main:Q8_0", ("o/r", "Q8_0")),
        ("o/r@refs/pr/3:Q8_0", ("o/r@refs/pr/3", "Q8_0")),
        ("o/r@team/new", ("o/r@team/new", None)),
        ("hf://o/r@v1/Q8_0/m.gguf", ("o/r@v1", "Q8_0/m.gguf")),
        ("https://huggingface.co/o/r/tree/main", ("o/r", None)),
        ("https://huggingface.co/o/r/tree/refs%2Fpr%2F3/Q8_0/", ("o/r@refs/pr/3", "Q8_0")),
        ("https://huggingface.co/o/r/blob/v1/a%20b.gguf", ("o/r@v1", "a b.gguf")),
        ("hf.co/o/r/resolve/refs/pr/3/x.gguf?download=true", ("o/r@refs/pr/3", "x.gguf")),
        ("o/r@../../x", None),
        ("o/r@v1/../x:Q8_0", None),
        ("scans/me@work.gguf", None),
    ],
)
def test_the_ways_to_name_a_revision(source, expected):
    assert hub_module.parse(source) == expected


@pytest.mark.parametrize("pin", ["v1", "b" * 40])
@pytest.mark.parametrize("pinned_first", [True, False])
def test_a_pinned_model_and_main_never_stand_in_for_each_other(hub, tiny_path, pin, pinned_first, alone):
    size = tiny_path.stat().st_size
    wanted = {"o/one": size, f"o/one@{pin}": size + 32, "o/one@refs/pr/3": size + 64}
    for source in sorted(wanted, reverse=pinned_first):
        assert llm.inspect(source).size == llm.pull(source).path.stat().st_size == wanted[source]
    hub.asked.clear()
    assert {source: resolve(source).path.stat().st_size for source in wanted} == wanted
    assert not hub.asked
    assert {model.name for model in llm.models() if model.name.startswith("o/")} == {f"{each}:m" for each in wanted}
    assert llm.remove("o/one").freed == size
    assert llm.load(f"o/one@{pin}").path.stat().st_size == size + 32
    assert not hub.asked
    with fails("hub-not-found", "no revision v2"):
        llm.pull("o/one@v2")


def test_a_model_stays_cached_when_main_moves_on(hub):
    first = llm.pull("o/many:Q4_K_M").path
    hub.commits["main"] = "d" * 40
    llm.pull("o/many:Q8_0")
    hub.asked.clear()
    assert resolve("o/many:Q4_K_M").path == first
    assert not hub.asked


def test_another_program_s_pin_is_not_taken_for_main(hub, tiny_path, tmp_path):
    huggingface_hub.hf_hub_download("o/one", "m.gguf", revision="b" * 40, cache_dir=tmp_path / "hf/hub")
    assert f"o/one@{'b' * 40}:m" in hub.pull("o/one", HF_HUB_OFFLINE="1")["error"]["evidence"]
    assert llm.pull("o/one").path.read_bytes() == tiny_path.read_bytes()


def test_a_split_that_lacks_a_part_is_completed(hub):
    parts = check(llm.pull("o/many:Q8_0").path).parts
    parts[2].resolve().unlink()
    parts[2].unlink()
    hub.fetched.clear()
    assert check(llm.pull("o/many:Q8_0").path).parts == parts
    assert len(hub.fetched) == 1


def test_a_corrupt_download_is_not_kept(hub, tiny_path):
    hub.tamper = lambda data: data[:-1] + b"!"
    with fails("truncated-file", "checksum"):
        llm.pull("o/one")
    hub.tamper = bytes
    assert llm.pull("o/one").path.read_bytes() == tiny_path.read_bytes()


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert [hub_module.parse(text) for text in ("models/typo", "other/typo.gguf", "./a/b", "/a/b")] == [None] * 4
    assert hub_module.parse("https://huggingface.co/a/b/blob/main/c.gguf") == ("a/b", "c.gguf")


def test_processes_that_ask_together_download_once(hub):
    with ThreadPoolExecutor() as pool:
        assert [pulled["name"] for pulled in pool.map(hub.pull, ["o/one"] * 4)] == ["o/one:m"] * 4
    assert hub.fetched == [("m.gguf", 0)]


def test_a_download_that_cannot_be_written_says_so_and_resumes(hub):
    def small_disk():
        limit_files_to(200_000)

    assert "cannot-write" in cli("pull", "o/one", preexec_fn=small_disk).stderr
    assert check(llm.pull("o/one").path).layers == 6
    assert hub.fetched[-1] == ("m.gguf", 200_000)


@pytest.fixture
def xet(hub, tiny_path, tmp_path, monkeypatch):
    """The real Xet client, on a store in a folder."""
    hf_xet = pytest.importorskip("hf_xet")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.xet_store = f"local://{tmp_path / 'xet'}"
    with hf_xet.XetSession().new_upload_commit(endpoint=hub.xet_store) as commit:
        upload = commit.start_upload_bytes(tiny_path.read_bytes())
    hub.xet_hash = upload.result().xet_info.hash


def test_xet_resumes_what_plain_http_began(hub, xet, tiny_path, caplog):
    store, hub.xet_store, hub.cut = hub.xet_store, "", 100_000
    with fails("hub-unreachable"):
        llm.pull("o/one")
    assert "Xet failed" in caplog.text
    hub.xet_store, hub.fetched, fractions = store, [], []
    path = reporting_to(
        lambda stage, done: stage.startswith("Downloading") and fractions.append(done), resolve, "o/one"
    ).path
    assert path.read_bytes() == tiny_path.read_bytes()
    assert not hub.fetched
    assert min(filter(None, fractions)) >= 400_000 / path.stat().st_size
    assert fractions[-1] == 1


def test_a_silent_xet_transfer_can_be_stopped(hub, xet):
    def stop(stage, fraction):
        if "/xet-token" in hub.asked:
            raise KeyboardInterrupt

    hub.granting.clear()
    with pytest.raises(KeyboardInterrupt):
        reporting_to(stop, resolve, "o/one")
    hub.granting.set()
    eventually(lambda: "jupyter-llm download" not in [thread.name for thread in threading.enumerate()])
    assert check(llm.pull("o/one").path).layers == 6
    assert not hub.fetched


def test_a_file_too_large_for_plain_http_asks_for_xet(hub, xet, monkeypatch):
    monkeypatch.setattr(download, "_LARGEST_PLAIN", 1000)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    with fails("hub-unreachable", "hf-xet"):
        llm.pull("o/one")
    assert not hub.fetched


@pytest.fixture
def picker(hub, tmp_path, monkeypatch, alone):
    """It lists nothing but what the stand-in has given it."""
    entries = catalog.entries
    monkeypatch.setattr(catalog, "entries", lambda: [e for e in entries() if e.origin == catalog.HUB_CACHE])
    rows = [model_table.Row(repo, repo, "chat", "", "", "") for repo in ("o/gated", "o/one")]
    monkeypatch.setattr(model_table, "RECOMMENDED", rows)
    with contextlib.closing(Picker(Session())) as picker:
        yield picker


def test_the_picker_plans_the_user_s_choice_and_downloads_nothing(hub, picker, tmp_path):
    eventually(lambda: "Load fetches" in picker.plan.value)
    assert not hub.asked
    picker.model.value = "o/one"
    eventually(lambda: "Load downloads m:" in picker.plan.value)
    hub.asked.clear()
    picker.context.value = 1024
    eventually(lambda: "context 1,024" in picker.plan.value)
    assert not hub.asked
    for repository, shown in {"o/many": "Q4_K_M was taken", "o/yarn": "yarn rotary", "o/llama": "Load fetches"}.items():
        picker.repository.value = repository
        eventually(lambda shown=shown: shown in picker.plan.value)
        with picker.lock:
            assert picker.load.disabled == (repository == "o/yarn")
    assert not list(tmp_path.glob("hf/**/*.gguf"))
    assert not list(tmp_path.glob("hf/**/*.safetensors"))


def test_a_model_that_the_picker_has_downloaded_stays_chosen_in_its_new_row(picker):
    picker.model.value = "o/one"
    picker.load.click()
    eventually(lambda: [row.badge for row in picker.model.rows] == ["fits"])
    eventually(lambda: "now talks to this model" in picker.plan.value and picker.load.disabled)


@pytest.mark.parametrize(
    ("repository", "hangs_on"),
    [
        ("o/one", "GET /api/models/o/one"),
        ("o/one", "HEAD /o/one/resolve/main/m.gguf"),
        ("o/one", "GET /o/one/resolve/main/m.gguf"),
        ("o/llama", "GET /o/llama/resolve/main/config.json"),
    ],
)
def test_a_hub_that_hangs_holds_up_neither_cancel_nor_the_next_choice(hub, picker, monkeypatch, repository, hangs_on):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 600)
    hub.hangs_on = hangs_on
    picker.repository.value = repository
    assert hub.hung.acquire(timeout=60)
    picker.repository.value = "o/many"
    eventually(lambda: "Load downloads" in picker.plan.value, 20)  # before the request's own limit of 30 s

    picker.repository.value = repository
    picker.load.click()
    eventually(lambda: "Asking" in picker.result.value or "Downloading" in picker.result.value)
    picker.cancel.click()
    eventually(lambda: "Cancelled" in picker.result.value and not picker.load.disabled, 20)
    with store.lock(repository, lambda holder: pytest.fail("the repository is still locked")):
        pass


def test_pull_and_remove_in_a_kernel_and_a_terminal(hub, tmp_path, alone):
    kernel = Kernel()
    try:
        assert "Q4_K_M was taken" in kernel.ok("%llm_pull o/many --out pulled").shown()
        kernel.ok("%llm_load {pulled.name}")
        assert "model-in-use" in kernel.run("%llm_remove o/many").traceback
        assert "model-in-use" in cli("rm", "o/many:Q4_K_M").stderr
        kernel.ok("%llm_unload")
        assert "freed 3.7 MiB" in kernel.ok("%llm_remove o/many --out gone").shown()
        assert kernel.value("gone.freed == pulled.size")
    finally:
        kernel.close()
    size = llm.pull("o/many:Q8_0").size
    assert json.loads(cli("rm", "o/many:Q8_0", "--json").stdout)["freed"] == size
    assert not list(tmp_path.glob("hf/hub/models--*"))


def test_only_what_we_downloaded_is_removed(hub, alone):
    theirs = Path(huggingface_hub.hf_hub_download("o/many", "m-Q4_K_M.gguf", cache_dir=os.environ["HF_HOME"] + "/hub"))
    llm.pull("o/many:Q4_K_M")
    ours = llm.pull("o/many:Q8_0").path
    with fails("model-not-removable"):
        llm.remove("o/many:Q4_K_M")
    llm.remove("o/many:Q8_0")
    assert theirs.exists()
    assert not ours.exists()
