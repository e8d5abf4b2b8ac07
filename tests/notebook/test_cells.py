"""What cells do to the conversation, its file and the notebook, in a real kernel."""

import json
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jupyter_llm.client.conversation import history_file
from jupyter_llm.client.conversation.history import History, Turn
from jupyter_llm.protocol.messages import TextPart
from tests.support.echo import PAUSE, echo_server
from tests.support.helpers import fails
from tests.support.kernel import Kernel

ANSWERS = Path(__file__).parent / "answers"
REFUSED = """
from typing import Annotated
from pydantic import AfterValidator
Refused = Annotated[bool, AfterValidator(lambda value: int("no"))]
"""


@pytest.fixture(scope="module")
def server():
    with echo_server() as running:
        yield running


@pytest.fixture(scope="module")
def started(server, private_folders):
    kernel = Kernel(env=os.environ | {"JPY_SESSION_NAME": "lesson.ipynb"})
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(started, server):
    started.ok(f"%llm_history --clear\n%config LLMMagics.chat_options = {{}}\n%llm_connect {server.url}")
    return started


def chat(kernel, names):
    for name in names:
        kernel.ok(f"%%chat\n{name}", cell_id=name)


def questions(messages):
    return "".join(message["content"] for message in messages if message["role"] == "user")


def asked(kernel):
    kernel.ok("%llm_history --out messages")
    return questions(kernel.value("messages"))


def saved(path):
    return questions(json.loads(path.read_text())["messages"])


def test_nothing_saved_is_lost(kernel, server, tmp_path):
    path, save = tmp_path / "chat.json", f"%llm_history --save '{tmp_path}/chat.json'"
    for name in "ab":
        chat(kernel, name)
        kernel.ok(save)
    assert saved(path) == "ab"
    assert os.listdir(tmp_path) == ["chat.json"]
    kernel.restart()
    assert "--load" in kernel.run(save).traceback
    assert saved(path) == "ab"
    kernel.ok(f"%llm_connect {server.url}")
    chat(kernel, "c")
    assert "chat.1.json" in kernel.ok(save).shown()
    kernel.ok("%%chat\nC", cell_id="c")
    assert "chat.2.json" in kernel.ok(save).shown()
    assert [saved(tmp_path / f"chat{number}.json") for number in ("", ".1", ".2")] == ["C", "ab", "c"]


@pytest.mark.skipif(os.name == "nt", reason="links, modes and pipes")
def test_saving_goes_through_a_link_and_over_nothing_else(kernel, tmp_path):
    link, target = tmp_path / "link.json", tmp_path / "target.json"
    link.symlink_to(target)
    for name in "ab":
        chat(kernel, name)
        kernel.ok(f"%llm_history --save '{link}'")
        assert stat.S_IMODE(target.stat().st_mode) == {"a": 0o600, "b": 0o640}[name]
        target.chmod(0o640)
    assert link.is_symlink()
    assert saved(target) == "ab"
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name in ("pipe", "loop", "."):
        assert "left alone" in kernel.run(f"%llm_history --save '{tmp_path / name}'").traceback


def test_the_notes_say_what_a_rerun_did(kernel):
    chat(kernel, "abc")
    stop = kernel.once(lambda cell: True, kernel.manager.interrupt_kernel)
    stopped = kernel.run(f"%%chat\n{PAUSE}never", cell_id="a", on_display=stop)
    assert "cancelled" in stopped.shown()
    assert "replaced" not in stopped.shown()
    assert asked(kernel) == "abc"
    assert "replaced" in kernel.ok("%%chat --new\nB", cell_id="b").shown()
    assert asked(kernel) == "B"
    assert "Cells further down have 1 more turn" in kernel.ok("%llm_history").shown()


def test_a_cell_sees_the_turns_above_it_in_the_order_of_first_runs(kernel, server):
    def sent(name, flags=""):
        kernel.ok(f"%%chat {flags}\n{name}", cell_id=name)
        return questions(server.messages)

    assert [sent("a"), sent("b"), sent("c", "--new"), sent("d")] == ["a", "ab", "c", "cd"]
    assert [sent("b"), sent("d"), sent("a"), sent("e")] == ["ab", "cd", "a", "cde"]
    assert [sent("c"), sent("e")] == ["abc", "abcde"]


def test_a_cell_sees_the_turns_above_it_in_the_front_end_s_order(kernel, server):
    def sent(name, notebook):
        kernel.send_outline(name, [{"id": each} for each in notebook])
        chat(kernel, name)
        return questions(server.messages)

    assert [sent(name, "abc") for name in "abc"] == ["a", "ab", "abc"]
    assert [sent("x", "axbc"), sent("c", "axbc")] == ["ax", "axbc"]
    assert [sent("c", "bac"), sent("c", "baxc")] == ["bac", "baxc"]  # moved and deleted, and the deletion undone


