"""Parses Markdown for the page, into a tree of plain data.

No HTML is made here or parsed there. A node is text, or a dict with a "tag" and "children", and the page builds
its elements from those. So HTML in a model's answer stays text.
"""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

import trio
from trio.lowlevel import RunVar

from .failures import Refusal

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

#: The most text that one request may have. The page sends a longer answer in parts.
MAX_CHARACTERS = 32_768
#: A few short table rows can stand for very many empty cells, so the result has a limit of its own.
_MAX_TOKENS = 30_000
_MAX_DEPTH = 24
#: How many seconds a text waits for its turn. Its connection's other messages, such as `cancel`, wait as long.
_MAX_WAIT = 1
_LINK_TARGET = re.compile(r"https?://|mailto:", re.IGNORECASE)

Node: TypeAlias = str | dict[str, Any]

_parsing: RunVar[trio.CapacityLimiter] = RunVar("parsing")
_identities: RunVar[WeakValueDictionary[str, trio.Lock]] = RunVar("parsing identities")


async def parse_markdown(text: str, identity: str) -> list[dict[str, Any]]:
    """Return the top-level blocks of `text`. Each has `line`, the number of its first line, counting from 0.

    One text is parsed at a time, in a worker thread, so that the server's runs go on meanwhile. Each
    `identity` has one place in the queue, so one that sends many texts delays only its own.

    Raises:
        Refusal: With `too_large`, if the text or its tree is past the limit, or with `overloaded`.
    """
    if len(text) > MAX_CHARACTERS:
        raise Refusal("too_large", f"Markdown may have {MAX_CHARACTERS} characters")
    limiter = _parsing.get(trio.CapacityLimiter(1))
    _parsing.set(limiter)
    _identities.set(locks := _identities.get(WeakValueDictionary()))
    with trio.move_on_after(_MAX_WAIT):  # A parse that has begun is finished.
        async with locks.setdefault(identity, trio.Lock()):
            return await trio.to_thread.run_sync(_parse, text, limiter=limiter)
    raise Refusal("overloaded", "the server is busy with other Markdown")


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _MAX_DEPTH})
    # Without link definitions each block stands alone, so the page need only send the end of a growing answer.
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.block.ruler.before("table", "limits", lambda state, *_: _check_size(state.tokens, state.level))
    return parser


def _check_size(tokens: list[Token], depth: int = 0) -> bool:
    """Refuse text that has too many parts, or lists so deep that the parser would leave out their text.

    This is also a rule of the parser's, tried before each block, so it returns False for "no match".
    """
    if len(tokens) > _MAX_TOKENS or depth >= _MAX_DEPTH - 2:
        raise Refusal("too_large", "the Markdown has too many parts, or is nested too deep")
    return False


def _parse(text: str) -> list[dict[str, Any]]:
    tokens = _parser().parse(text)
    _check_size(tokens)
    lines = [token.map[0] for token in tokens if token.level == 0 and token.map]
    blocks = [node for node in _to_nodes(tokens) if isinstance(node, dict)]
    return [{**block, "line": line} for block, line in zip(blocks, lines, strict=True)]


def _to_nodes(tokens: list[Token]) -> list[Node]:
    """Turn the parser's flat list of opening, closing and whole tokens into a tree."""
    open_lists: list[list[Node]] = [[]]
    for token in tokens:
        if token.hidden:  # The paragraphs of a tight list have no element.
            continue
        if token.nesting == 1:
            children: list[Node] = []
            # Emphasis can nest without limit, and JSON cannot. Deeper text joins its parent's.
            if len(open_lists) > _MAX_DEPTH:
                children = open_lists[-1]
            else:
                open_lists[-1].append({"tag": token.tag, **_attributes(token), "children": children})
            open_lists.append(children)
        elif token.nesting == -1:
            open_lists.pop()
        else:
            open_lists[-1].extend(_whole_token(token))
    return open_lists[0]


def _whole_token(token: Token) -> list[Node]:
    match token.type:
        case "inline":
            return _to_nodes(token.children or [])
        case "fence" | "code_block":
            return [
                {"tag": "pre", "language": token.info.strip().partition(" ")[0], "children": [token.content]}
            ]
        case "code_inline":
            return [{"tag": "code", "children": [token.content]}]
        case "softbreak" | "hardbreak" | "hr":
            return [{"tag": token.tag, "children": []}]
        case "image":
            return [{"tag": "image", **_attributes(token), "children": [token.content]}]
    return [token.content] if token.content else []


def _attributes(token: Token) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if _LINK_TARGET.match(target := str(token.attrGet("href") or token.attrGet("src") or "")):
        found["href"] = target
    if (start := token.attrGet("start")) is not None:
        found["start"] = start
    if style := token.attrGet("style"):
        found["align"] = str(style).removeprefix("text-align:")
    return found
