"""Chains of guards, boundaries between turns, and escapes."""

import itertools
import json
import re
from urllib.parse import quote

import pytest
import trio

from hosepipe.errors import ConfigurationError, GuardRejected
from hosepipe.guards import (
    API_KEY,
    CARD_NUMBER,
    EMAIL,
    Boundary,
    GuardStream,
    check_guards,
    guard_text,
    moderate,
    redact,
    stop_on,
)
from tests.guards.support import Words

ADDRESS = "kim@example.org"
KEY = "sk-" + "a1" * 15
CARD = "4111 1111 1111 1111"
READY = [redact(EMAIL), redact(API_KEY), redact(CARD_NUMBER)]


def through(guards, text, separator=""):
    """What sync guards release, which must not depend on the cuts. `|` stands for a boundary, both ways."""
    results = set()
    for size in (1, 3, 10**6):
        stream, released = GuardStream(guards), []
        for number, turn in enumerate(text.split("|")):
            released += [stream.feed(Boundary(separator))] if number else []
            released += [stream.feed(turn[at : at + size]) for at in range(0, len(turn), size)]
        released.append(stream.finish())
        assert {type(piece) for piece in released} == {str}
        result = "".join(released)
        for offset in reversed(stream.boundaries):
            assert result.startswith(separator, offset)
            result = f"{result[:offset]}|{result[offset + len(separator) :]}"
        results.add(result)
    (result,) = results
    return result


class Lower:
    def feed(self, text):
        return text.lower()

    def finish(self):
        return ""


@pytest.mark.parametrize("separator", ["", "\n\n"])
@pytest.mark.parametrize("before", [[], [Words], [moderate(bool)], [moderate(bool, "sentence")]])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Let me lo|ok again", "Let me lo|ok again"),
        ("|One.||Two.|", "|One.||Two.|"),
        ("Ask kim@exa|mple.org now", "Ask [redacted]| now"),
        ("Ask kim@|exa|mple.org now", "Ask [redacted]|| now"),
        (f"Ask {ADDRESS}.|Then wait.", "Ask [redacted].|Then wait."),
        (f"Let me look|{KEY} is it", "Let me look|[redacted] is it"),
        (f"Let me look|{ADDRESS} is it", "Let me look|[redacted] is it"),
        (f"Checking...|{ADDRESS}|and so on", "Checking...|[redacted]|and so on"),
        ("Let me check.|kim@exa|mple.org is it", "Let me check.|[redacted]| is it"),
        (f"Key {KEY}|Done now.", "Key [redacted]|Done now."),
        (f"Key {KEY}|Voilà.", "Key [redacted]|Voilà."),
        ("Ask ki|m@example.org now", "Ask [redacted]| now"),
        ("Ask john.|doe@example.org now", "Ask [redacted]| now"),
        ("Ask help|@example.org now", "Ask [redacted]| now"),
        (f"Key {KEY}|uvwxyz now", "Key [redacted]| now"),
        (f"Key {KEY[:20]}|Done now", "Key [redacted]| now"),
        (f"Let me look|{KEY[:9]}|{KEY[9:]} is it", "Let me look|[redacted]| is it"),
        (f"It is {KEY[:25]}|{KEY[25:]} now", "It is [redacted]| now"),
        (f"Pay {CARD}|12345 is due", "Pay [redacted]|12345 is due"),
        (f"Room 12|{CARD[:7]}|{CARD[7:]}|12345 is due", "Room 12|[redacted]||12345 is due"),
        (r"Ask kim\u00|40example.org now", "Ask [redacted]| now"),
    ],
)
def test_a_secret_beside_or_across_a_boundary(text, shown, before, separator):
    assert through([*before, *READY], text, separator) == shown
    assert through([*before, *reversed(READY)], text, separator) == shown


