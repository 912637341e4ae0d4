"""Measures the ready patterns: the share of secrets that they hide whole, and their false matches.

Run `python -m scenarios.benchmarks.patterns`. The secrets are generated from a fixed seed. The keys have
the prefixes, alphabets and lengths in gitleaks' default rules, except for those in `OTHER_KEYS`. The cards and
addresses cover what Presidio's recognizers accept, and more.
"""

from __future__ import annotations

import base64
import json
import random
import re
import string
import sysconfig
import uuid
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, urlencode

from hosepipe.guards import API_KEY, CARD_NUMBER, EMAIL, GuardStream, redact

HIDDEN = "HIDDEN"
SAMPLES = 20
ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "u": string.ascii_letters + string.digits + "_-",
    "l": string.ascii_lowercase,
    "U": string.ascii_uppercase + "234567",
    "h": "0123456789abcdef",
    "d": string.digits,
}

# `<a20>` stands for 20 characters of the alphabet `a`.
GITLEAKS_KEYS = [
    *("sk-<a20>T3BlbkFJ<a20>", "sk-proj-<u74>T3BlbkFJ<u74>", "sk-svcacct-<u58>T3BlbkFJ<u58>"),
    *("sk-ant-api03-<u93>AA", "sk-ant-admin01-<u93>AA", "pplx-<a48>", "hf_<l34>", "api_org_<l34>"),
    *("AKIA<U16>", "ASIA<U16>", "ABSK<b132>=", "bedrock-api-key-YmVkcm9jay5hbWF6b25hd3MuY29t<b1200>"),
    *("AIza<u35>", "ghp_<a36>", "gho_<a36>", "ghs_<a36>", "github_pat_<a22>_<a59>", "glpat-<u20>"),
    *("glpat-<u40>.01<l7>", "gldt-<u20>", "glrt-<u20>", "glptt-<h40>", "npm_<a36>", "rubygems_<h48>"),
    *("pypi-AgEIcHlwaS5vcmc<u150>", "xoxb-<d12>-<d12>-<a24>", "xoxp-<d12>-<d12>-<d12>-<a32>"),
    *("xapp-1-<U11>-<d13>-<h64>", "xoxe.xoxp-1-<U164>", "hooks.slack.com/services/<U9>/<U11>/<a24>"),
    *("sk_live_<a24>", "rk_test_<a99>", "sq0atp-<u22>", "shpat_<h32>", "SG.<u22>.<u43>", "SK<h32>"),
    *("xkeysib-<h64>-<a16>", "dapi<h32>", "dop_v1_<h64>", "dp.pt.<a43>", "HRKU-AA<u58>", "hvs.<u95>"),
    *("lin_api_<a40>", "ntn_<d11><a35>", "PMAK-<h24>-<h34>", "pul-<h40>", "pnu_<a36>", "sntryu_<h64>"),
    *("glc_<b120>=", "glsa_<a32>_<h8>", "pscale_tkn_<u43>", "ATATT3<u177>=<U8>", "ops_eyJ<b600>"),
    *("AKCp<a69>", "fm2_<b400>", "sha256~<u43>", "AGE-SECRET-KEY-1<U58>", "eyJ<a33>.eyJ<a120>.<u43>"),
    "-----BEGIN RSA PRIVATE KEY-----\n" + "<b64>\n" * 25 + "<b10>==\n-----END RSA PRIVATE KEY-----",
]
OTHER_KEYS = [
    *("xai-<a80>", "gsk_<a52>", "sk-or-v1-<h64>", "sk-<h32>", "r8_<a37>", "nvapi-<u64>", "tvly-dev-<a32>"),
    *("lsv2_pt_<h32>_<h10>", "pcsk_<a6>_<a63>", "jina_<a60>", "ya29.<u200>", "GOCSPX-<u28>", "whsec_<a32>"),
]
# What comes before a key that has no prefix, and the key.
NAMED_KEYS = [
    ("AWS_SECRET_ACCESS_KEY=", "<b40>"),
    ("aws_secret_access_key = ", "<b40>"),
    ("api-key: ", "<h32>"),
    ("MISTRAL_API_KEY='", "<a32>"),
    ('"apiKey": "', "<a40>"),
    ("client_secret=", "<h40>"),
]
ADDRESSES = [
    *("<l6>@<l7>.com", "<l4>.<l8>@<l5>.co.uk", "<l5>+<l4><d2>@mail.<l6>.org", "<U6>@<U6>.COM", "<d9>@qq.com"),
    *("K<l4>_<l4>@E<l5>.Com", "o'<l5>@<l4>-<l4>.ie", "<l1>@<l1>.io", "<a40>@<l8>.<l8>.<l8>.technology"),
    *(
        "zoë<l2>@münchen.de",
        "иван<d2>@пример.рф",
        "<l4>@<l5>.xn--p1ai",
        "νίκος<d2>@δοκιμή.gr",
        "राम<d2>@डाटा.भारत",
    ),
    *("<l4>=<l5>.com@lists.<l5>.org", "<l4>&<l4>@<l6>.com", "<l5>@例え.jp", "用户@例子.中国"),
]
# The first digits of a card, and the lengths of its groups.
CARDS = [
    *(
        (prefix, (4, 4, 4, 4))
        for prefix in ("4", "51", "55", "2221", "2720", "2200", "6011", "65", "62", "3528")
    ),
    *(("34", (4, 6, 5)), ("37", (4, 6, 5)), ("36", (4, 6, 4)), ("300", (4, 6, 4)), ("4", (4, 3, 3, 3))),
    *(("4", (4, 4, 4, 4, 3)), ("62", (4, 4, 4, 4, 3)), ("5018", (4, 4, 5)), ("6759", (4, 4, 4, 4, 2))),
    ("1", (4, 5, 6)),
]
CONTEXTS: dict[str, Callable[[str], str]] = {
    "prose": lambda secret: f"You can use **{secret}**, or else ({secret}). It is {secret}.",
    "code": lambda secret: f'client = connect("""{secret}""")\nexport VALUE={secret}\n',
    "JSON": lambda secret: json.dumps({"file": f"values:\n{secret}\n", "inner": json.dumps([f"\t{secret}"])}),
    "URL": lambda secret: (
        f"https://example.org/{quote(secret, safe='')}?{urlencode({'a': 1, 'q': secret})}&b=2"
    ),
    # The double quotes keep `repr` from choosing its own quotes by whether the secret has an apostrophe.
    "log": lambda secret: (
        f"2030-01-31 12:00:01,532 WARNING \x1b[31m{secret}\x1b[0m sent " + repr(f'{secret} "ok"'.encode())
    ),
}


