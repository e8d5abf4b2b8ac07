"""jupyter-llm and its peers behind one interface. `run` does the work greedily and returns the tokens written."""

import contextlib
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from jupyter_client.manager import start_new_kernel

import jupyter_llm as llm

CTX = 8192
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def timed(action, *arguments, **keywords):
    started = time.perf_counter()
    result = action(*arguments, **keywords)
    return time.perf_counter() - started, result


def interleaved(contenders, round_number):
    """In another order each round, as a shared machine's speed drifts."""
    return random.Random(round_number).sample(list(contenders), len(contenders))


def ratio(these, those):
    """Of the medians, with the range of each round's own."""
    each = [this / that for this, that in zip(these, those, strict=True)]
    return f"**{statistics.median(these) / statistics.median(those):.2f}** ({min(each):.2f} to {max(each):.2f})"


def resident(pid):
    """Proportional set size, which counts a page that several processes share only once."""
    process = psutil.Process(pid)
    return sum(member.memory_full_info().pss for member in (process, *process.children(recursive=True)))


class Ours:
    name, setting = "jupyter-llm", ""

    def __init__(self, stack, path, threads):
        self.model = llm.load(path, gpu="cpu", threads=threads)
        stack.callback(self.model.unload)
        manager, self._kernel = start_new_kernel(stderr=subprocess.DEVNULL)
        stack.callback(manager.shutdown_kernel, now=True)
        stack.callback(self._kernel.stop_channels)
        self.pid = manager.provisioner.pid
        self._manager, self._load = manager, f"%llm_load '{path}'"
        self.cell(f"%load_ext jupyter_llm\n{self._load}")
        self.cell("%%chat --no-history --max-tokens 2\nHello")

    def restart(self):
        """Seconds that `%load_ext` and then `%llm_load` take in a restarted kernel."""
        self._manager.restart_kernel()
        self._kernel.wait_for_ready()
        self.cell("pass")
        return [timed(self.cell, code)[0] for code in ("%load_ext jupyter_llm", self._load)]

    def cell(self, code):
        shown = []
        reply = self._kernel.execute_interactive(
            code, output_hook=lambda message: shown.append(message["content"].get("data"))
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return [bundle["text/plain"] for bundle in shown if bundle]

    def run(self, work):
        options = {"temperature": 0, "max_tokens": work.max_tokens, **work.constraint}
        if work.in_kernel:
            shown = self.cell(f"%%chat --no-history --temperature 0 --max-tokens {work.max_tokens}\n{work.prompts[0]}")
            return int(re.search(r"· (\d+) tokens", shown[-1])[1])
        if work.rows and len(work.prompts) > 1:
            assert None not in self.model.map(work.prompts, **options)
            return 0
        return sum(
            reply.usage.completion_tokens for reply in [self.model.chat(prompt, **options) for prompt in work.prompts]
        )


def _gbnf(labels):
    return "root ::= " + " | ".join(map(json.dumps, labels))


class Library:
    """`llama_cpp.Llama`, which answers one prompt at a time."""

    name, setting = "Llama", ""

    def __init__(self, stack, path, threads):
        import llama_cpp

        self._grammars = llama_cpp.LlamaGrammar
        self._llama = llama_cpp.Llama(str(path), n_ctx=CTX, n_threads=threads, n_threads_batch=threads, verbose=False)
        stack.callback(self._llama.close)

    def run(self, work):
        options = {"temperature": 0, "max_tokens": work.max_tokens}
        if "choices" in work.constraint:
            options["grammar"] = self._grammars.from_string(_gbnf(work.constraint["choices"]))
        if "schema" in work.constraint:
            options["response_format"] = {"type": "json_object", "schema": work.constraint["schema"]}
        replies = [
            self._llama.create_chat_completion([{"role": "user", "content": p}], **options) for p in work.prompts
        ]
        return sum(reply["usage"]["completion_tokens"] for reply in replies)


class Server:
    def _start(self, stack, command_for, probe):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command, environment = command_for(port)
        self._environment, self._url = {**os.environ, **environment}, f"http://127.0.0.1:{port}"
        self.process = subprocess.Popen(
            command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        for _ in range(6000):
            with contextlib.suppress(OSError), _DIRECT.open(self._url + probe):
                return
            time.sleep(0.02)
        sys.exit(f"{command[0]} did not start")

    def use_context(self, tokens):
        """For a server whose context is an option of each request."""

    def post(self, route, body):
        request = urllib.request.Request(
            self._url + route, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with _DIRECT.open(request) as response:
            return json.load(response)

    def run(self, work):
        with ThreadPoolExecutor(16) as pool:
            return sum(
                pool.map(
                    lambda prompt: self.ask([{"role": "user", "content": prompt}], work.max_tokens, work.constraint)[1],
                    work.prompts,
                )
            )


class LlamaServer(Server):
    name = "llama-server"
    SETTINGS = (
        ("", []),
        ("1 slot", ["-np", "1"]),
        ("16 slots", ["-np", "16", "-kvu"]),
        ("n-gram drafting", ["-np", "1", "--spec-type", "ngram-simple"]),
    )

    def __init__(self, stack, path, threads, executable, setting, flags):
        self.setting = setting
        command = [executable, "-m", str(path), "-c", str(CTX), "-t", str(threads), "--host", "127.0.0.1", *flags]
        self._start(stack, lambda port: ([*command, "--port", str(port)], {}), "/health")

    def ask(self, messages, max_tokens, constraint):
        body = {"messages": messages, "temperature": 0, "max_tokens": max_tokens}
        if "choices" in constraint:
            body["grammar"] = _gbnf(constraint["choices"])
        if "schema" in constraint:
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": constraint["schema"]}}
        reply = self.post("/v1/chat/completions", body)
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]


class Gateway(Server):
    def __init__(self, stack, path):
        self._model, command = path.stem, [sys.executable, "-m", "jupyter_llm", "serve", "--no-token", "--port"]
        self._start(stack, lambda port: ([*command, str(port)], {}), "/v1/models")

    def ask(self, messages, max_tokens, constraint):
        body = {"model": self._model, "messages": messages, "temperature": 0, "max_tokens": max_tokens}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        with _DIRECT.open(self._url + "/v1/chat/completions", json.dumps(body).encode()) as response:
            *chunks, last = (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))
        return "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks), last["usage"]["completion_tokens"]


class Ollama(Server):
    name = "Ollama"
    SETTINGS = (("", 1), ("4 slots", 4), ("16 slots", 16))

    def __init__(self, stack, path, threads, executable, setting, slots):
        self.setting = setting
        self._options = {"temperature": 0, "num_thread": threads, "num_ctx": 2048, "repeat_penalty": 1}
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = {"HOME": str(home), "OLLAMA_MODELS": str(home), "OLLAMA_NO_CLOUD": "1", "OLLAMA_KEEP_ALIVE": "-1"}
        environment |= {"OLLAMA_NUM_PARALLEL": str(slots)} if setting else {}
        self._start(
            stack, lambda port: ([executable, "serve"], {**environment, "OLLAMA_HOST": f"127.0.0.1:{port}"}), "/"
        )
        # The same prompt as the test model's own template gives.
        system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
        template = (
            "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
        )
        (home / "Modelfile").write_text(f'FROM {path}\nSYSTEM {system}\nTEMPLATE """{template}"""\n')
        subprocess.run(
            [executable, "create", "m", "-f", home / "Modelfile"],
            env=self._environment,
            check=True,
            capture_output=True,
        )

    def use_context(self, tokens):
        self._options["num_ctx"] = tokens

    def ask(self, messages, max_tokens, constraint):
        body = {
            "model": "m",
            "messages": messages,
            "stream": False,
            "options": {**self._options, "num_predict": max_tokens},
        }
        if constraint:
            body["format"] = constraint.get("schema") or {"type": "string", "enum": constraint["choices"]}
        reply = self.post("/api/chat", body)
        return reply["message"]["content"], reply.get("eval_count", 0)
