"""An OpenAI-compatible server on loopback that streams back the last message, so a test chooses the answer."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAUSE = "⏸"  # the answer waits here until the server's `resume` is set
_PIECE = 7


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self._start("application/json")
        self.wfile.write(json.dumps({"object": "list", "data": [{"id": "echo", "object": "model"}]}).encode())

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.server.messages = messages
        self._start("text/event-stream")
        with contextlib.suppress(OSError):  # Stop hangs up
            for number, part in enumerate(str(messages[-1]["content"]).split(PAUSE)):
                if number:
                    self.server.resume.wait()
                for at in range(0, len(part), _PIECE):
                    self._send({"content": part[at : at + _PIECE]})
            self._send({}, "stop")
            self.wfile.write(b"data: [DONE]\n\n")

    def _start(self, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _send(self, delta, finish_reason=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def echo_server():
    """It has a `url`, and the `messages` of the latest request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        server.url, server.resume = f"http://127.0.0.1:{server.server_port}/v1", threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.resume.set()
            server.shutdown()
