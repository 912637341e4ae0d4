"""The page when its connection or its server fails, and signing in."""

import os

import pytest

from hosepipe.server import asgi
from tests.server.http.hosting import hosted
from tests.server.page import targets
from tests.server.page.driver import ALLOW, TARGETS, counted, open_network
from tests.server.wire import served

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("fault", ["go_silent", "go_down"])
def test_stop_on_a_broken_connection_holds_and_the_thread_keeps_what_was_shown(chat, page, network, fault):
    page.clock.install()
    chat.open(network)
    chat.send("count 2000")
    chat.wait_for_text("5 ")
    chat.wait_for_actor("streaming")
    getattr(network, fault)()
    page.click("#stop")
    assert chat.last.get_attribute("data-status") == "stopped"
    assert not chat.actor_states & {"streaming", "waiting"}
    shown = chat.answer.strip()
    chat.send("recall")
    network.come_back()
    page.clock.run_for(21_000 if fault == "go_silent" else 0)
    assert chat.answer_when("finished") == f"count 2000|{shown}"
    page.wait_for_selector("span.unparsed", state="detached")
    assert page.locator(".markdown").first.text_content() == shown


def test_a_stop_that_never_left_the_page_is_sent_after_a_reload(chat, page, network):
    chat.open(network)
    chat.send("count 2000")
    chat.wait_for_text("5 ")
    network.go_silent()
    page.click("#stop")
    shown = chat.answer.strip()
    page.reload()
    assert chat.answer_when("stopped") == shown
    assert chat.ask("recall") == f"count 2000|{shown}"


def test_an_answer_resumes_after_a_long_outage(chat, page, network):
    page.clock.install()
    chat.open(network)
    chat.send("count 400")
    chat.wait_for_text("5 ")
    chat.wait_for_actor("streaming")
    network.go_down()
    page.wait_for_selector("#offline")
    assert "Waiting for the connection" in chat.last.text_content()
    assert "unknown" in chat.actor_states and "streaming" not in chat.actor_states
    page.clock.fast_forward(55_000)
    for _ in range(2):
        with page.expect_event("requestfailed"):
            page.clock.fast_forward(3000)
    network.come_back()
    assert chat.answer_when("finished") == counted(400).strip()
    assert page.is_hidden("#offline")


def test_an_outage_past_the_grace_period_is_explained(chat, page):
    with served(*TARGETS, "--limit", "grace=0.01") as server, open_network(server.port) as network:
        chat.open(network)
        chat.send("count 2000")
        chat.wait_for_text("5 ")
        network.go_down()
        page.wait_for_event("requestfailed")
        network.come_back()
        chat.answer_when("failed")
        assert "away too long" in chat.notice and "Try again" in chat.notice


def test_a_killed_server_is_explained_and_leaves_no_stale_state(chat, page, server):
    with served(*TARGETS, *ALLOW) as doomed, open_network(doomed.port) as network:
        chat.open(network)
        chat.ask("say one")
        chat.send("count 2000")
        chat.wait_for_text("5 ")
        chat.wait_for_actor("streaming")
        doomed.kill()
        page.wait_for_selector("#offline")
        with served(*TARGETS, *ALLOW) as restarted:
            network.come_back(restarted.port)
            assert chat.answer_when("failed").startswith("0 1 2 3 4 5")
            assert "The server restarted" in chat.notice
            assert not chat.actor_states & {"streaming", "waiting"}
            page.wait_for_selector(".notice:has-text('no longer has the messages above')")
            assert chat.prompts == ["say one", "count 2000"]
            page.get_by_role("button", name="Try again").click()
            page.locator("article.turn").nth(2).locator(".parts", has_text="5 ").wait_for()


def sign_in(page, token):
    page.fill("#token", token)
    page.keyboard.press("Enter")


def test_signing_in_and_out(chat, page):
    urls = []
    page.on("websocket", lambda socket: urls.append(socket.url))
    with served(*TARGETS, env={**os.environ, "HOSEPIPE_TOKEN": "s3cret/+?"}) as process:
        chat.open(process)
        for token, words in [("wrong", "not accepted"), ("x" * 100_000, "too long"), ("pâté", "only ASCII")]:
            sign_in(page, token)
            page.wait_for_selector(f"#refused:has-text('{words}')")
        sign_in(page, " s3cret/+? ")
        chat.ask("refund", "paused")
        # This server allows neither the tree nor events.
        assert page.is_hidden("#actors") and page.locator(".step").count() == 0
        page.reload()
        page.click("#sign-out")
        page.wait_for_selector("#login")
        assert page.evaluate("sessionStorage.length") == 0 and "refund" not in page.content()
    assert set(urls) == {process.url}


def test_the_page_works_mounted_in_another_app(chat, page):
    with hosted(asgi({"chat": targets.chat}, token="s3cret"), "uvicorn", mounted=True) as site:
        page.goto(site.url)
        sign_in(page, "wrong")
        page.wait_for_selector("#refused:has-text('not accepted')")
        sign_in(page, "s3cret")
        assert chat.ask("say **one**") == "one"
        assert chat.ask("recall") == "say one|one"
        page.close()