def test_a_failed_typed_answer_is_no_turn(kernel, tiny_path, tiny):
    chat(kernel, "ab")
    kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu\n{REFUSED}")
    for flags in ("--regex z{50} --max-tokens 2", "--schema Refused"):
        for out, status in [("", "ok"), ("--out value", "error")]:
            cell = kernel.run(f"%%chat {flags} {out}\nq", cell_id="a")
            assert cell.status == status
            assert "unchanged" in cell.shown()
            assert "replaced" not in cell.shown()
    assert asked(kernel) == "ab"
    kernel.ok("%llm_unload")

    conversation = tiny.conversation()
    conversation.chat("whole", regex="z")
    with fails("answer-incomplete"):
        _ = conversation.chat("cut", regex="z{50}", max_tokens=2).data
    assert questions(conversation.messages) == "whole"


def test_a_system_message_belongs_to_its_turn(kernel, server, tmp_path):
    def system(flags, cell_id):
        kernel.ok(f"%%chat {flags}\nq", cell_id)
        return "".join(message["content"] for message in server.messages if message["role"] == "system")

    assert [system("--system one", "a"), system("", "b"), system("--system two", "c")] == ["one", "one", "two"]
    kernel.ok(f"%llm_history --save '{tmp_path}/h.json'")
    assert [system("", "c"), system("", "a"), system("--system two", "b")] == ["one", "", "two"]
    kernel.ok("%llm_history --undo")
    assert system("", "d") == ""
    kernel.ok("%config LLMMagics.chat_options = {'system': 'default'}")
    assert [system("", "e"), system("--system own", "f"), system("", "g")] == ["default", "own", "own"]
    assert [system("--no-history", "h"), system("", "f")] == ["default", "default"]
    kernel.ok(f"%llm_history --load '{tmp_path}/h.json'")
    assert [system("--send-history", "d"), system("", "c"), system("", "a")] == ["two", "one", "default"]


def test_the_history_keeps_indentation(kernel):
    kernel.ok("%%chat\nif a:\n    b")
    cell = kernel.ok("%llm_history")
    assert cell.shown().count("\nif a:\n    b") == 2
    assert cell.shown("text/html").count("if a:\n    b</pre>") == 2


def test_code_is_added_once(kernel, server):
    def added(answer, cell_id):
        cell = kernel.ok(f"%%chat --format code --out code\n{answer}", cell_id)
        return [payload["text"] for payload in cell.payload], cell.shown()

    fix, code = (ANSWERS / "fix.txt").read_text(), "import foo\nprint(10 / 2)"
    assert added(fix, "a")[0] == added(fix, "b")[0] == added(fix, None)[0] == [code]
    assert added(fix, None)[0] == []
    assert added("x = 1", "a")[0] == ["x = 1"]
    kernel.restart()
    kernel.ok(f"%llm_connect {server.url}")
    cells, shown = added(fix, "a")
    assert not cells
    assert "no copy" in shown
    assert kernel.value("code") == code
    cells, shown = added("I cannot help.", "c")
    assert not cells
    assert "no Python" in shown
    assert "cut short" in added("```python\nprint(1,", "c")[1]


def test_the_cell_made_of_a_cut_answer_says_so(kernel, tiny_path):
    kernel.ok(f"%llm_load '{tiny_path}' --gpu cpu")
    cell = kernel.ok("%%chat --format code --regex 'x = 1{50}' --max-tokens 8\nq")
    kernel.ok("%llm_unload")
    code, note = cell.payload[0]["text"].splitlines()
    assert code.startswith("x = 1")
    assert note == "# The answer was cut here, so this code may be incomplete."
    assert "may be incomplete" in cell.shown()


@pytest.mark.parametrize(
    "slip",
    [
        "%%caht --error\nWhy",
        "%chat --error",
        "%chat --error\nWhat's wrong here",
        "# Ask\n%%chat --error\nWhat's wrong here",
        "chat --error\nWhy is that",
        "%llm_lod",
        "x = 1\n%llm_load --gup 0",
    ],
)
def test_a_mistyped_magic_leaves_the_error(kernel, server, slip):
    kernel.run("{}['wanted']")
    assert kernel.run(slip).status == "error"
    kernel.ok("%%chat --error")
    assert "KeyError: 'wanted'" in server.messages[-1]["content"]


