import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--no-first-run", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser):
    """A page that fails its test if a script throws or the Content-Security-Policy is violated."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        blocked_sheets = page.locator("style").evaluate_all("all => all.map(s => s.textContent).filter(Boolean)")
    # Plotly's bundle tries to add a style sheet for maps, which we never draw. The policy rightly blocks it.
    assert all(sheet.startswith(".maplibregl") for sheet in blocked_sheets)
    assert [fault for fault in faults if "inline style" not in fault or "unsafe-hashes" in fault] == []
