import pytest

import jupyter_llm as llm
from jupyter_llm.worker.chat.template import compile_template, render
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
        None,
        "{{ .System }}",
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        "{{ messages[0].content * 10**10 }}",
    ],
)
def test_an_unusable_template_falls_back_with_a_finding(tmp_path, template):
    model = llm.load(write_model(tmp_path / "m.gguf", template=template))
    reply = model.chat("a", max_tokens=2)
    assert reply.usage.completion_tokens == 2 and "chat-template-fallback" in ids(reply.findings)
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
