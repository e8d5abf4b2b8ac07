"""A real kernel, driven as a front end drives it."""

import ast
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel


@dataclass
class Cell:
    status: str = ""
    payload: list = field(default_factory=list)
    displays: dict = field(default_factory=dict)  # as they would be saved
    updates: list = field(default_factory=list)
    streams: str = ""
    traceback: str = ""

    def shown(self, kind="text/plain"):
        return "\n".join(bundle.get(kind, "") for bundle in self.displays.values())


class Kernel:
    def __init__(self, *, load_extension=True, **launch):
        self.manager, self.client = start_new_kernel(startup_timeout=120, **launch)
        if load_extension:
            self.ok("%load_ext jupyter_llm")

    def run(self, code, cell_id=None, on_display=lambda cell: None):
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": False, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell_id} if cell_id else {})
        self.client.shell_channel.send(request)
        cell, number = Cell(), request["header"]["msg_id"]
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != number:
                continue
            if kind in ("display_data", "update_display_data", "execute_result"):
                cell.displays[content.get("transient", {}).get("display_id", len(cell.displays))] = content["data"]
                cell.updates.append(message)
                on_display(cell)
            elif kind == "stream":
                cell.streams += content["text"]
            elif kind == "error":
                cell.traceback = "\n".join(content["traceback"])
            elif content.get("execution_state") == "idle":
                break
        while (reply := self.client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != number:
            pass
        cell.status, cell.payload = reply["content"]["status"], reply["content"].get("payload", [])
        return cell

    def send_outline(self, cell_id, cells):
        """As our JupyterLab extension does before a chat."""
        opening = {"target_name": "jupyter_llm.outline", "data": {"cell": cell_id, "cells": cells}}
        for kind, content in (("comm_open", opening), ("comm_close", {"data": {}})):
            self.client.shell_channel.send(self.client.session.msg(kind, content | {"comm_id": "outline"}))

    def ok(self, code, cell_id=None):
        cell = self.run(code, cell_id)
        assert cell.status == "ok", cell.traceback
        return cell

    def value(self, expression):
        return ast.literal_eval(self.ok(f"print(repr({expression}))").streams)

    def complete(self, code):
        """What Tab could make of the code."""
        reply = self.client.complete(code, reply=True, timeout=120)["content"]
        return [code[: reply["cursor_start"]] + match for match in reply["matches"]]

    def once(self, condition, action):
        """An `on_display` that acts the first time that the condition holds."""
        done = []

        def watch(cell):
            if not done and condition(cell):
                done.append(True)
                action()

        return watch

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(120)
        self.ok("%load_ext jupyter_llm")

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
