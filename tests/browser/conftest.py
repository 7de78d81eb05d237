from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.lab import PATIENCE_MS, close_documents, find_chromium, launch, running_lab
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


@contextmanager
def watched(page):
    """A page may throw no error in our code, and may ask only this machine for anything."""
    errors, addresses = [], []
    listeners = {
        "pageerror": lambda error: errors.append(error.stack),
        "request": lambda request: addresses.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    page.set_viewport_size({"width": 1400, "height": 1000})
    yield page
    close_documents(page)
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert [stack for stack in errors if "blob:" in stack] == []
    assert [a for a in addresses if not a.startswith(("http://127.0.0.1", "blob:", "data:"))] == []


@pytest.fixture(scope="package")
def shared_page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture
def page(shared_page, request):
    """JupyterLab takes longer to load than most tests to run, so it stays while they pass."""
    failures = request.session.testsfailed
    with watched(shared_page):
        yield shared_page
    if request.session.testsfailed > failures:
        shared_page.goto("about:blank")


@pytest.fixture
def own_page(browser):
    """For a test that starts a server of its own."""
    with browser.new_page() as page, watched(page):
        yield page
