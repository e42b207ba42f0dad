"""Fixtures for the tests that open the dashboard."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=20_000)  # Only a test that fails waits this long.


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, request):
    """It fails the test on any console error, dialog, or request to another place."""
    page, faults = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    own = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
    yield page
    page.close()
    if request.node.get_closest_marker("failing_server"):
        faults = [fault for fault in faults if "Failed to load resource" not in str(fault)]
    assert not faults, faults


def click_point(page, chart, x, y):
    """Clicks the place in a chart that has these coordinates."""
    chart.scroll_into_view_if_needed()
    place = """(node, [x, y]) => {
      const [{ xaxis, yaxis }, box] = [node._fullLayout, node.getBoundingClientRect()];
      return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
    }"""
    page.mouse.click(*chart.evaluate(place, [x, y]))
