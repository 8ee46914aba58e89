"""Headless Chromium, on an API process that has a scripted upstream."""

from urllib.parse import urlencode

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.servers import require_program

_WAIT_MILLISECONDS = 30_000
_WIDE = {"width": 1200, "height": 700}
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="package")
async def browser():
    chromium = require_program("chromium")
    expect.set_options(timeout=_WAIT_MILLISECONDS)
    async with async_playwright() as playwright:
        running = await playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        yield running
        await running.close()


async def _watched_page(browser):
    page = await browser.new_page(viewport=_WIDE)
    page.set_default_timeout(_WAIT_MILLISECONDS)
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    return page, faults


@pytest.fixture(scope="package")
async def shared_tab(browser):
    return await _watched_page(browser)


@pytest.fixture
async def page(shared_tab):
    """Fails its test on a script error, or on anything that the Content-Security-Policy had to stop."""
    page, faults = shared_tab
    faults.clear()
    await page.set_viewport_size(_WIDE)
    yield page
    await page.evaluate("location.protocol === 'http:' && sessionStorage.clear()")
    await page.goto("about:blank")
    assert faults == []


@pytest.fixture
async def fresh_page(browser):
    """As `page`, for a test that changes the clock or the key."""
    page, faults = await _watched_page(browser)
    yield page
    await page.close()
    assert faults == []


@pytest.fixture
def show(page, api):
    async def open_session(session):
        await page.goto(f"{api.url}/#{urlencode({'session': session.id})}")

    return open_session
