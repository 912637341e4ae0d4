"""Ready patterns. Every repeat is bounded, so no text can make one outgrow the default `max_length`."""

# Latin, Greek and Cyrillic. `\w` would take in the prose around an address in a script with no spaces.
_LETTERS = r"A-Za-z\u00c0-\u024f\u0370-\u052f"

EMAIL = (
    rf"[{_LETTERS}0-9_][{_LETTERS}0-9_.%+'-]{{0,63}}+"
    rf"@[{_LETTERS}0-9][{_LETTERS}0-9.-]{{0,160}}\.(?:xn--[a-z0-9-]{{2,20}}|[{_LETTERS}]{{2,24}})"
)
"""An email address."""

_GAP = r"[ .\u00a0\u202f\u2010-\u2013-]"

CARD_NUMBER = (
    r"\d(?<!\d\d)(?:"
    r"\d{13,18}|(?<=4)\d{12}"  # of 13 digits, only Visa's: a time in milliseconds has as many
    rf"|\d{{3}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
    rf"|\d{{3}}(?:{_GAP}?\d{{4}}){{2}}{_GAP}(?:\d{{4}}{_GAP}\d{{3}}|\d{{1,7}})"
    rf"|\d{{3}}(?:{_GAP}?\d{{4}}){{3}}"
    r")(?!\d)"
)
"""13 to 19 digits, unbroken or grouped as on a card. The check digit is not tested."""

API_KEY = (
    r"(?<![A-Za-z0-9])(?:"
    r"(?:sk-|[sr]k_live_|[sr]k_test_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza)[A-Za-z0-9_-]{20,240}"
    r"|(?:hf|npm|gsk)_[A-Za-z0-9]{30,240}"
    r"|A[KS]IA[A-Z0-9]{16}"
    r"|ABSK[A-Za-z0-9+/=]{100,240}"
    r")"
)
"""A key with the prefix of OpenAI, Anthropic, Stripe, GitHub, GitLab, Slack, Google, Hugging Face, npm, Groq
or AWS (access key ids and long-term Bedrock keys)."""
