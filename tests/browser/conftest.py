import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.lab import PATIENCE_MS, find_chromium, launch, running_lab
from tests.support.requirements import unavailable


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        if not find_chromium(playwright):
            unavailable("Chromium is missing: put it on the PATH or in $CHROMIUM")
        expect.set_options(timeout=PATIENCE_MS)
        yield launch(playwright)


@pytest.fixture(scope="package")
def lab(browser, tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def page(browser):
    """A page that may throw no error in our code, and may ask only this machine for anything."""
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    errors, addresses = [], []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")
    page.close()
    assert [stack for stack in errors if "blob:" in stack] == []
    assert [a for a in addresses if not a.startswith(("http://127.0.0.1", "blob:", "data:"))] == []
