"""A real JupyterLab under a base URL, as on JupyterHub, in real Chromium.

A test file gets these fixtures with `pytest_plugins = ["tests.support.lab"]`. It imports the helpers first, which is
too early for pytest to rewrite assertions here: PYTEST_DONT_REWRITE.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from types import SimpleNamespace

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.helpers import eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# CI installs both, and must never skip.
needs_tools = pytest.mark.skipif(
    not (CHROMIUM and shutil.which("npm")) and not os.environ.get("CI"), reason="needs Chromium and Node.js"
)
expect.set_options(timeout=60_000)
QUIET = {"@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False}}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def answering_server(folder):
    """The server writes its details before it listens, and not all at once."""
    for path in folder.glob("jpserver-*.json"):
        with contextlib.suppress(OSError, ValueError):
            details = json.loads(path.read_text())
            DIRECT.open(f"{details['url']}api", timeout=10).close()
            return details
    return None


@pytest.fixture(scope="module")
def lab(tmp_path_factory, private_folders):
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@contextlib.contextmanager
def running_lab(home):
    """The server starts outside its root folder, as on JupyterHub."""
    (work := home / "work").mkdir()
    (work / "<img src=x onerror=alert(1)>.gguf").write_text("junk")
    for plugin, settings in QUIET.items():
        (file := home / "settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings").parent.mkdir(parents=True)
        file.write_text(json.dumps(settings))
    folders = {
        "JUPYTER_RUNTIME_DIR": "run",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "spaces",
        "JUPYTER_CONFIG_DIR": "config",
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += [
        f"--ServerApp.root_dir={work}",
        "--ServerApp.base_url=/user/a/",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    with subprocess.Popen(command, cwd=home / "settings", env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            yield SimpleNamespace(**eventually(lambda: answering_server(home / "run"), 120), work=work)
        finally:
            server.terminate()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def write_notebook(path, *sources):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)), metadata=kernel), path)


def command(page, name):
    page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)


def run_cell(page, number):
    cell = page.locator(".jp-Notebook .jp-Cell").nth(number)
    cell.locator(".jp-InputPrompt").click()
    command(page, "notebook:run-cell")
    return cell.locator(".jp-OutputArea")


def open_notebook(lab, page, name, *sources, application="lab/tree"):
    write_notebook(lab.work / name, *sources)
    page.goto(f"{lab.url}{application}/{name}?token={lab.token}&reset")
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")


def restart_kernel(page):
    page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")


def sources(page):
    return page.evaluate(
        "window.jupyterapp.shell.currentWidget.content.widgets.map(c => c.model.sharedModel.getSource())"
    )
