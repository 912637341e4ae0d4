"""The failure of a tool or a step as JSON, so that a replay takes the same way through the caller's code."""

from __future__ import annotations

from contextlib import suppress
from typing import NoReturn

from ..errors import StepFailed
from .declared import DeclaredTypes, full_name
from .library_errors import decode_http, decode_validation_error, encode_http, encode_validation_error
from .values import Json, Unstorable, decode, encode

_LEFT_OUT = ("_hosepipe_call", "__notes__", "partial")
#: Built-in errors keep these outside their `__dict__`.
_BUILT_IN_FIELDS = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    UnicodeError: ("encoding", "object", "start", "end", "reason"),
    ImportError: ("msg", "name", "path"),
}


class _Unrecorded:
    """Stands for an attribute of a replayed error that had no JSON form, so that using it is a clear error."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __repr__(self) -> str:
        return f"<{self._what}, which was not recorded>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise StepFailed(
            f"a replay has no {self._what}; catch that error inside the step, and return a value"
        )


def encode_error(error: Exception, types: DeclaredTypes) -> Json:
    """Return an error's class and message, and those of its arguments and attributes that have a JSON form."""
    data: Json = {"class": full_name(type(error)), "message": str(error), "attributes": {}}
    with suppress(Unstorable):
        data["args"] = encode(list(error.args), types, "an error")
    if isinstance(error, ExceptionGroup):
        data["args"] = [error.message]
        data["exceptions"] = [encode_error(one, types) for one in error.exceptions]
    if validation := encode_validation_error(error):
        data["validation"] = validation
    fields = [name for kind, names in _BUILT_IN_FIELDS.items() if isinstance(error, kind) for name in names]
    built_in = {name: value for name in fields if (value := getattr(error, name, None)) is not None}
    for name, value in (built_in | vars(error)).items():
        if name not in _LEFT_OUT:
            try:
                data["attributes"][name] = encode(value, types, "an error")
            except Unstorable:
                data.setdefault("objects", {})[name] = encode_http(value)
    return data


def decode_error(data: Json, types: DeclaredTypes) -> Exception:
    """Return the recorded error, if the program has defined its class, and otherwise a `StepFailed`."""
    if "validation" in data:
        with suppress(Exception):
            return decode_validation_error(data["validation"])
    known = [Exception]
    for kind in known:
        known += type.__subclasses__(kind)
    # The newest comes last, where a module was reloaded or a function has defined its class twice.
    for kind in reversed(known):
        if full_name(kind) == data["class"]:
            with suppress(Exception):
                args = decode(data.get("args", [data["message"]]), types)
                if "exceptions" in data:
                    args.append([decode_error(one, types) for one in data["exceptions"]])
                error = kind.__new__(kind, *args)
                error.args = tuple(args)
                for name, value in decode(data["attributes"], types).items():
                    object.__setattr__(error, name, value)
                for name, http in data.get("objects", {}).items():
                    value = decode_http(http) if http else _Unrecorded(f"{kind.__name__}.{name}")
                    object.__setattr__(error, name, value)
                return error
    return StepFailed(f"{data['class']}: {data['message']}")
