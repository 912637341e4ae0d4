"""What a replay recognises a step by. Only digests of it reach the journal.

The fingerprint must be the same in a replay. It covers the arguments, and the immutable values that the function
is bound to. The other objects that a step uses, such as a client, may rightly change between calls. The values
that say which object it is, such as its id, are its names, and a record with other names is never used. The rest
of their data becomes traits, which only decide between the recorded steps that are left.
"""

from __future__ import annotations

import dis
import re
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from inspect import iscoroutinefunction
from itertools import islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from attrs import Factory, frozen

from ..guards.objects import attributes_of
from .declared import is_record
from .values import Json, Unstorable, describe, fingerprint, is_incidental, is_standard

_CODE = (type, ModuleType, FunctionType, MethodType, BuiltinMethodType)
#: How many values of one object become traits, so that a large object costs no more than a small one.
_MAX_VALUES = 64
#: The last word of an attribute that says which object this is. The second kind counts only without the first.
_ID_WORDS = frozenset({"id", "uuid", "pk"})
_NAME_WORDS = frozenset("name username number email owner user account customer tenant order".split())  # noqa: SIM905
#: An attribute with one of these words is about a credential, a connection or a position, which may change.
_PASSING_WORDS = frozenset(
    "key token session connection client request trace run process worker host last next".split()  # noqa: SIM905
)
#: How far inside an object, and among how many keys of a dict, its names are looked for.
_MAX_DEPTH, _MAX_KEYS = 3, 1000


@frozen
class Likeness:
    """Digests of the data in the objects that a step uses.

    Attributes:
        names: Of the values that say which object it is, by the digests of their places.
        traits: Of its first plain values, each with its place.
    """

    names: dict[str, str] = Factory(dict)
    traits: frozenset[str] = frozenset()

    def contradicts(self, other: Likeness) -> bool:
        """Return whether the two are of different objects."""
        return any(other.names.get(place, name) != name for place, name in self.names.items())

    def as_fields(self) -> dict[str, str]:
        """Return the fields that a `start` record has for it."""
        fields = {"names": [f"{place}:{name}" for place, name in self.names.items()], "traits": self.traits}
        return {field: ",".join(sorted(parts)) for field, parts in fields.items() if parts}

    @classmethod
    def from_fields(cls, names: str, traits: str) -> Likeness:
        """The reverse of `as_fields`."""
        pairs = (pair.split(":") for pair in names.split(",") if pair)
        return cls(dict(pairs), frozenset(traits.split(",")) - {""})


NO_LIKENESS = Likeness()


class StepIdentities:
    """Identifies the steps of one run."""

    def __init__(self) -> None:
        # An object keeps the names and traits that it first had, since a replayed step does not change it.
        self._seen: dict[int, tuple[object, dict[str, Any], list[str]]] = {}

    def of(self, function: Any, arguments: dict[str, Any], key: Any) -> tuple[str, Likeness]:
        """Return the fingerprint and the likeness of a call of `function`. A `key` stands for its objects."""
        fixed, changing = {}, {}
        for name, value in _bound_values(function).items():
            if _is_immutable(value):
                fixed[name] = value
            elif not isinstance(value, type | ModuleType):
                changing[name] = value

        def stand_in(value: object) -> Json:
            with suppress(Unstorable, RecursionError):
                return _as_data(value)
            changing[str(len(changing))] = value
            return None

        digest = fingerprint([arguments, fixed] if fixed else arguments, stand_in)
        if key is not None:
            return digest, Likeness({"key": fingerprint(key)})
        names, traits = dict[str, str](), list[str]()
        for variable, value in changing.items():
            if id(value) not in self._seen:
                self._seen[id(value)] = value, _names_of(value), _traits_of(value)
            _, its_names, its_traits = self._seen[id(value)]
            names |= {fingerprint([variable, path])[:8]: fingerprint(one) for path, one in its_names.items()}
            traits += [f"{variable}:{one}" for one in its_traits]
        return digest, Likeness(names, frozenset(traits))


