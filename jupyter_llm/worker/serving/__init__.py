"""Connections, the requests that arrive on them, and the worker's lifetime."""
