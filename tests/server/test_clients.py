"""Real clients at their defaults. Each runs in a process of its own, as they patch and configure much on import."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.gateway import gateway, write_ollama_store

CLIENTS = Path(__file__).parent / "clients"
# They bring their own tracing, price lists and caches, which would reach out or write to the home folder.
QUIET = {
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_MODE": "PRODUCTION",  # otherwise it reads any .env file that it finds
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "HF_HUB_OFFLINE": "1",
    "NO_PROXY": "*",
    "no_proxy": "*",
}


@pytest.fixture(scope="module")
def environment(smol_path, embedder_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    litellm = Path(importlib.util.find_spec("litellm").origin).parent
    # The clients name no sampling, so the model's own settings make its answers short and repeatable.
    store = write_ollama_store(folder / "store", "smol", smol_path, temperature=0, num_predict=60)
    with gateway(ollama_store=store) as server:
        yield {
            **os.environ,
            **QUIET,
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_BASE": f"{server.url}/v1",
            "OPENAI_API_KEY": server.token,
            "CHAT_MODEL": "smol",
            "EMBEDDING_MODEL": "all-MiniLM-L6-v2-F16",
            "DSPY_CACHEDIR": str(folder / "dspy"),
            "TIKTOKEN_CACHE_DIR": str(litellm / "litellm_core_utils/tokenizers"),  # it ships OpenAI's vocabularies
        }


@pytest.mark.parametrize("client", ["dspy", "langchain", "litellm", "openai_agents", "pydantic_ai"])
def test_a_client(client, environment):
    command = [sys.executable, CLIENTS / "loopback_only.py", CLIENTS / f"with_{client}.py"]
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
