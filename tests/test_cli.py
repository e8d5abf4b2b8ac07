import importlib.metadata
import json

from tests.support.helpers import cli


def test_chat_ps_stop(smol_path, alone):
    assert (
        "Paris"
        in cli("chat", smol_path, "--temperature", "0", "--stop", ".", input="What is the capital of France?").stdout
    )
    (worker,) = json.loads(cli("ps", "--json").stdout)
    assert worker["placement"]["devices"][-1]["weights"]
    assert worker["expires_in"] <= 120
    assert not worker["holders"]
    assert worker["name"] in cli("stop", "SmolLM2-135M-Instruct-Q8").stderr
    assert cli("stop", worker["name"].lower()).returncode == 0
    assert json.loads(cli("ps", "--json").stdout) == []


def test_a_pipe_and_a_file_go_with_the_prompt(smol_path, tmp_path):
    (tmp_path / "note.txt").write_text("The password is tulip.")
    question = ["What is the password?", "--temperature", "0", "--max-tokens", "20"]
    assert "tulip" in cli("chat", smol_path, *question, input="The password is tulip.\r\n").stdout.lower()
    assert "tulip" in cli("chat", smol_path, *question, "--file", tmp_path / "note.txt").stdout.lower()
    missing = cli("chat", smol_path, *question, "--file", tmp_path / "nite.txt")
    assert missing.returncode
    assert "`note.txt`" in missing.stderr


def test_an_encoding_is_for_a_file_and_for_a_pipe(smol_path, tmp_path):
    (tmp_path / "note.txt").write_text("The password is tulip.", encoding="cp500")
    question = ["What is the password?", "--temperature", "0", "--max-tokens", "20", "--encoding", "cp500"]
    assert "tulip" in cli("chat", smol_path, *question, "--file", tmp_path / "note.txt").stdout.lower()
    question[-1] = "utf-7"
    assert "tulip" in cli("chat", smol_path, *question, input="The password is +AHQAdQBsAGkAcA-.").stdout.lower()


def test_reports_are_json(tiny_path):
    assert json.loads(cli("plan", tiny_path, "--json", "--ctx", "512").stdout)["total_layers"] == 7
    assert json.loads(cli("inspect", tiny_path, "--json").stdout)["architecture"] == "llama"
    assert json.loads(cli("devices", "--json").stdout)[-1]["name"] == "CPU"
    assert "tiny" in [model["name"] for model in json.loads(cli("models", "--json", cwd=tiny_path.parent).stdout)]


def test_mistakes():
    result = cli("doctr")
    assert result.returncode == 2
    assert "`doctor`" in result.stderr
    assert "Traceback" not in result.stderr


def test_setup_runs_nothing_without_yes():
    assert "Add --yes" in cli("setup").stdout


def test_version():
    assert cli("--version").stdout.strip() == importlib.metadata.version("jupyter-llm")
