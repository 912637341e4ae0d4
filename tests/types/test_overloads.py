import inspect
from typing import get_args, get_overloads, get_type_hints

from hosepipe import Pipe


def test_the_overloads_of_pipe_take_all_its_arguments():
    for overload in get_overloads(Pipe.__init__):
        hints = get_type_hints(overload)
        [shared] = get_args(hints.pop("arguments"))
        assert {*hints, *shared.__annotations__} == {"return", *inspect.signature(Pipe.__init__).parameters}
