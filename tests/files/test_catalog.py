import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jupyter_llm as llm
from jupyter_llm.files import catalog, modelfile
from jupyter_llm.files.resolve import resolve
from tests.support.helpers import fails, ids


@pytest.fixture
def home(tmp_path, tiny_path, monkeypatch):
    def put(name, content=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(tiny_path, path) if content is None else path.write_text(content)

    for name in (
        "work/here.gguf",
        "shared/a/b/course.gguf",
        "shared/here.gguf",
        "shared/mmproj-x.gguf",
        ".lmstudio/models/p/r/studio.gguf",
        "hub/models--o--r/snapshots/1/r-Q4_0.gguf",
        ".ollama/models/blobs/sha256-aa",
    ):
        put(name)
    put("hub/models--o--r/refs/main", "1")
    put("shared/broken.gguf", "<html>")
    put(".ollama/models/blobs/sha256-bb", '{"temperature": 0.2, "stop": ["x"]}')
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{k}", "digest": f"sha256:{d}"}
        for k, d in (("model", "aa"), ("params", "bb"))
    ]
    put(".ollama/models/manifests/registry.ollama.ai/library/qwen2.5/7b", json.dumps({"layers": layers}))
    put(".ollama/models/manifests/registry.ollama.ai/library/torn/latest", "{")
    (tmp_path / "shared/loop").symlink_to(tmp_path / "shared")
    monkeypatch.chdir(tmp_path / "work")
    places = {
        "HOME": "",
        "JUPYTER_LLM_MODELS": "shared",
        "HF_HUB_CACHE": "hub",
        "JUPYTER_LLM_CACHE_DIR": "cache",
        "OLLAMA_MODELS": ".ollama/models",
    }
    for variable, folder in places.items():
        monkeypatch.setenv(variable, str(tmp_path / folder))
    return tmp_path


def test_every_place_is_listed_and_every_name_loads(home):
    found = llm.models()
    good = {"here", str(home / "work/here.gguf"), "course", "studio", "o/r:Q4_0", "qwen2.5:7b"}
    assert {model.name: model.broken for model in found} == dict.fromkeys(good, False) | {
        "broken": True,
        "torn:latest": True,
    }
    assert all(resolve(model.name).path == model.path for model in found if not model.broken)
    assert resolve("QWEN2.5:7B").chat_options.named() == {"temperature": 0.2, "stop": ["x"]}
    assert llm.load("qwen2.5:7b").chat("a", max_tokens=1).finish_reason
    with fails("model-path-unopenable", "`course`"):
        llm.load("cuorse")


def test_headers_are_read_once(home, monkeypatch):
    first = llm.models()
    monkeypatch.setattr(catalog, "check", None)
    assert llm.models() == first


MODELFILE = '''# A comment
from "./here.gguf"
SYSTEM """Be brief.
PARAMETER inside quotes"""
parameter temperature 0
PARAMETER num_ctx 512
PARAMETER num_predict 3
PARAMETER stop "<a>"
PARAMETER stop <b>
PARAMETER mirostat 2
TEMPLATE """{{ .Prompt }}"""
MESSAGE user Hi
MESSAGE Assistant Hello
'''


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_modelfile_is_read(home, encoding):
    (path := home / "work/tutor.Modelfile").write_bytes(MODELFILE.replace("\n", "\r\n").encode(encoding))
    source = resolve(path)
    assert source.chat_options.named() == {
        "system": "Be brief.\nPARAMETER inside quotes",
        "temperature": 0,
        "max_tokens": 3,
        "stop": ["<a>", "<b>"],
    }
    assert (source.name, [m.role for m in source.messages]) == ("tutor", ["user", "assistant"])
    assert "PARAMETER mirostat" in source.findings[0].summary


def test_a_modelfile_applies(home, alone):
    (home / "work/Modelfile").write_text(MODELFILE)
    model = llm.load("Modelfile")
    reply, bare = model.chat("a"), llm.load("here.gguf").chat("a", max_tokens=1)
    assert (model.placement.ctx, reply.usage.completion_tokens, ids(model.findings)) == (512, 3, ["modelfile-ignored"])
    assert reply.usage.prompt_tokens > bare.usage.prompt_tokens + 50


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("SYSTEM x", "no FROM"),
        ("FROM here.gguf\nSYSTME x", "`SYSTEM`"),
        ('FROM here.gguf\n\nSYSTEM """x', "Line 3"),
        ("FROM here.gguf\nPARAMETER top_p high", "top_p"),
    ],
)
def test_modelfile_mistakes(home, text, phrase):
    (home / "work/Modelfile").write_text(text)
    with fails("invalid-argument", phrase):
        llm.load("Modelfile")


@given(st.text().filter(lambda text: '"""' not in text))
def test_quoted_text_is_kept_whole(text):
    assert list(modelfile.parse(f'SYSTEM """{text}"""\nFROM x')) == [("SYSTEM", "", text), ("FROM", "", "x")]
