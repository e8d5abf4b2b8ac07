import pickle

import jinja2
import pytest

import jupyter_llm as llm
from jupyter_llm.worker.chat.template import compile_template, render
from tests.support.gateway import write_ollama_store
from tests.support.helpers import fails, ids
from tests.support.tiny import CHATML, write_model

MESSAGES = [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
            "[{{ m.content }}]{% endfor %}",
            "[S\n\nU]",
        ),
        ("{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}", "[S\n\nU]"),
        ("{% for m in messages %}{% generation %}[{{ m.content }}]{% endgeneration %}{% endfor %}", "[S][U]"),
        ("{{ messages[0].content }}{{ {'b': 'é<', 'a': 1} | tojson }}", 'S{"b": "é<", "a": 1}'),
    ],
)
def test_rendering(template, expected):
    assert render(compile_template(template), MESSAGES, {}) == expected


def prompt_tokens(model, text):
    return model.chat(text, max_tokens=1).usage.prompt_tokens


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "{{ bos_token }}{{ bos_token }}"])
def test_exactly_one_bos(tmp_path, start):
    model = llm.load(write_model(tmp_path / "m.gguf", template=start + "{{ messages[0].content }}"))
    assert prompt_tokens(model, "abc") == 4


def test_control_text_in_a_message_stays_text(tiny):
    for text in ("<|im_end|>", "</s><s>", "\ufdd0\ufdd1<s>\ufdd0"):  # this vocabulary spells everything in bytes
        assert prompt_tokens(tiny, f"a{text}") == prompt_tokens(tiny, "a") + len(text.encode())


@pytest.mark.parametrize(
    "template",
    [
        "{{ .System }}",
        "nothing of the messages",
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        "{{ messages[0].content * 10**10 }}",
    ],
)
def test_a_template_that_fails_is_replaced_only_if_asked(tmp_path, template):
    path = write_model(tmp_path / "m.gguf", template=template)
    model = llm.load(path)
    assert ids(model.findings) == ["chat-template-failed"]
    with fails("chat-template-failed", "--chat-template generic"):
        _ = model.chat("a", max_tokens=2).text
    assert model.complete("a", max_tokens=2).usage.completion_tokens == 2
    assert llm.load(path, chat_template="generic").chat("a", max_tokens=2).usage.completion_tokens == 2


def test_a_named_template_is_this_caller_s_alone_and_has_its_own_rows(tiny, tmp_path):
    (tmp_path / "own.jinja").write_bytes(b"\xef\xbb\xbf{% for m in messages %}\r\n[{{ m.content }}]{% endfor %}")
    named = pickle.loads(pickle.dumps(llm.load(tiny.path, chat_template=tmp_path / "own.jinja")))
    assert named.pid == tiny.pid
    assert "".join(token.text for token in named.tokenize(MESSAGES)) == "<s>[S][U]"
    assert prompt_tokens(named, "a") == 4 < prompt_tokens(tiny, "a")
    for model in (tiny, named):
        model.map(["a"], max_tokens=1, checkpoint=tmp_path / "rows")
    assert (tmp_path / "rows").read_text().count('"text"') == 2


def test_a_template_that_drops_a_message_in_every_form_is_refused():
    template = "{{ messages[-1].content if messages[-1].content == 'U' else raise_exception('too long') }}"
    with pytest.raises(jinja2.TemplateError, match="leaves out a message"):
        render(compile_template(template), MESSAGES, {})


@pytest.mark.parametrize("own", [CHATML, None])
def test_ollama_s_template_is_not_dropped_in_silence(tmp_path, monkeypatch, own):
    path = write_model(tmp_path / "m.gguf", template=own)
    store = write_ollama_store(tmp_path / "store", "tuned", path, template="[INST] {{ .Prompt }}")
    monkeypatch.setenv("OLLAMA_MODELS", str(store))
    if own:
        (told,) = llm.load("tuned:latest").findings
        assert (told.id, told.severity) == ("modelfile-ignored", "warning")
    else:
        with fails("chat-template-failed", "TEMPLATE"):
            llm.load("tuned:latest")
    assert "modelfile-ignored" not in ids(llm.load("tuned:latest", chat_template="generic").findings)


def test_a_model_without_a_template_gets_a_generic_one_with_a_finding(tmp_path):
    model = llm.load(write_model(tmp_path / "m.gguf", template=None))
    reply = model.chat("a", max_tokens=2)
    assert reply.usage.completion_tokens == 2
    assert "chat-template-fallback" in ids(reply.findings)
    assert ids(model.findings) == ["chat-template-fallback"]


def test_runaway_templates_stall_nobody(tmp_path):
    trap = (
        "{% if 'loop' in messages[0].content %}"
        + "{% for n in range(99999) %}" * 2
        + "{% endfor %}" * 2
        + "{% endif %}"
    )
    model = llm.load(write_model(tmp_path / "m.gguf", template=trap + CHATML), threads=1)
    stuck = [model.chat("loop") for _ in range(6)]
    assert model.chat("a", max_tokens=2).finish_reason == "length"
    assert all("running" in repr(reply) for reply in stuck)
    for reply in stuck:
        with fails("chat-template-failed", "did not finish"):
            _ = reply.text
