"""Runs a script, which fails if it so much as looks up another host than this one."""

import runpy
import sys

attempts = []


def refuse_other_hosts(event, arguments):
    host = None
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        attempts.append(host)
        raise PermissionError(f"{host} is not this machine")


sys.addaudithook(refuse_other_hosts)
runpy.run_path(sys.argv[1], run_name="__main__")
assert not attempts, f"it tried to reach {attempts}"
