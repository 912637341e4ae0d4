"""Bounded streams: reader and writer, overflow policies, copy, merge and concat."""

from .bursts import room_in
from .channel import Channel
from .concat import NO_DEFAULT, Collector, EmptyStream, RankedKey, concat, register_concat, too_large
from .fan import Named, merge, merge_named, pump
from .limits import (
    ANY_SIZE,
    DEFAULT_LIMITS,
    SHORT_TEXT,
    TURN,
    Limits,
    Overflow,
    check_capacity,
    check_overflow,
    check_positive,
    size_of,
)
from .reader import Derived, Reader, Statistics, Whole
from .sinks import Converted, Fanout, Meter, Sink, drive, put_value
from .tasks import ActorScope, actors, errand, give_way
from .writer import Writer, as_failure, open_stream

__all__ = [
    "ANY_SIZE",
    "DEFAULT_LIMITS",
    "NO_DEFAULT",
    "SHORT_TEXT",
    "TURN",
    "ActorScope",
    "Channel",
    "Collector",
    "Converted",
    "Derived",
    "EmptyStream",
    "Fanout",
    "Limits",
    "Meter",
    "Named",
    "Overflow",
    "RankedKey",
    "Reader",
    "Sink",
    "Statistics",
    "Whole",
    "Writer",
    "actors",
    "as_failure",
    "check_capacity",
    "check_overflow",
    "check_positive",
    "concat",
    "drive",
    "errand",
    "give_way",
    "merge",
    "merge_named",
    "open_stream",
    "pump",
    "put_value",
    "register_concat",
    "room_in",
    "size_of",
    "too_large",
]
