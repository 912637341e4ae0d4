import base64
import copy
import random
import re
import uuid

import pytest

from hosepipe.errors import ConfigurationError, GuardRejected
from hosepipe.guards import API_KEY, CARD_NUMBER, EMAIL, redact, stop_on


def releases(guard, chunks):
    return [*map(guard.feed, chunks), guard.finish()]


@pytest.mark.parametrize(
    ("pattern", "secret"),
    [
        (EMAIL, "kim@example.org"),
        (EMAIL, "o'brien+news@mail.example.co.uk"),
        (EMAIL, "zoë@münchen.example"),
        (EMAIL, "иван@пример.xn--p1ai"),
        (CARD_NUMBER, "4111111111111111"),
        (CARD_NUMBER, "4222222222222"),
        (CARD_NUMBER, "4111 1111 1111 1111"),
        (CARD_NUMBER, "4111-1111-1111-1111-003"),
        (CARD_NUMBER, "3782 822463 10005"),
        (API_KEY, "sk-proj-" + "aB3_-" * 31),
        (API_KEY, "ghp_" + "x" * 36),
        (API_KEY, "AKIA" + "X" * 16),
    ],
    ids=lambda text: text[:12],
)
@pytest.mark.parametrize("frame", ["%s", "Use '%s'.", "请用%s谢谢"])
def test_ready_patterns_in_every_split(pattern, secret, frame):
    text = frame % secret
    for cutting in [text, *([text[:at], text[at:]] for at in range(len(text)))]:
        assert "".join(releases(redact(pattern), cutting)) == frame % "[redacted]"


@pytest.mark.parametrize(
    ("pattern", "frame", "secret"),
    [
        (EMAIL, "b'%s'", "kim@example.org"),
        (EMAIL, "\x1b[31m%s\x1b[0m", "kim@例え.jp"),
        (EMAIL, "icon@2x.png: %s", "用户@例子.中国"),
        (EMAIL, "%s", "Kim@Mail.Example.Com"),
        (CARD_NUMBER, "%s 123 12/30", "4111 1111 1111 1111"),
        (CARD_NUMBER, "2030 %s", "5555 5555 5555 4444"),
        (CARD_NUMBER, "7,%s,12", "378282246310005"),
        (CARD_NUMBER, "card%s.", "4111.1111.1111.1111"),
        (API_KEY, "%s", "xai-" + "aB3x" * 20),
        (API_KEY, "Bearer %s.", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0." + "aB3_" * 10),
        (API_KEY, "AWS_SECRET_ACCESS_KEY=%s\n", "aB3dE5gH7jK/" * 3 + "aB3+"),
        (API_KEY, '{"apiKey": "%s"}', "0a1b" * 8),
        (API_KEY, "%s\nNext", f"-----BEGIN PRIVATE KEY-----\n{'aB3/' * 16}\naB==\n-----END PRIVATE KEY-----"),
    ],
    ids=lambda text: text[:12],
)
def test_ready_patterns_hide_the_secret_and_nothing_around_it(pattern, frame, secret):
    assert "".join(releases(redact(pattern), frame % secret)) == frame % "[redacted]"


@pytest.mark.parametrize(
    "text",
    [
        "git clone git@github.com:org/repo.git",
        "ssh -T git@github.com.",
        "url=git@code.example.org:repo.git",
        "git+ssh://git@code.example.org:2222/team/repo",
        r'"remotes:\ngit@gitlab.com:org/repo"',
        "LANG=sd_IN@devanagari.UTF-8 or ks_in@devanagari.utf8",
    ],
)
def test_a_repository_or_a_locale_is_no_address(text):
    assert "".join(releases(redact(EMAIL), text)) == text


@pytest.mark.parametrize("address", ["git@example.org", "birgit@github.com", "git@github.com.example.org"])
@pytest.mark.parametrize("frame", ["%s", "%s:password", "%s: see a/b"])
def test_an_address_that_resembles_a_repository_is_hidden(address, frame):
    assert "".join(releases(redact(EMAIL), frame % address)) == frame % "[redacted]"


def test_numbers_and_identifiers_are_not_taken_for_secrets():
    rng = random.Random(1)
    makers = [
        lambda: rng.random() * 10 ** rng.randint(-3, 13),
        lambda: int(rng.uniform(1e9, 2e9) * rng.choice([1e3, 1e6, 1e9])),
        lambda: uuid.UUID(int=rng.getrandbits(128), version=4),
        lambda: rng.randbytes(32).hex(),
    ]
    text = ", ".join(str(make()) for make in makers * 2000)
    text += " 0.3333333333333333 4111 1111 1111 1112 sk-learn-for-absolute-beginners"
    text += " api_key=the_configuration_of_this_application"
    for pattern in (CARD_NUMBER, API_KEY):
        assert "".join(releases(redact(pattern), [text])) == text


@pytest.mark.parametrize("pattern", [EMAIL, CARD_NUMBER, API_KEY], ids=["email", "card", "key"])
@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/" + "some-long.path/" * 200,
        base64.b64encode(random.Random(1).randbytes(3000)).decode(),
        "0123456789" * 300,
        "没有空格的长句子" * 400,
        "user@" + "a" * 3000,
        "2030-01-31 2030-02-01 at 1893456000000, task-list-for-the-coming-quarter, npm_config_registry",
    ],
    ids=["url", "base64", "digits", "chinese", "no domain", "look-alikes"],
)
def test_ordinary_unbroken_text_passes(pattern, text):
    pieces = releases(redact(pattern), text)
    assert "".join(pieces) == text
    assert max(map(len, pieces)) <= 256


