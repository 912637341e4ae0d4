"""The page and its JavaScript client, in headless Chromium."""

import os
import shutil

import pytest

from tests.server.wire import served

pytestmark = pytest.mark.browser

TARGETS = [f"tests.server.targets:{name}" for name in ("counting", "stuck", "echo", "broken")]


def counted(total):
    return "".join(f"{number} " for number in range(total))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def server():
    with served(*TARGETS, "--allow", "tree") as process:
        yield process


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        yield page
    assert not errors


def ask(page, target, prompt):
    page.select_option("#target", target)
    page.fill("#prompt", prompt)
    page.click("#send")


def answer_when(page, status):
    page.wait_for_selector(f"#status.{status}")
    return page.text_content("#answer")


def test_the_demo_streams_and_shows_its_slow_consumer_with_nothing_from_outside(page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with served() as demo:
        page.goto(demo.page_url)
        ask(page, "chat", "Why?")
        page.wait_for_selector("tr.queue:has-text('slow_reader'):has(.state.full):has(.lost)")
        page.wait_for_selector("tr.actor:has-text('typist'):has(.state.streaming)")
        assert answer_when(page, "finished").startswith("The reader's queue fills")
    assert requests and all(url.startswith(demo.page_url) for url in requests)


def test_reloading_in_mid_stream_carries_on(page, server):
    page.goto(server.page_url)
    ask(page, "counting", "300")
    for number in (10, 60):
        page.wait_for_selector(f"#answer:has-text('{number} ')")
        assert page.text_content("#status") == "streaming"
        page.reload()
    assert answer_when(page, "finished") == counted(300)
    assert page.input_value("#prompt") == "300"


def test_stop_and_ask_again(page, server):
    page.goto(server.page_url)
    ask(page, "stuck", "x")
    page.wait_for_selector("#answer:has-text('two')")
    page.click("#stop")
    assert answer_when(page, "stopped") == "onetwo"
    page.wait_for_selector("tr.actor .state.cancelled")
    ask(page, "counting", "3")
    assert answer_when(page, "finished") == counted(3)


def test_model_text_and_names_stay_text(page, server):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script> &amp;"
    page.goto(server.page_url)
    ask(page, "echo", markup)
    assert answer_when(page, "finished") == markup
    assert "<img" in page.text_content("#tree")
    assert page.locator("main img, main script").count() == 0


def test_a_failure_keeps_the_text_and_shows_its_code(page, server):
    page.goto(server.page_url)
    ask(page, "broken", "x")
    assert answer_when(page, "failed") == "So far "
    assert page.text_content("#problem").endswith("(internal)")
    assert "secret" not in page.content()


def test_a_token_is_asked_for_and_the_tree_is_off_by_default(page):
    urls = []
    page.on("websocket", lambda socket: urls.append(socket.url))
    with served(*TARGETS, env={**os.environ, "HOSEPIPE_TOKEN": "s3cret/+?"}) as process:
        page.goto(process.page_url)
        page.fill("#token", "wrong")
        page.click("#login button")
        page.wait_for_selector("#refused")
        page.fill("#token", "s3cret/+?")
        page.click("#login button")
        ask(page, "counting", "3")
        assert answer_when(page, "finished") == counted(3)
        assert page.is_hidden("#actors")
    assert set(urls) == {process.url}


def test_the_client_resumes_several_runs_through_dropped_connections(page, server):
    page.goto(f"{server.page_url}health")
    script = """async (url) => {
        const sockets = [];
        WebSocket = class extends WebSocket { constructor(...given) { super(...given); sockets.push(this); } };
        const client = new (await import("/hosepipe.js")).Client(url);
        async function read(window) {
            let text = "";
            for await (const item of client.start("counting", "100", { window })) {
                text += item;
                if (item.endsWith("7 ")) sockets.at(-1).close();
            }
            return text;
        }
        const tooLarge = client.start("echo", "x".repeat(5e6))[Symbol.asyncIterator]().next().catch((e) => e.code);
        return [await Promise.all([read(1), read(256), tooLarge]), sockets.length];
    }"""
    results, connections = page.evaluate(script, server.url)
    assert results == [counted(100), counted(100), "too_large"]
    assert connections > 5


def test_the_client_marks_a_repeated_start_and_takes_its_run_back_once(page, server):
    page.goto(f"{server.page_url}health")
    script = """async () => {
        const sockets = [], sent = [];
        WebSocket = class {
            constructor() { sockets.push(this); }
            send(text) { sent.push(JSON.parse(text)); }
            close() {}
        };
        const say = (frame) => sockets.at(-1).onmessage({ data: JSON.stringify(frame) });
        const client = new (await import("/hosepipe.js")).Client("ws://127.0.0.1/unused");
        say({ type: "hello", frame_bytes: 1000, stamp: "first" });
        const run = client.start("echo", "x");
        sockets[0].onclose();
        while (sockets.length < 2) await new Promise((resolve) => setTimeout(resolve, 10));
        say({ type: "hello", frame_bytes: 1000, stamp: "second" });
        for (const _ of [1, 2]) say({ type: "error", run: run.id, code: "taken_over" });
        return [sent.map((one) => [one.type, one.again ?? null]), run.outcome];
    }"""
    sent, outcome = page.evaluate(script)
    assert sent == [["start", None], ["start", "first"], ["resume", None], ["ack", None]]
    assert outcome == "error"
