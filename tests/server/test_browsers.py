"""What pages can and cannot do with the server, in a real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.media.test_console import CHROMIUM, OFFLINE
from tests.server.scheduled import runs
from tests.server.test_keys import BOB, BODY, INFER, WRONG, locked  # noqa: F401 (a fixture)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

NAMES = "--host-resolver-rules=MAP other.example 127.0.0.1, MAP snoek 127.0.0.1"
SEND = "([url, options]) => fetch(url, options).then(reply => reply.status)"
POST = {"method": "POST", "body": BODY.decode()}


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        args = *OFFLINE, NAMES, "--no-proxy-server"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=args).new_page()


def test_only_the_servers_own_pages_can_use_it(server, page):
    port, before = server.http_address.split(":")[1], runs(server, "add/versions/10")
    page.goto(f"http://other.example:{port}/v2/health/live")  # as after DNS rebinding
    assert page.evaluate(SEND, [INFER, POST]) == page.evaluate(SEND, ["/metrics", {}]) == 403
    page.evaluate(SEND, [server.url + INFER, POST | {"mode": "no-cors"}])  # sent, but not readable
    assert runs(server, "add/versions/10") == before
    for name in ("localhost", "snoek"):
        page.goto(f"http://{name}:{port}/")
        assert page.evaluate(SEND, [INFER, POST]) == 200
    assert runs(server, "add/versions/10") == before + 2


def test_the_docs_take_a_key(locked, page):  # noqa: F811
    page.goto(f"{locked.url}/docs")
    expect(page.locator("#problem")).to_contain_text("got none")
    for key, place, text in [(WRONG, "#problem", "not valid"), (BOB, "#swagger-ui", "counter")]:
        page.get_by_label("Key").fill(key)
        page.get_by_role("button", name="Use").click()
        expect(page.locator(place)).to_contain_text(text)
    page.locator(".opblock-summary-path[data-path='/v2/models/add/versions/1/infer']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"model_name": "add"')
    assert BOB not in page.locator("#swagger-ui").inner_text()
