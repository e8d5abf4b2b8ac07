"""Compiles the JupyterLab extension into the wheel, where Node.js allows."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HOW = "To get it, install Node.js 20 or newer and reinstall jupyter-llm, or install a wheel built with Node.js."


class SidebarHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, "labextension")
        npm = shutil.which("npm")
        installed = folder / "node_modules/.package-lock.json"
        is_current = installed.exists() and installed.stat().st_mtime >= (folder / "package-lock.json").stat().st_mtime
        commands = [["run", "build"]] if is_current else [["ci"], ["run", "build"]]
        if npm and all(subprocess.call([npm, *command], cwd=folder) == 0 for command in commands):
            build_data["shared_data"][str(folder / "dist")] = "share/jupyter/labextensions/jupyter-llm"
        else:
            reason = "its build failed" if npm else "Node.js was not found"
            self.app.display_warning(f"jupyter-llm is being built without its JupyterLab sidebar, as {reason}. {HOW}")