def fill(template: str, rng: random.Random) -> str:
    """Return a template with random characters in the place of each `<a20>`."""
    return re.sub(
        r"<(\w)(\d+)>", lambda part: "".join(rng.choices(ALPHABETS[part[1]], k=int(part[2]))), template
    )


def card(prefix: str, groups: tuple[int, ...], rng: random.Random) -> str:
    """Return a card number with a valid check digit, unbroken or grouped."""
    digits = fill(f"{prefix}<d{sum(groups) - len(prefix) - 1}>", rng)
    total = sum(
        int("0246813579"[int(digit)] if place % 2 else digit) for place, digit in enumerate(digits[::-1], 1)
    )
    rest = iter(digits + str(-total % 10))
    return rng.choice(["", " ", "-"]).join("".join(next(rest) for _ in range(size)) for size in groups)


def secrets(rng: random.Random) -> dict[str, tuple[str, list[tuple[str, str, str]]]]:
    """Return each kind's pattern, and its samples: a form, the text before the secret, and the secret."""

    def filled(forms: list[str]) -> list[tuple[str, str, str]]:
        return [(form, "", fill(form, rng)) for form in forms * SAMPLES]

    return {
        "Addresses": (EMAIL, filled(ADDRESSES)),
        "Cards": (CARD_NUMBER, [(str(form), "", card(*form, rng)) for form in CARDS * SAMPLES]),
        "Keys with a prefix": (API_KEY, filled(GITLEAKS_KEYS + OTHER_KEYS)),
        "Keys after a name": (
            API_KEY,
            [(name, name, fill(form, rng)) for name, form in NAMED_KEYS * SAMPLES],
        ),
    }


def ordinary_texts(rng: random.Random) -> dict[str, list[str]]:
    """Return texts in which no secret was planted."""

    def many(make: Callable[[], object]) -> list[str]:
        return [str(make()) for _ in range(20_000)]

    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return {
        "lines of Python's standard library": [
            line for path in library for line in path.read_text(encoding="utf-8").splitlines()
        ],
        "floats": many(lambda: rng.random() * 10 ** rng.randint(-6, 12)),
        "timestamps in s, ms, µs and ns": many(
            lambda: int(rng.uniform(1e9, 2e9) * rng.choice([1, 1e3, 1e6, 1e9]))
        ),
        "dates and phone numbers": many(
            lambda: fill("20<d2>-0<d1>-1<d1> 1<d1>:<d2> +49 <d3> <d4> <d4>", rng)
        ),
        "UUIDs": many(lambda: uuid.UUID(int=rng.getrandbits(128), version=4)),
        "SHA-256 hashes": many(lambda: rng.randbytes(32).hex()),
        "lines of base64": many(
            lambda: rng.choice([base64.b64encode, base64.urlsafe_b64encode])(rng.randbytes(57)).decode()
        ),
        "random 64-bit integers": many(lambda: rng.getrandbits(63)),
    }


def guarded(pattern: str, text: str, replacement: str | Callable[[re.Match[str]], str] = HIDDEN) -> str:
    """Return what `redact` releases of a text."""
    stream = GuardStream([redact(pattern, replacement)])
    return f"{stream.feed(text)}{stream.finish()}"


def matches(pattern: str, text: str) -> list[str]:
    """Return what `redact` hides in a text."""
    found: list[str] = []

    def note(match: re.Match[str]) -> str:
        found.append(match[0])
        return HIDDEN

    guarded(pattern, text, note)
    return found


def main() -> None:
    """Print the share of secrets that are hidden whole with nothing around them changed, then false matches."""
    rng = random.Random(1)
    for kind, (pattern, samples) in secrets(rng).items():
        missed = [
            (form, name)
            for form, before, secret in samples
            for name, place in CONTEXTS.items()
            if guarded(pattern, place(before + secret)) != place(before + HIDDEN)
        ]
        total = len(samples) * len(CONTEXTS)
        print(f"{kind}: {1 - len(missed) / total:.1%} of {total:,}, in {len(samples) // SAMPLES} forms")
        for form in dict.fromkeys(form for form, _ in missed):
            print(
                f"    missed {form!r} in {', '.join(dict.fromkeys(name for one, name in missed if one == form))}"
            )
    for kind, lines in ordinary_texts(rng).items():
        text = "\n".join(lines)
        print(f"{len(lines):,} {kind} ({len(text) / 1e6:.1f} MB)")
        for name, pattern in {"EMAIL": EMAIL, "CARD_NUMBER": CARD_NUMBER, "API_KEY": API_KEY}.items():
            if found := matches(pattern, text):
                print(f"    {name}: {len(found)}, such as {sorted(set(found))[:60]}")


if __name__ == "__main__":
    main()
