"""Boundaries between turns, and the strings that carry them from one guard to the next."""

from __future__ import annotations

from collections.abc import Sequence


class Boundary(str):
    """Marks where one model turn, or one stretch of thinking, ends and the next begins.

    Its value is the separator that the reader sees: a paragraph break, or nothing.
    """


class Replacement(str):
    """The text that replaced a match of a ready pattern, or any match that ran across a boundary.

    Such a match may have taken the first or last characters of a different secret, so later guards also
    search the `original` pieces.
    """

    original: Sequence[str] = ()

    @property
    def crosses_boundary(self) -> bool:
        return any(isinstance(piece, Boundary) for piece in self.original)


class MarkedText(str):
    """Text whose `pieces` include a `Boundary` or a `Replacement`."""

    pieces: Sequence[str] = ()


def is_mark(piece: str) -> bool:
    """Return whether a piece is more than plain text."""
    return isinstance(piece, Boundary | Replacement)


def join_pieces(pieces: Sequence[str]) -> str:
    """Join pieces into one string, from which `pieces_of` gets the marks back."""
    text = "".join(pieces)
    if not any(map(is_mark, pieces)):
        return text
    marked = MarkedText(text)
    marked.pieces = pieces
    return marked


def pieces_of(text: str) -> Sequence[str]:
    """Return the plain pieces and the marks that a text consists of."""
    return text.pieces if isinstance(text, MarkedText) else (text,)


def plain(text: str) -> str:
    """Return the characters of any kind of string as an exact `str`."""
    return str.__str__(text)
