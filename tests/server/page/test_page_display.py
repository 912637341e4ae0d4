"""How the page shows text, and how it is worked by keyboard and on a phone."""

import json

import pytest

pytestmark = pytest.mark.browser

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}

MARKDOWN = """\
# Title 😀

Some **bold** and `code`.

1. one

2. two
   - inner

```python
if a < b:

    print("*")
```

| a | b |
|---|--:|
| 1 | 2 |

> The end, with a [link](https://example.invalid/a)."""


def test_markdown_that_streams_ends_as_it_would_whole(chat, server):
    chat.open(server)
    chat.ask(f"say {MARKDOWN}")
    whole = chat.last.locator(".markdown").inner_html()
    chat.ask(f"drip {MARKDOWN}")
    answer = chat.last.locator(".markdown")
    assert answer.inner_html() == whole
    assert answer.locator("ol > li").count() == 2 and answer.locator("ol ul li").text_content() == "inner"
    assert answer.locator(".code pre").text_content() == 'if a < b:\n\n    print("*")'
    assert answer.locator("td").all_text_contents() == ["1", "2"]
    assert answer.locator("a").get_attribute("href") == "https://example.invalid/a"


def test_only_the_end_of_a_growing_answer_is_parsed_again(chat, page, server):
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda text: sent.append(json.loads(text))))
    chat.open(server)
    chat.ask("repeat 60 A short one.\n\n")
    texts = [message["text"] for message in sent if message["type"] == "markdown"]
    assert chat.last.locator(".markdown p").count() == 60
    assert len(texts) > 2 and sum(text.count("short") for text in texts) <= 60 + 2 * len(texts)


def test_answers_past_the_limit_of_one_request_lose_no_text(chat, server):
    chat.open(server)
    for kind, selector in [("prose", "strong"), ("code", ".code pre"), ("line", ".unparsed")]:
        assert chat.ask(f"long {kind}").count("word") == 3000
        assert "".join(chat.last.locator(selector).all_text_contents()).count("word") > 2000


def test_a_models_html_stays_text_and_nothing_is_fetched(chat, page, server):
    requests = []
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    chat.open(server, "echo")
    page.wait_for_selector("#connection.connected")
    page.on("request", lambda request: requests.append(request.url))
    answer = chat.ask(f"{markup} ![cat]({server.page_url}cat.png) [a](javascript:alert(3)) [b](/ws)")
    assert answer == f"{markup} Image: cat [a](javascript:alert(3)) b"
    assert "<img" in page.text_content("#tree")
    assert page.locator("#app img, #app script").count() == 0
    assert [link.get_attribute("href") for link in page.locator("main a").all()] == [
        f"{server.page_url}cat.png"
    ]
    assert requests == []


def test_arabic_runs_from_the_right_and_big_numbers_are_as_written(chat, page, server):
    chat.open(server, "echo")
    chat.ask("مرحبا Python بالعالم\n\nPython هي لغة برمجة\n\nThe word مرحبا means hello")
    directions = "all => all.filter(one => one.innerText.trim()).map(one => getComputedStyle(one).direction)"
    for selector in (".markdown p", ".prompt div"):
        assert page.locator(selector).evaluate_all(directions) == ["rtl", "rtl", "ltr"]
    page.select_option("#target", "numbers")
    chat.ask("x")
    for _ in range(2):
        assert '"big": 12345678901234567890' in page.text_content(".code pre")
        page.reload()


def test_the_end_stays_in_view_unless_the_reader_scrolls_up(chat, page, server):
    below = "(({scrollHeight: h, clientHeight: c, scrollTop: t}) => h - c - t)(document.getElementById('scroller'))"
    chat.open(server)
    chat.send("repeat 2000 A paragraph.\n\n")
    chat.last.locator("p").nth(40).wait_for()
    page.wait_for_function(f"() => {below} < 2")
    page.hover("#scroller")
    page.mouse.wheel(0, -400)
    page.wait_for_selector("#to-end")
    page.wait_for_function(f"() => {below} > 900")
    page.click("#to-end")
    page.wait_for_function(f"() => {below} < 2")
    assert page.locator("#stop").bounding_box()["y"] < page.viewport_size["height"]
    page.click("#stop")


def tab_to(page, name, key="Tab"):
    for _ in range(40):
        page.keyboard.press(key)
        if page.evaluate("document.activeElement.textContent").startswith(name):
            return
    raise AssertionError(f"{name} cannot be reached")


def test_the_keyboard_alone(chat, page, server):
    keys, focused = page.keyboard, lambda: page.evaluate("document.activeElement.id")
    chat.open(server)
    page.wait_for_selector("#prompt:focus")
    keys.type("say a")
    keys.press("Shift+Enter")
    keys.type("b\n")
    chat.answer_when("finished")
    assert chat.prompts == ["say a\nb"] and focused() == "prompt"
    assert page.text_content("#announcement") == "a\nb"

    keys.type("count 2000\n")
    chat.wait_for_text("5 ")
    keys.press("Escape")
    chat.answer_when("stopped")
    keys.type("count 2000\n")
    chat.wait_for_actor("streaming")
    tab_to(page, "assistant")
    keys.press("Enter")
    chat.wait_for_text("40 ")  # The tree has been drawn again meanwhile.
    assert page.text_content("#actor h2") == "assistant"
    assert page.evaluate("document.activeElement.ariaPressed") == "true"
    tab_to(page, "Stop", "Shift+Tab")
    keys.press("Enter")
    assert focused() == "prompt"

    keys.type("refund\n")
    page.wait_for_selector(".question:focus")
    keys.press("Enter")
    assert chat.last.get_attribute("data-status") == "paused"
    tab_to(page, "Approve")
    keys.press("Enter")
    assert chat.answer_when("finished").startswith("Done") and focused() == "prompt"
    tab_to(page, "New chat", "Shift+Tab")
    keys.press("Enter")
    assert chat.prompts == [] and focused() == "prompt"


@pytest.mark.parametrize("context", [PHONE], indirect=True)
def test_everything_fits_a_phone(chat, page, server):
    def assert_fits(*selectors):
        for selector in ("html", "header", *selectors):
            box = page.locator(selector).first
            assert box.evaluate("one => one.scrollWidth <= one.clientWidth"), selector
            assert box.bounding_box()["x"] + box.bounding_box()["width"] <= 360, selector

    chat.open(server)
    chat.ask(f"say {'w' * 300}\n\n```\n{'code ' * 90}\n```\n\n{'|cell' * 30}\n{'|-' * 30}")
    chat.ask("refund", "paused")
    assert_fits("#scroller", "#composer", ".question")
    page.get_by_role("button", name="Approve").tap()
    chat.answer_when("finished")
    page.tap("#show-actors")
    page.tap("tr.actor:has-text('model')")
    assert_fits("#actors .scrolls", "#actor", "#tree-table")
    page.tap("#show-threads")
    page.tap("#new-thread")
    assert page.is_hidden("#threads") and page.is_hidden("#actors")
    assert chat.ask("say hello") == "hello"
