"""A real JupyterLab on localhost, driven in Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat

PATIENCE_MS = 60_000
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def find_chromium(playwright):
    """Return $CHROMIUM, one on the PATH or Playwright's own, or None."""
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    candidates = (*filter(None, names), playwright.chromium.executable_path)
    return next(filter(None, map(shutil.which, candidates)), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=find_chromium(playwright), args=_QUIET)


def private_environment(home):
    """Keep a server away from the user's own Jupyter settings, kernels and workspaces."""
    for plugin, settings in _SETTINGS.items():
        path = home / "config/lab/user-settings" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    server = {"open_browser": False, "ip": "127.0.0.1", "port": _free_port()}
    lab = {"open_browser": False, "expose_app_in_browser": True, "extension_manager": "readonly"}
    config = {"ServerApp": server, "LabApp": lab}
    (home / "config/jupyter_server_config.json").write_text(json.dumps(config))
    return os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTER_TOKEN": secrets.token_hex(16),
        "IPYTHONDIR": str(home / "ipython"),
    }


@contextmanager
def running_lab(
    folder, command=(sys.executable, "-m", "jupyterlab", "--allow-root"), variables=None
):
    """Run a command that starts JupyterLab in `folder`, and yield its `Lab`."""
    home = folder / ".home"
    environment = private_environment(home) | (variables or {})
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (address := _address(home)):
            assert server.poll() is None, (home / "log").read_text()
            assert time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.1)
        yield Lab(folder, address, environment["JUPYTER_TOKEN"])
    finally:
        server.terminate()
        server.wait(30)


def _free_port():
    """Servers that start at the same time would all find Jupyter's usual port free."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _address(home):
    """The server says that it runs before it has finished writing where, and before it listens."""
    try:
        (info,) = (home / "runtime").glob("jpserver-*.json")
        url = json.loads(info.read_text())["url"]
        socket.create_connection(("127.0.0.1", urlsplit(url).port)).close()
    except (OSError, ValueError):
        return None
    return url


class Lab:
    def __init__(self, folder: Path, url: str, token: str):
        self.folder, self.url, self.token = folder, url, token

    def new_notebook(self, page, *cells):
        name = f"notebook-{secrets.token_hex(3)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / name)
        return self.open(page, name)

    def visit(self, page):
        """Load JupyterLab, unless the page already shows it."""
        page.set_default_timeout(PATIENCE_MS)
        if not page.url.startswith(self.url):
            page.goto(f"{self.url}lab/workspaces/{secrets.token_hex(4)}?token={self.token}")
        # A launcher fills an empty main area, and would take the focus if it came later.
        page.wait_for_function("[...window.jupyterapp?.shell.widgets('main') ?? []].length")
        settle(page, "jupyterapp.restored")

    def open(self, page, name):
        self.visit(page)
        Notebook(page).command("docmanager:open", path=name)
        wait_for_the_kernel(page)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        return Notebook(page)


def settle(page, script, argument=None):
    """Wait for a script's promise, which `page.evaluate` alone would do for ever."""
    bounded = f"""argument => new Promise((resolve, reject) => {{
        setTimeout(() => reject(new Error("The promise did not settle.")), {PATIENCE_MS});
        Promise.resolve({script}).then(() => resolve(), reject);
    }})"""
    page.evaluate(bounded, argument)


def wait_for_the_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )


def close_documents(page):
    """Discard every document, and end its kernel."""
    page.evaluate("""for (const widget of [...window.jupyterapp?.shell.widgets("main") ?? []]) {
        if (widget.context) widget.dispose();
    }""")
    settle(page, "window.jupyterapp?.serviceManager.sessions.shutdownAll()")


class Notebook:
    def __init__(self, page):
        self.page = page

    def command(self, name, **arguments):
        settle(self.page, "jupyterapp.commands.execute(...argument)", [name, arguments])

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def run(self, index):
        """Run a cell, and return its output area once it has finished."""
        # In one go, since a widget that keeps its focus over a repaint activates its own cell.
        script = """(
            jupyterapp.shell.currentWidget.content.activeCellIndex = argument,
            jupyterapp.commands.execute("notebook:run-cell")
        )"""
        settle(self.page, script, index)
        return self.cell(index).locator(".jp-OutputArea")

    def widget(self, index):
        """Run a cell, and return its widget once the graph is drawn."""
        root = self.run(index).locator(".ox-root").first
        root.or_(self.cell(index).locator("[data-mime-type$='stderr']")).first.wait_for()
        assert root.count(), self.cell(index).inner_text()
        root.scroll_into_view_if_needed()
        root.locator(".ox-graph").wait_for()
        return root

    def close(self):
        settle(self.page, "jupyterapp.serviceManager.sessions.shutdownAll()")
