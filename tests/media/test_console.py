"""The console, in a real Chromium."""

import ast
import json
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.media.models import HOSTILE, LABELS, flat
from tests.server.harness import PATIENCE, Server, environment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

KEY = "a-key-for-the-console"
OFFLINE = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Afterwards: no script failed or was smuggled in, and nothing came from elsewhere."""
    problems, pages = [], []

    def visit(server, model=None, **options):
        origin = f"http://{server.http_address}/"
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", problems.append)
        page.on("console", lambda x: "Policy" in x.text and problems.append(x.text))
        page.on("request", lambda x: origin in x.url or problems.append(x.url))
        page.goto(origin)
        if model:
            page.get_by_role("navigation").get_by_role("link", name=model, exact=True).click()
            expect(page.get_by_role("heading", level=1)).to_contain_text(model)
        return page

    yield visit
    for page in pages:
        assert page.evaluate("window.hacked") is None
        assert page.locator("main b, main [onerror], nav img").count() == 0
        page.close()
    assert problems == []


def part(page, name):
    return page.get_by_role("region", name=name)


def run(page):
    page.get_by_role("button", name="Run").click()
    return part(page, "Result")


def copied(page, **variables):
    """The replies that the two snippets get, run as they stand."""
    replies = []
    for language, command in (("curl", ["sh", "-c"]), ("Python", [sys.executable, "-c"])):
        page.get_by_role("radio", name=language).check()
        code = part(page, "The same call").locator("pre").text_content()
        output = subprocess.check_output(
            [*command, code], env=environment(**variables), timeout=PATIENCE
        )
        replies.append(
            json.loads(output) if language == "curl" else ast.literal_eval(output.decode())
        )
    assert replies[0] == replies[1]
    return replies[0]


def test_markup_in_names_and_errors_stays_text(served, visit):
    page = visit(served)
    expect(part(page, "Served").get_by_role("row").filter(has_text=HOSTILE)).to_contain_text("cpu")
    page.get_by_role("main").get_by_role("link", name=HOSTILE).click()
    expect(part(page, "Contract")).to_contain_text("<b>x</b>FP32[N, 2]")
    expect(part(page, "Serving")).to_contain_text("every output is row-wise")
    expect(run(page)).to_contain_text("y [1, 2]")
    assert copied(page)["outputs"] == {"y": [[0, 0]]}
    page.get_by_label("Request body").fill(json.dumps({"inputs": {HOSTILE: []}}))
    expect(run(page).get_by_role("alert")).to_contain_text(f"Unknown input {HOSTILE!r}")


def test_text_by_keyboard_alone(served, visit):
    page = visit(served)
    expect(part(page, "Served")).to_be_visible()

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("x => x === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    tab_to(page.get_by_role("navigation").get_by_role("link", name="embed"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_role("textbox", name="Text"))
    page.keyboard.type("a" * 30)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("has 32 tokens")
    for target in (page.get_by_label("Truncate"), page.get_by_role("button", name="Run")):
        tab_to(target)
        page.keyboard.press("Space")
    expect(part(page, "Result")).to_contain_text("embedding [1, 8]")


def test_a_ticket_and_its_snippets(served, visit):
    page = visit(served, "sentiment", permissions=["clipboard-read"])
    page.get_by_role("textbox", name="Text", exact=True).fill('it\'s "$(x)" `y` \\ é')
    page.get_by_label("By ticket").check()
    expect(run(page)).to_contain_text(re.compile(r"by ticket \w{32}"))
    expect(part(page, "Result").get_by_role("listitem").filter(has_text=HOSTILE)).to_be_visible()
    assert copied(page) == json.loads(part(page, "Result").locator("pre").text_content())
    page.get_by_role("button", name="Copy").click()
    assert "requests.post" in page.evaluate("navigator.clipboard.readText()")


def test_a_waiting_ticket_can_be_cancelled(served, visit):
    page = visit(served, "waiting")
    page.get_by_label("By ticket").check()
    expect(status := run(page).get_by_role("status")).to_contain_text("is queued")
    ticket = status.text_content().split()[1]
    page.get_by_role("button", name="Cancel").click()
    expect(status).to_have_text("Cancelled.")
    assert served.http.get(f"/v2/tickets/{ticket}").status_code == 404


def test_a_picture_chosen_or_dropped(served, visit, tmp_path, monkeypatch):
    page = visit(served, "colours")
    expect(run(page).get_by_role("alert")).to_contain_text("Choose a picture")
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "it's <b>red.png").write_bytes(flat("red"))
    page.get_by_label("Picture").set_input_files(path)
    expect(run(page).get_by_role("listitem").first).to_have_text("red1.000")
    assert copied(page)["outputs"][0]["data"][0] == "1.000000:0:red"
    dragged = page.evaluate_handle(
        """bytes => {
            const dragged = new DataTransfer();
            dragged.items.add(new File([new Uint8Array(bytes)], "blue.png"));
            return dragged;
        }""",
        list(flat("blue")),
    )
    page.get_by_label("Picture").dispatch_event("drop", {"dataTransfer": dragged})
    expect(run(page).get_by_role("listitem").first).to_contain_text(LABELS[2])


def test_large_integers_are_shown_whole(served, visit):
    page, large = visit(served, "tokens"), 2**63 - 1
    page.get_by_role("radio", name="JSON").check()
    body = page.get_by_label("Request body")
    body.fill(body.input_value().replace("0", str(large), 1))
    expect(run(page).locator(".values").first).to_have_text(str(large))
    assert copied(page)["outputs"]["ids"] == [[large]]


def test_the_charts_follow_the_load(served, visit):
    page = visit(served, "mixing")
    figure = lambda name: page.get_by_role("figure", name=name).locator("strong")  # noqa: E731
    expect(figure("Requests")).to_have_text("0")
    served.http.post("/v2/models/mixing/infer", json={"inputs": {"text": ["a"] * 7}})
    expect(figure("Batch size")).to_have_text("7")
    expect(figure("Latency")).to_have_text(re.compile(r"\d"))
    expect(figure("Queue")).to_have_text("0")
    heights = re.findall(r" ([\d.]+)", page.locator("path.line").first.get_attribute("d"))
    assert min(map(float, heights)) < 100


def test_light_dark_and_narrow(served, visit):
    page = visit(served, viewport={"width": 340, "height": 700})
    for name in ("All models", HOSTILE, "embed", "colours"):
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    for scheme, dark in (("light", False), ("dark", True)):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) < 128) == dark


def test_a_key_a_failed_model_and_a_lost_server(folder, visit, tmp_path):
    shutil.copytree(folder / "embed", tmp_path / "embed")
    (tmp_path / "<b>bad.onnx").write_text("not a model")
    with Server(tmp_path, "--lazy", SNOEK_API_KEY=KEY) as server:
        assert server.http.get("/v2/overview").status_code == 401
        assert server.http.post("/v1/embeddings", json={"input": "a"}).status_code == 401
        page = visit(server)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("did not accept")
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        for name in ("<b>bad", "embed"):
            page.get_by_role("row").filter(has_text=name).get_by_role("button", name="Load").click()
        expect(part(page, "Waiting or failed")).to_contain_text("unavailable <b>bad.onnx")
        page.get_by_role("main").get_by_role("link", name="embed").click()
        page.reload()
        expect(run(page)).to_contain_text("embedding [1, 8]")
        assert KEY not in page.content() + page.url
        assert copied(page, SNOEK_API_KEY=KEY)["outputs"]["token_count"] == [2]
    expect(page.get_by_role("banner")).to_contain_text("No answer from the server")


def test_only_its_own_files_are_served(served):
    assert "default-src 'none'" in served.http.get("/").headers["Content-Security-Policy"]
    for name in ("__init__.py", "..%2f__init__.py", "absent.js"):
        assert served.http.get(f"/console/{name}").status_code == 404
