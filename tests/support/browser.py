"""Chromium, offline, for the tests of how a page lies."""

import shutil

import pytest

CUT_OFF = """() => [...document.querySelectorAll('html, section, figure, .table, td')]
    .filter(each => each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > innerWidth)
    .map(each => each.innerText.slice(0, 80))"""


def pages():
    """The body of a fixture."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        yield browser.new_page(offline=True)
        browser.close()
