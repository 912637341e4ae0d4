"""Ready patterns. `scenarios/benchmarks/patterns.py` measures what they catch and what they match falsely."""

from __future__ import annotations

import re


class CheckedPattern(str):
    """A regular expression whose matches must pass a further test, which `redact` and `stop_on` apply."""

    def check(self, text: str) -> int:
        """Return how many of a match's first characters are a real match: all, some or none."""
        raise NotImplementedError


# Scripts that put spaces between words. `\w` would take in the prose around an address in Chinese or Thai.
_LETTERS = (
    r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0300-\u052f"  # Latin, accents, Greek and Cyrillic
    r"\u0531-\u0556\u0561-\u0587\u05d0-\u05ea\u0620-\u0669"  # Armenian, Hebrew and Arabic
    r"\u066e-\u06d3\u0900-\u0963\u0966-\u0dff\u10a0-\u10ff\u1e00-\u1eff"  # Indic, Georgian and Vietnamese
)
_UNSPACED = r"\u0e01-\u0e4e\u3041-\u30ff\u4e00-\u9fff\uac00-\ud7a3"  # Thai, Japanese, Chinese and Korean
_NAME = rf"[{_LETTERS}0-9_.+'-]{{0,127}}+"
_DOMAIN = rf"[{_LETTERS}0-9][{_LETTERS}0-9.-]{{0,160}}\."
# `git` is the account of everyone who uses a repository over SSH.
_AFTER_GIT = rf"(?<=git@)(?:(?<![{_LETTERS}0-9_.+-]git@)|(?<=\\[nt]git@)|(?<=%[0-9A-F]{{2}}git@))"
_GIT_HOST = r"(?:git(?:hub|lab)\.com|bitbucket\.org)(?!\.?[\w-])"
_REPOSITORY = r"[a-z0-9.-]{1,100}+[:/][\w.~-]{0,100}?(?:/|\.git)"
#: What `EMAIL` leaves alone after an `@`: a locale and a repository.
EMAIL_EXCEPTIONS = rf"(?![a-z]{{1,16}}\.(?i:utf)-?8|{_AFTER_GIT}(?:{_GIT_HOST}|{_REPOSITORY}))"

EMAIL = (
    rf"(?:[{_LETTERS}0-9_](?!(?<=[bfru])'){_NAME}"  # b'...' is a string's prefix
    rf"(?:(?:&|%(?![0-9A-Fa-f]{{2}})){_NAME})?"  # %20 is a space
    # A mailing list puts a domain after `=`. Elsewhere that sign comes before an address, as in `to=kim@`.
    rf"(?:={_NAME}(?<=\.com|\.org|\.net|\.edu|\.gov))?|[{_UNSPACED}]{{1,8}}+)"
    r"[@\uff20](?!\dx\.(?:png|jpe?g|webp))"  # icon@2x.png is a file
    f"{EMAIL_EXCEPTIONS}"
    # A capitalised ending is the last choice, since it is more often the first word of the next sentence.
    rf"(?:{_DOMAIN}(?:xn--[a-z0-9-]{{2,20}}|[a-z]{{2,24}}|Com|Org|Net|(?![A-Z][a-z])[{_LETTERS}]{{2,24}})"
    rf"|{_DOMAIN}[{_LETTERS}]{{2,24}}"
    r"|[\w-]{1,63}\.(?:(?:co|com|ne|or)\.)?(?:[a-z]{2,24}|中国|中國|公司|香港|台灣|한국|ไทย))"
)
"""An email address."""

# The first digits and the lengths of the numbers that each network issues.
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[1-5]|2[2-7])\d{14}"  # Mastercard and Mir
    r"|3[47]\d{13}"  # American Express
    r"|3[0689]\d{12}(?:\d\d)?"  # Diners Club
    r"|(?:35|5[06-8]|6\d|8[12])\d{14}|9792\d{12}"  # JCB, Discover, UnionPay, RuPay, Elo, Troy and others
    r"|(?:35[2-8]\d|506[01]|6011|62\d\d|64[4-9]\d|65\d\d)\d{13,15}"  # their longer numbers
    r"|(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{9,15}"  # Maestro
    r"|1(?!00)\d{14}"  # UATP
)