def test_our_error_under_another_magic_is_the_user_s_own(kernel, server):
    kernel.run("%%time\nimport jupyter_llm\njupyter_llm.load('nowhere.gguf')")
    kernel.ok("%%chat --error")
    assert "model-path-unopenable" in server.messages[-1]["content"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("%%chat --choices a, b", '`--choices "a, b"`'),
        ("%%chat --system Be brief", '`--system "Be brief"`'),
        ("%%chat --system=Be very brief --seed 1", '`--system "Be very brief"`'),
        ("%%chat echo -c my notes", '`-c "my notes"`'),
        ("%%llm_map df --file my notes.txt --out x", "no option"),
        ("%%llm_map df --choices a , b --out x", '`--choices "a , b"`'),
        ("%llm_load --gpu 0, 1", '`--gpu "0, 1"`'),
        ("%%chat --seed 1 eco", "Fix: Did you mean `echo`"),
        ("%%chat --system 'Be brief' eco", "Fix: Did you mean `echo`"),
    ],
)
def test_quotes_are_suggested(kernel, line, advice):
    assert advice in kernel.run(f"{line}\nq").traceback


def test_the_default_model_is_of_the_kind_needed(kernel, embedder_path):
    kernel.ok(
        f"%llm_load '{embedder_path}' --name vectors --gpu cpu\nimport pandas\ndf = pandas.DataFrame({{'a': [1]}})"
    )
    assert "echo · " in kernel.ok("%%chat\nq").shown()
    kernel.ok("%%llm_map df --out rows\nrow {{a}}")
    assert kernel.value("list(rows)") == ["row 1"]
    assert "hello" in kernel.ok("%%llm_tokens\nHello").shown()
    assert "embedding model" in kernel.run("%%chat vectors\nq").traceback
    assert kernel.complete("%%chat ") == ["%%chat echo"]
    assert "%llm_unload vectors" in kernel.complete("%llm_unload v")
    kernel.ok("%llm_unload echo")
    for line in ("%%chat", "%%llm_tokens --score"):
        assert "only for embedding or reranking: vectors" in kernel.run(f"{line}\nq").traceback
    assert "choices" in kernel.run("%%llm_map df --out rows\nrow {{a}}").traceback  # which an embedder can give
    assert "Unloaded vectors" in kernel.ok("%llm_unload").shown()


@pytest.mark.parametrize(
    ("typed", "rest"),
    [
        ("%%chat --temp", "erature"),
        ("%%chat --seed 1 ec", "ho"),
        ("%%chat echo --format c", "ode"),
        ("%%chat --format=j", "son"),
        ("%%chat --think h", "igh"),
        ("%%chat --tool-choice ", "required"),
        ("%%chat --tools lamp,l", "amp"),
        ("%%chat -c s", "ide"),
        ("%%chat --file pyproject.t", "oml"),
        ("%%llm_map fr", "ame"),
        ("%%llm_map frame --truth ", "label"),
        ("%llm_load --kv-type q8", "_0"),
        ("%llm_load --gpu c", "pu"),
        ("%llm_load --quant Q6", "_K"),
        ("x = 1\n%llm_plan SmolLM2-135M-Instruct-Q", "8_0"),
        ("%llm_history --sa", "ve"),
        ("%llm_setup --backend v", "ulkan"),
    ],
)
def test_tab(kernel, smol_path, typed, rest):
    kernel.ok("import pandas\nframe = pandas.DataFrame({'label': []})\ndef lamp(): pass")
    kernel.ok("%%chat -c side\nq")
    assert typed + rest in kernel.complete(typed)


def test_turns_reach_a_new_server_only_when_the_user_says_so(kernel, server, tiny_path):
    kernel.ok(f"%llm_load '{tiny_path}'")
    kernel.ok("%%chat --regex ok\nS", "local")
    server.messages = None
    kernel.ok(f"%llm_connect {server.url}")
    assert "--send-history" in kernel.run("%%chat\na", "a").traceback
    assert server.messages is None
    kernel.ok("%%chat -c apart\nx", "x")
    assert questions(server.messages) == "x"
    kernel.ok("%%chat --send-history\na", "a")
    chat(kernel, "b")
    assert questions(server.messages) == "Sab"
    with echo_server() as another:
        kernel.ok(f"%llm_connect {another.url}")
        assert "3 turns" in kernel.run("%%chat\nc", "c").traceback
        kernel.ok("%%chat --new\nc", "c")
        assert questions(another.messages) == "c"


def test_simultaneous_saves_lose_no_conversation(tmp_path):
    together = threading.Barrier(4)

    def save(path, name):
        together.wait()
        history_file.save(History(turns=[Turn((TextPart(name),), "answer")]), path)

    with ThreadPoolExecutor(4) as pool:
        for attempt in range(40):
            folder = tmp_path / str(attempt)
            folder.mkdir()
            list(pool.map(save, [folder / "chat.json"] * 4, "abcd"))
            assert sorted(map(saved, folder.iterdir())) == list("abcd")
