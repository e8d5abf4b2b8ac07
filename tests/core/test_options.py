import math
from pathlib import Path

import numpy as np
import pytest

from jupyter_llm.core import options
from jupyter_llm.core.flags import Parser
from jupyter_llm.core.options.declaration import validate
from jupyter_llm.core.options.parse import split_endpoint
from jupyter_llm.core.storage import locked, read_text
from tests.support.helpers import fails

EVERY = options.LOAD | options.CHAT | options.MAP


@pytest.mark.parametrize(
    ("name", "given", "parsed"),
    [
        ("gpu", 0, ["0"]),
        ("gpu", " 0, 2", ["0", "2"]),
        ("gpu", "CPU", "cpu"),
        ("gpu", [1, "GPU-ab12"], ["1", "GPU-ab12"]),
        ("ctx", "4_096", 4096),
        ("ctx", np.int64(512), 512),
        ("kv_type", "Q8_0", "q8_0"),
        ("quant", "q4_k_m", "Q4_K_M"),
        ("keep_alive", "1h30m", 5400),
        ("keep_alive", 90, 90),
        ("keep_alive", -1, math.inf),
        ("gpu_layers", "all", -1),
        ("tensor_split", "3,1", [0.75, 0.25]),
        ("stop", "a,b", ["a,b"]),
        ("choices", "a (b), c (d)", ["a (b)", "c (d)"]),
        ("choices", '["a,b", 1]', ["a,b", 1]),
        ("checkpoint", "rows.jsonl", Path("rows.jsonl")),
    ],
)
def test_ordinary_spellings(name, given, parsed):
    assert validate(EVERY, {name: given}) == {name: parsed}


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("gpu", True),
        ("gpu", "0,0"),
        ("gpu", ""),
        ("gpu", -1),
        ("ctx", 0),
        ("ctx", 1.5),
        ("ctx", True),
        ("stop", ""),
        ("temperature", "nan"),
        ("top_p", 2),
        ("keep_alive", "soon"),
        ("rpc", "host"),
        ("rpc", "localhost:1,127.0.0.1:1"),
        ("mlock", "no"),
        ("schema", "[1]"),
        ("tools", ["print"]),
        ("tensor_split", "0,0"),
    ],
)
def test_bad_values_are_named(name, given):
    with fails("invalid-argument", f"`{name}`"):
        validate(EVERY, {name: given})


def test_unknown_names_get_the_nearest():
    with fails("invalid-argument", "`gpu_layers`"):
        validate(EVERY, {"n_gpu_layers": 3})
    with fails("invalid-argument", "`--temperature`"):
        Parser("x").declare(EVERY).read(["--temp", "1"])


def test_flags_take_underscores_and_dashed_values():
    words = ["--Max_Tokens", "3", "--stop", "---", "--stop=b", "--no-think"]
    assert Parser("x").declare(EVERY).read(words).options == {"max_tokens": "3", "stop": ["---", "b"], "think": False}


@pytest.mark.parametrize(
    ("words", "think"), [(["--think", "High", "x"], "high"), (["--think=low", "x"], "low"), (["--think", "x"], True)]
)
def test_think_takes_only_a_level_as_its_value(words, think):
    parser = Parser("x").declare(EVERY)
    parser.add_argument("prompt")
    arguments = parser.read(words)
    assert (arguments.prompt, EVERY["think"].parse(arguments.options["think"])) == ("x", think)


def test_budgets():
    assert split_endpoint("LocalHost:80=1.5GiB") == ("127.0.0.1:80", 3 << 29)
    assert split_endpoint("a:1=2GB") == ("a:1", 2_000_000_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_files_in_any_encoding(tmp_path, encoding):
    (tmp_path / "f").write_bytes("FROM modèle\r\nx".encode(encoding))
    assert read_text(tmp_path / "f", 100) == "FROM modèle\nx"


def test_a_lock_timeout_names_the_holder(tmp_path):
    with locked(tmp_path / "a.lock"), fails("lock-timeout", "which process "), locked(tmp_path / "a.lock", 0.1):
        pass