class _CardPattern(CheckedPattern):
    def check(self, text: str) -> int:
        # The last group may be a number that follows the card, such as its security code.
        for group in reversed(list(re.finditer(r"(\d+)(?:\.0$)?", text))):
            digits = [int(digit) for digit in text[: group.end(1)] if digit.isdecimal()]
            checksum = sum(digits[::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
            if checksum % 10 == 0 and _ISSUED.fullmatch("".join(map(str, digits))):
                return group.end()
        return 0


_GAP = r"(?:[ +\u00a0\u2009\u202f\u2010-\u2013-]| - |  )"

CARD_NUMBER: str = _CardPattern(
    r"\d(?<!\d\d)(?<![0-9a-f]{3}\d)(?<![0-9a-f]{4}-[0-9a-f]{4}-\d)(?:"  # not in a number, hash or UUID
    # Unbroken, and neither a negative number nor a part of a fraction. A spreadsheet may have added `.0`.
    r"(?<!\d\.\d)(?<![\[:,]-\d)(?<![:,] -\d)\d{12,18}(?!\.\d\d|\.[1-9])(?:\.0)?"
    rf"|\d{{3}}{_GAP}(?:\d{{6}}{_GAP}\d{{4,5}}|\d{{4}}{_GAP}\d{{5}}|\d{{3}}(?:{_GAP}\d{{3}}){{2}})"
    rf"|\d{{3}}{_GAP}\d{{5}}{_GAP}\d{{6}}"
    rf"|\d{{3}}(?:{_GAP}?\d{{4}}){{2}}{_GAP}(?:\d{{4}}{_GAP}\d{{1,3}}|\d{{1,7}})"
    rf"|(?!\d{{15}})\d{{3}}(?:{_GAP}?\d{{4}}){{3}}"
    r"|\d{3}(?:(?:\.\d{4}){3}|\.\d{6}\.\d{4,5})"
    r")(?!\d|[0-9a-f]{3}|(?:-[0-9a-f]{4})?-[0-9a-f]{12})"
)
"""A payment card's number, unbroken or grouped, with a network's prefix and length and a valid check digit."""

_ALPHANUMERIC = "[A-Za-z0-9]"
_URL_SAFE = "[A-Za-z0-9_-]"
_BASE64 = "[A-Za-z0-9+/=]"
_NOT_WORDS = rf"(?![a-z]{{1,12}}(?:[_-][a-z]{{1,12}}){{2,}}+(?!{_URL_SAFE}))"  # as in sk-learn-for-beginners

# Prefixes, which spaces separate, and what follows them. A key that is longer than usual is hidden whole.
_KEY_FORMS = [
    (
        r"sk- sk_(?:live|test|prod)_ rk_(?:live|test|prod)_ gh[pousr]_ github_pat_ xox[abeoprs]- xoxe\.xox[bp]-"
        r" xapp- AIza GOCSPX- ya29\. nvapi- tvly- lsv2_(?:pt|sk)_ pcsk_ tgp_v1_ pypi-AgE hv[sb]\. HRKU- PMAK-"
        r" glsa_ sq0(?:atp|csp)- xkeysib- pscale_(?:tkn|pw|oauth)_ sb_secret_ sha256~ AGE-SECRET-KEY-1",
        rf"{_NOT_WORDS}{_URL_SAFE}{{20,}}",
    ),
    (
        r"hf_ api_org_ gsk_ xai- pplx- r8_ csk- jina_ sk_ npm_ ntn_ lin_api_ do[opr]_v1_ shp(?:at|ca|pa|ss)_"
        r" whsec_ sntryu_ rubygems_ pul- pnu_ sbp_ dp\.pt\. AKCp",
        rf"{_ALPHANUMERIC}{{30,}}",
    ),
    (
        r"gl(?:pat|dt|rt|ptt|ft|cbt|imt|oas|soat|ffct|agent)- GR1348941",
        rf"{_URL_SAFE}{{20,}}(?:\.[0-9a-z]{{2}}\.?[0-9a-z]{{7}}\b)?",
    ),
    ("A[KSB]IA", "[A-Z0-9]{16,}"),
    ("ABSK bedrock-api-key- glc_ sntrys_ ops_eyJ fm2_", rf"{_BASE64}{{32,}}(?:_{_BASE64}{{40,}})?"),
    ("dapi SK", r"[0-9a-f]{32,}(?:-\d\b)?"),
    ("ATATT3", "[A-Za-z0-9_=-]{100,}"),
    (r"SG\.", rf"{_URL_SAFE}{{16,64}}\.{_URL_SAFE}{{16,}}"),
    ("eyJ", rf"{_URL_SAFE}{{10,4000}}+\.eyJ{_URL_SAFE}{{10,}}+\.{_URL_SAFE}*"),  # a JSON Web Token
    (r"hooks\.slack\.com/(?:services|workflows|triggers)/", "[A-Za-z0-9/]{40,}"),
    (
        r"-----BEGIN[A-Z\s+]{1,12}PRIVATE[\s+]KEY-----",
        rf"(?:\s*+{_BASE64}{{16,}}+)+(?:[\sA-Za-z0-9+/=]{{0,40}}-----END[A-Z +]{{12,30}}-----)?",
    ),
]

# A key with no prefix is known by the name that it is assigned to.
_KEY_NAMES = ("api[ +_-]key", "apikey", "access[_-]key", "accesskey", "secret[_-]key", "secret", "api_token")
_AFTER_NAME = "|".join(
    rf"""(?<=(?i:{name})[ +"':=]{{{width}}})""" for name in _KEY_NAMES for width in range(1, 5)
)
_NAMED_KEY = (
    r"""(?:(?<=[:="'])(?!(?<=:)\+|(?<=\+=)\+)|(?<=[:=] |:\+)|(?<=\+=\+))"""  # A query has + for a space.
    rf"(?:{_AFTER_NAME})"
    r"(?=[\w+/-]{0,80}?[A-Za-z0-9]{10})(?![a-z_]*+(?![\w+/-])|[A-Z_]*+(?![\w+/-]))"  # not a variable's name
    r"[A-Za-z0-9+/_-]{32,}={0,2}"
)

API_KEY = (
    rf"(?<!{_ALPHANUMERIC})(?:"
    + "".join(f"(?:{prefixes.replace(' ', '|')}){rest}|" for prefixes, rest in _KEY_FORMS)
    + f"{_NAMED_KEY})"
)
"""A key or token with a well-known prefix, a private key, or a long value assigned to a name like `api_key`."""

READY_PATTERNS = frozenset({EMAIL, CARD_NUMBER, API_KEY})
