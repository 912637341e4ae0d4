"""Seeded properties of the guards, under random escapes, cuts, boundaries and chains."""

import json
import random
from itertools import permutations
from urllib.parse import quote

import pytest

from hosepipe.errors import GuardRejected
from hosepipe.guards import API_KEY, CARD_NUMBER, EMAIL, Boundary, GuardStream, moderate, redact, stop_on
from tests.guards.support import SECRETS, Words, cut, prose

ESCAPES = [
    json.dumps,
    lambda text: json.dumps({"a": [text]}, ensure_ascii=False),
    lambda text: json.dumps({"folder": "C:\\", "it's": text}),
    lambda text: str([text]),
    lambda text: str(["C:\\", text]),
    lambda text: str(text.encode()),
    lambda text: quote(text, safe=""),
]


def release(rng, text, boundaries):
    """What a random chain releases of a text with random cuts and boundaries, less the separators."""
    guards = [redact(pattern, "HIDDEN") for pattern in (EMAIL, CARD_NUMBER, API_KEY)]
    guards += rng.sample([Words, moderate(bool), moderate(bool, "sentence")], rng.randint(0, 2))
    rng.shuffle(guards)
    stream, separator, released = GuardStream(guards), rng.choice(["", "\n\n"]), ""
    places = sorted(rng.choices(range(len(text)), k=boundaries))
    for start, end in zip([None, *places], [*places, None], strict=True):
        chunks = [] if start is None else [Boundary(separator)]
        released += "".join(map(stream.feed, chunks + cut(rng, text[start:end])))
    released += stream.finish()
    assert len(stream.boundaries) == boundaries
    for offset in reversed(stream.boundaries):
        assert released.startswith(separator, offset)
        released = released[:offset] + released[offset + len(separator) :]
    return released


def escaped(texts, rng):
    for escape in rng.choices(ESCAPES, k=rng.randint(0, 3)):
        texts = list(map(escape, texts))
    return texts


@pytest.mark.parametrize("seed", range(4))
def test_a_secret_is_replaced_whole_and_nothing_else_changes(seed):
    rng = random.Random(seed)
    for _ in range(100):
        before, after = prose(rng) + rng.choice(' \n\t("'), rng.choice(' \n\t)"') + prose(rng)
        text, expected = escaped([before + middle + after for middle in (rng.choice(SECRETS), "HIDDEN")], rng)
        assert release(rng, text, 0) == expected


@pytest.mark.parametrize("seed", range(4))
def test_no_part_of_a_secret_appears_wherever_turns_end(seed):
    rng = random.Random(seed)
    for _ in range(100):
        frame = rng.choice(["« %s »", "«\n%s\n»", '«"%s"»'])
        text, expected = escaped([frame % middle for middle in (rng.choice(SECRETS), "HIDDEN")], rng)
        released = release(rng, text, rng.randint(1, 5))
        # The rest of an escape that a boundary cuts is a word that touches the secret, and may go with it.
        head, _, tail = released.partition("HIDDEN")
        assert "HIDDEN" in released
        assert expected.startswith(head) and expected.endswith(tail.replace("HIDDEN", ""))


@pytest.mark.parametrize("seed", range(4))
def test_text_with_no_secret_comes_through_equal(seed):
    rng = random.Random(seed)
    for _ in range(100):
        (text,) = escaped([prose(rng)], rng)
        assert release(rng, text, rng.randint(0, 5)) == text


KEY = "sk-proj-" + "Zq7xW2aB" * 4


def through(guards, chunks):
    stream = GuardStream(guards)
    return "".join(map(stream.feed, chunks)) + stream.finish()


@pytest.mark.parametrize(
    "secrets",
    [
        f"kim@example.org.{KEY}",
        "kim@example.org.AKIAIOSFODNN7EXAMPLE",
        "kim%40example.org.eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.SflKxw_RJ",
        f"{KEY}-kim@example.org",
        f"{KEY}-4111 1111 1111 1111",
        "4111 1111 1111 1111.kim@example.org",
        "4111111111111111@example.org",
    ],
)
def test_secrets_that_share_characters_are_hidden_in_any_order_of_the_guards(secrets):
    rng = random.Random(0)
    for patterns in permutations([EMAIL, CARD_NUMBER, API_KEY]):
        first, *others = [redact(pattern, "#") for pattern in patterns]
        for guards in ([first, *others], [first, Words, *others]):
            assert through(guards, cut(rng, f"Use {secrets} now.")) in (
                "Use # now.",
                "Use ## now.",
                "Use #.# now.",
            )


def test_stop_on_finds_a_key_whose_start_was_replaced_but_not_one_that_was_replaced_whole():
    with pytest.raises(GuardRejected):
        through([redact(EMAIL), stop_on(API_KEY)], [f"kim@example.org.{KEY}"])
    assert through([redact(API_KEY), stop_on(API_KEY)], [f"Use {KEY}."]) == "Use [redacted]."


@pytest.mark.parametrize(
    ("guards", "expected"),
    [
        ([redact(EMAIL), redact("d", "D")], "To [reDacteD]."),
        ([redact(EMAIL), stop_on(r"To \w+@")], "To [redacted]."),
        ([redact(r"\w+(?=@)", "***"), stop_on(EMAIL)], "To ***@example.org."),
        ([redact(EMAIL, f"<{KEY}>"), redact(API_KEY)], "To <[redacted]>."),
    ],
)
def test_otherwise_a_guard_judges_only_what_the_one_before_it_released(guards, expected):
    assert through(guards, ["To kim@example.org."]) == expected
