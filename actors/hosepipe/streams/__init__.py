"""Bounded streams: channels and their overflow policies, readers and writers, copy, merge and concat."""

from .channel import Channel, Supervisor
from .concat import (
    NO_DEFAULT,
    NO_ITEMS_MESSAGE,
    Collector,
    EmptyStream,
    RankedKey,
    can_concat,
    concat,
    memory_of,
    register_concat,
    too_large,
)
from .copying import private_copy
from .limits import (
    DEFAULT_LIMITS,
    YIELD_EVERY,
    Limits,
    Overflow,
    check_capacity,
    check_overflow,
    check_positive,
    size_of,
    without_chunk_limit,
)
from .merge import Named, merge, merge_named
from .pumps import Pump, error_for_reader
from .reader import Reader
from .sinks import Converted, Fanout, Meter, Sink, drive, drive_on_user_loop, put_value
from .source import IterableSource, SingleValue, Source, Statistics, View
from .tasks import SiblingTask, TaskScope, open_unwrapping_nursery, yield_twice
from .writer import Writer, open_stream

__all__ = [
    "DEFAULT_LIMITS",
    "NO_DEFAULT",
    "NO_ITEMS_MESSAGE",
    "YIELD_EVERY",
    "Channel",
    "Collector",
    "Converted",
    "EmptyStream",
    "Fanout",
    "IterableSource",
    "Limits",
    "Meter",
    "Named",
    "Overflow",
    "Pump",
    "RankedKey",
    "Reader",
    "SiblingTask",
    "SingleValue",
    "Sink",
    "Source",
    "Statistics",
    "Supervisor",
    "TaskScope",
    "View",
    "Writer",
    "can_concat",
    "check_capacity",
    "check_overflow",
    "check_positive",
    "concat",
    "drive",
    "drive_on_user_loop",
    "error_for_reader",
    "memory_of",
    "merge",
    "merge_named",
    "open_stream",
    "open_unwrapping_nursery",
    "private_copy",
    "put_value",
    "register_concat",
    "size_of",
    "too_large",
    "without_chunk_limit",
    "yield_twice",
]