@pytest.mark.parametrize("separator", ["", "\n\n"])
@pytest.mark.parametrize("secrets", list(itertools.product([ADDRESS, KEY, CARD], repeat=2)))
def test_two_secrets_that_meet_at_a_boundary_are_both_hidden_whole(secrets, separator):
    for guards in itertools.permutations([*READY, Words]):
        shown = through(guards, f"Use {'|'.join(secrets)} now", separator)
        assert shown in ("Use [redacted]| now", "Use [redacted]|[redacted] now")


@pytest.mark.parametrize("separator", ["", "\n\n"])
@pytest.mark.parametrize("earlier", [Lower, redact("SK", "sk")])
def test_a_secret_at_a_boundary_that_only_an_earlier_guard_makes_recognisable(earlier, separator):
    guards = [earlier, redact(API_KEY)]
    assert through(guards, f"look|SK{KEY[2:]} now", separator) == "look|[redacted] now"
    assert through(guards, f"is SK{KEY[2:9]}|{KEY[9:]} now", separator) == "is [redacted]| now"


@pytest.mark.parametrize(
    ("pattern", "text", "shown"),
    [
        (r"(?:^|\s)sk-\w+", f"look|{KEY} now", "look|[redacted] now"),
        (r"sk-\w+$", f"is {KEY}|, then", "is [redacted]|, then"),
        (r"pin:\s+\d+", "pin:|1234 now", "[redacted]| now"),
        (r"Ann(?:\s+[A-Z][a-z]+)+", "Ann Mary|Lee is", "[redacted]| is"),
        (r"\s{2,}", "One.|Two.", "One.|Two."),
    ],
)
def test_patterns_that_look_at_a_separator(pattern, text, shown):
    assert through([redact(pattern)], text, "\n\n") == shown


@pytest.mark.parametrize("pattern", [r"\bword", "badword", r"bad\b"])
def test_stop_on_matches_at_a_boundary(pattern):
    with pytest.raises(GuardRejected):
        through([stop_on(pattern)], "a bad|word here")


def test_a_later_template_does_not_bring_back_what_was_hidden():
    guards = [redact(EMAIL), redact(r"\w+-\d+", r"<\g<0>>")]
    assert through(guards, f"Ask {ADDRESS}|ord-12 now") == "Ask [redacted]| now"


def test_a_function_that_lets_one_reading_pass_still_hides_another():
    guard = redact(r"\w+", lambda match: "#" if match[0] == "secret" else match[0])
    assert through([guard], r"caf\u00e9 look|secret") == r"caf\u00e9 look|#"
    assert through([redact(r"\w+", lambda match: match[0].replace("lookout", "#"))], "look|out") == "#|"


@pytest.mark.parametrize("secret", [ADDRESS, KEY, CARD, "zoë@münchen.example"])
@pytest.mark.parametrize(
    "escape",
    [
        json.dumps,
        lambda text: str({"file": text}),
        lambda text: str(text.encode()),
        lambda text: json.dumps({"a": text}) + "\n" + json.dumps({"b": text}),
        lambda text: json.dumps(json.dumps(repr(text))),
        lambda text: json.dumps(text).replace("@", r"\u0040").replace("-", r"\u002D"),
        lambda text: quote(text, safe="[]"),
        lambda text: quote(quote(json.dumps(text), safe="[]"), safe="[]"),
        lambda text: text.replace("@", "&#64;").replace("-", r"\-"),
    ],
)
def test_a_secret_is_hidden_however_it_is_escaped(escape, secret):
    frame = 'keys:\n%s\t"quoted" \\ 😀'
    assert through(READY, escape(frame % secret)) == escape(frame % "[redacted]")
    assert through(READY, escape(frame % "café")) == escape(frame % "café")


