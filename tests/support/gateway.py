import contextlib
import http.client
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace


@contextlib.contextmanager
def gateway(*models, ollama_store=None):
    """A real `jupyter llm serve`, which lists the folders of these models."""
    environment = {**os.environ, "JUPYTER_LLM_MODELS": os.pathsep.join(str(path.parent) for path in models)}
    if ollama_store:
        environment["OLLAMA_MODELS"] = str(ollama_store)
    command = [sys.executable, "-m", "jupyter_llm", "serve", "--port", "0", "--allow-origin", "http://app.test"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield SimpleNamespace(url=server.stdout.readline().split()[-1], token=server.stdout.readline().split()[-1])
        finally:
            server.terminate()


def write_ollama_store(store, name, model, template="{{ .Prompt }}", **parameters):
    """One model with settings of its own, which is how a served model comes to have any."""
    manifest = store / "manifests/registry.ollama.ai/library" / name / "latest"
    manifest.parent.mkdir(parents=True)
    (store / "blobs").mkdir()
    shutil.copyfile(model, store / "blobs/sha256-0")
    (store / "blobs/sha256-1").write_text(json.dumps(parameters))
    (store / "blobs/sha256-2").write_text(template)
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{number}"}
        for number, kind in enumerate(("model", "params", "template"))
    ]
    manifest.write_text(json.dumps({"layers": layers}))
    return store


def post(server, route, body):
    """For bodies and headers that a client would not let through."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    with contextlib.closing(connection):
        connection.request("POST", route, json.dumps(body), {"Authorization": f"Bearer {server.token}"})
        response = connection.getresponse()
        ignored = json.loads(response.getheader("X-Ignored-Options", "[]"))
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=json.load(response), ignored=ignored
        )