def test_prose_lags_by_a_word():
    assert releases(redact(EMAIL), ["Write", " to", " kim@exa", "mple.org", " now."]) == [
        *("", "Write ", "to ", "", "[redacted] ", "now."),
    ]
    assert releases(redact("secret"), ["no se", "nse"]) == ["no ", "sen", "se"]


def test_a_back_reference_does_not_hold_the_rest_of_the_text():
    text = "it is is fine, " + "and so on " * 100
    assert "".join(releases(redact(r"\b(\w+) \1\b", r"\1"), text)) == text.replace("is is", "is")


@pytest.mark.parametrize("max_length", [1, 8, 5000])
@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_a_match_may_be_as_long_as_the_limit_and_no_longer(max_length, size):
    def run(length):
        text = f"a {'7' * length} b"
        chunks = [text[at : at + size] for at in range(0, len(text), size)]
        return "".join(releases(redact(r"\d+", "#", max_length), chunks))

    assert run(max_length) == "a # b"
    with pytest.raises(GuardRejected, match="outgrew max_length") as caught:
        run(max_length + 1)
    assert "7" not in str(caught.value)


def test_one_huge_chunk():
    text = "mail kim@example.org now " * 20_000
    assert "".join(releases(redact(EMAIL), [text])) == re.sub(EMAIL, "[redacted]", text)


def test_stop_on_raises_as_soon_as_the_match_is_certain():
    guard = stop_on(r"secret\w*")
    assert guard.feed("a sec") == "a "
    with pytest.raises(GuardRejected) as caught:
        guard.feed("ret")
    assert "secret" not in str(caught.value)


def test_stop_on_waits_for_the_end_of_a_word():
    assert "".join(releases(stop_on(r"\bclass\b"), ["cl", "ass", "ic"])) == "classic"


def test_a_copy_starts_empty_and_leaves_the_original_alone():
    guard = redact(EMAIL)
    guard.feed("kim@exa")
    assert "".join(releases(copy.deepcopy(guard), ["mple.org"])) == "mple.org"
    assert "".join(releases(guard, ["mple.org"])) == "[redacted]"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["("], "pattern is not valid"),
        ([b"a"], "must be a str"),
        (["a", r"\1"], "replacement is not valid"),
        (["a", "", 0], "max_length"),
        (["(?<=(?=a*b).)"], "cannot be streamed"),
    ],
)
def test_mistakes_are_reported_at_once(arguments, cause):
    with pytest.raises(ConfigurationError, match=cause):
        redact(*arguments)