def _bound_values(function: Any) -> dict[str, Any]:
    """Return a method's instance, a callable object, or a function's defaults and closure."""
    if not isinstance(function, FunctionType):
        return {"self": getattr(function, "__self__", function)}
    values = {f"default {index}": one for index, one in enumerate(function.__defaults__ or ())}
    values |= function.__kwdefaults__ or {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name not in _assigned_by(function.__code__):
            with suppress(ValueError):  # The variable has no value yet.
                values[name] = cell.cell_contents
    return values


@lru_cache(maxsize=1024)
def _assigned_by(code: CodeType) -> frozenset[str]:
    """Return the `nonlocal` variables that the code sets. They are its state and not its input."""
    return frozenset(one.argval for one in dis.get_instructions(code) if one.opname == "STORE_DEREF")


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    if isinstance(value, Enum):
        return True
    kind: Any = type(value)
    if kind.__hash__ is None:
        return False
    if is_record(kind) and kind.__hash__ is not object.__hash__:
        fields = attributes_of(value).items()
        return all(_is_immutable(one) for name, one in fields if not is_incidental(kind, name))
    return is_standard(kind)


def _as_data(value: object) -> Json:
    """Return an object of a plain class by its attributes. Raises `Unstorable` if it is more than data."""
    kind: Any = type(value)
    if isinstance(value, _CODE) or _is_client(kind) or not (attributes := attributes_of(value)):
        raise Unstorable
    fields = {name: one for name, one in attributes.items() if not is_incidental(kind, name)}
    return [kind.__name__, describe(fields, _as_data, strict=True)]


@lru_cache(maxsize=1024)
def _is_client(kind: type) -> bool:
    return any(
        name in ("close", "__enter__") or iscoroutinefunction(member)
        for base in kind.__mro__
        for name, member in vars(base).items()
    )


def _names_of(value: object, depth: int = _MAX_DEPTH) -> dict[str, Any]:
    """Return the values that say which object this is, by their paths."""
    if isinstance(value, str | int | UUID | Enum) and not isinstance(value, bool):
        return {"": value}
    if not depth or type(value).__module__.startswith("hosepipe."):  # A run's id is new at each call.
        return {}
    if isinstance(value, FunctionType | MethodType | BuiltinMethodType):
        bound = _bound_values(value)
        choices = [
            {
                name: one
                for name, one in bound.items()
                if name == "self" or _is_named(name, _ID_WORDS | _NAME_WORDS)
            }
        ]
    else:
        inner = dict(islice(value.items(), _MAX_KEYS)) if isinstance(value, dict) else attributes_of(value)
        choices = [
            {name: one for name, one in inner.items() if isinstance(name, str) and _is_named(name, words)}
            for words in (_ID_WORDS, _NAME_WORDS)
        ]
    for chosen in choices:
        names = {
            f"{name}.{path}": found
            for name, one in chosen.items()
            for path, found in _names_of(one, depth - 1).items()
        }
        if names:
            return names
    return {}


@lru_cache(maxsize=4096)
def _is_named(attribute: str, last_words: frozenset[str]) -> bool:
    """Return whether an attribute, in snake or camel case, ends with one of `last_words` and is not passing."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", attribute[-100:])]
    return bool(words) and words[-1] in last_words and _PASSING_WORDS.isdisjoint(words)


def _traits_of(value: object) -> list[str]:
    """Return a short digest of each of the first plain values in an object, with where it is."""
    traits, found = [], [("", value)]
    for path, one in found:
        if isinstance(one, dict):  # It is copied first, since a step in another thread may be changing it.
            inner: Any = [
                pair for pair in list(islice(one.items(), _MAX_VALUES)) if type(pair[0]) in (str, int)
            ]
        elif isinstance(one, list | tuple):
            inner = enumerate(one)
        elif is_standard(type(one)) or isinstance(one, str | Enum):
            traits.append(fingerprint([path, one])[:8])
            continue
        elif isinstance(one, FunctionType | MethodType | BuiltinMethodType):
            inner = _bound_values(one).items()
        else:
            inner = () if isinstance(one, _CODE) else attributes_of(one).items()
        room = range(_MAX_VALUES - len(found))
        found += [(f"{path}.{key}", item) for _, (key, item) in zip(room, inner, strict=False)]
    return traits