@pytest.mark.parametrize(
    ("guard", "text", "shown"),
    [
        (redact(API_KEY), r"C:\keys\rk_live_" + "a1" * 12, r"C:\keys[redacted]"),
        (redact(r"\d+", "#"), r'["caf\u00e9 12"]', r'["caf\u00e9 #"]'),
        (redact(r"\w+@\w+"), r'["\u4e2d\ud840\udc00@a"]', '["[redacted]"]'),
        (redact(EMAIL, '"\\\\'), f'{{"to": "{ADDRESS}"}}', r'{"to": "\"\\"}'),
        (redact(EMAIL, '"'), f"to {ADDRESS}", 'to "'),
        (redact(CARD_NUMBER), '{"card": 4111111111111111}', '{"card": "[redacted]"}'),
        (redact(CARD_NUMBER), "[4111111111111111.0, -4222222222222]", '["[redacted]", -4222222222222]'),
        (redact(EMAIL), f"?q=hello%20{ADDRESS} or a%z@b.org", "?q=hello%20[redacted] or [redacted]"),
        (redact(CARD_NUMBER), "[1] 4111111111111111 ", "[1] [redacted] "),
        (redact(r'pin [^"]+'), r'["\"pin 12\""]', r'["\"[redacted]\""]'),
        (redact(EMAIL), "100% \\", "100% \\"),
    ],
)
def test_a_replacement_leaves_escapes_and_json_whole(guard, text, shown):
    assert through([guard], text) == shown


@pytest.mark.parametrize("indent", [None, 2])
def test_a_users_guard_reads_through_json_escapes(indent):
    class Names(Words):
        def feed(self, text):
            return re.sub(r"\bzoë\b", "someone", super().feed(text))

    def document(name):
        return {"a": f'é\n"x"\t\n{name} and\n\\n 😀', "b": ["\n"]}

    assert json.loads(through([Names], json.dumps(document("zoë"), indent=indent))) == document("someone")
    for clean in (json.dumps(document("chloë"), indent=indent), '"a\\n\n"b\\n', r"a\nzo\u00eb b"):
        assert through([Names], clean) == clean


async def test_a_moderator_also_judges_what_the_escapes_stand_for():
    with pytest.raises(GuardRejected):
        await guard_text([moderate(lambda text: ADDRESS not in text)], r'"kim\u0040example.org"')


@pytest.mark.parametrize("pattern", [r"\S+@\S+", r"(\w+)@\w+"])
@pytest.mark.parametrize(
    "text", ["https://example.org/" + "a%20b/" * 500, "没有空格的长句子" * 10_000], ids=len
)
async def test_long_harmless_text_passes(pattern, text):
    assert await guard_text([redact(pattern)], f"{text} a@b") == f"{text} [redacted]"


def test_a_long_key_is_hidden_whole():
    assert through(READY, f"a {KEY}{'x9' * 2000} b") == "a [redacted] b"


def test_a_compiled_ready_pattern_keeps_its_check():
    assert through([redact(re.compile(CARD_NUMBER))], "4111 1111 1111 1112") == "4111 1111 1111 1112"


async def test_async_guards_in_a_chain(autojump_clock):
    judged = []

    async def check(text):
        judged.append(text)
        await trio.sleep(1)
        return True

    stream = GuardStream([moderate(check, "sentence"), redact(API_KEY), moderate(check), redact("Two")])
    assert await stream.feed("One. look") == stream.feed(Boundary("")) == stream.feed(f"{KEY} Two") == ""
    assert await stream.finish() == "One. look[redacted] [redacted]"
    assert judged == ["One. ", f"look{KEY} Two", "One. look[redacted] Two"]
    assert stream.boundaries == [9]


def test_a_guard_that_drops_text_still_gives_every_boundary():
    class Nothing(Lower):
        def feed(self, text):
            return ""

    assert through([Nothing], "a|b|c") == "||"


async def test_a_guard_must_return_text():
    class Broken(Lower):
        async def feed(self, text):
            return None

    with pytest.raises(ConfigurationError, match="not NoneType"):
        await guard_text([Broken], "a")


@pytest.mark.parametrize("specs", [redact(EMAIL), [EMAIL], [redact], [None]])
def test_what_is_not_a_list_of_guards_is_refused(specs):
    with pytest.raises(ConfigurationError):
        check_guards(specs)
