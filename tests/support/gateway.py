import contextlib
import os
import subprocess
import sys
from types import SimpleNamespace


@contextlib.contextmanager
def gateway(*models):
    """A real `jupyter llm serve`, which lists the folders of these models."""
    environment = {**os.environ, "JUPYTER_LLM_MODELS": os.pathsep.join(str(path.parent) for path in models)}
    command = [sys.executable, "-m", "jupyter_llm", "serve", "--port", "0", "--allow-origin", "http://app.test"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield SimpleNamespace(url=server.stdout.readline().split()[-1], token=server.stdout.readline().split()[-1])
        finally:
            server.terminate()
