"""Reading what a client asks for: JSON within the server's limits, and the request to start a run."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..failures import Refusal
from ..limits import ServerLimits

RUN_ID_PATTERN = r"[A-Za-z0-9_.:-]{1,128}"
#: The largest whole number that JavaScript, and Lua in Redis, hold exactly.
_MAX_NUMBER = 2**53 - 1

RunId = Annotated[str, Field(pattern=f"^{RUN_ID_PATTERN}$")]
Count = Annotated[int, Field(ge=0, le=_MAX_NUMBER)]
PositiveCount = Annotated[int, Field(ge=1, le=_MAX_NUMBER)]


class ClientData(BaseModel):
    """The base of models for a client's JSON. Values are never converted, and unknown fields are ignored."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class RunRequest(ClientData):
    """A request to start a run.

    Attributes:
        run: The id that the client chose. Each identity has its own ids.
        target: The name of the runnable.
        mode: How to call it. In `transform` and `collect`, the input follows through `Subscription.send_input`.
            `chat` streams the items that `chat_output` describes.
        input: The input as JSON data, in the other modes.
        window: How many items may be sent beyond the last acknowledged one. With None, sending acknowledges.
        tree: Whether to publish notices that describe the run's actors.
        thread: For a `Chat`, the conversation to carry on.
        outer_thread: The thread of the client's call around this one. Only a `Chat` with no `thread` uses it.
        again: If the request was sent before, a `RunService.stamp` from before the first time.
    """

    run: RunId
    target: str
    mode: Literal["stream", "invoke", "events", "transform", "collect", "chat"] = "stream"
    input: Any = None
    window: PositiveCount | None = None
    tree: bool = False
    thread: RunId | None = None
    outer_thread: str | None = None
    again: str | None = None


Model = TypeVar("Model", bound=ClientData)


def validate(model: type[Model], fields: dict[str, Any]) -> Model:
    """Return a client's JSON object as an instance of `model`.

    Raises:
        Refusal: With `bad_request`. The message names the first bad field, and does not quote its value.
    """
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))
        raise Refusal("bad_request", f'"{place}": {problem["msg"]}') from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def load_json(text: str, limits: ServerLimits) -> dict[str, Any]:
    """Parse one JSON object from a client.

    Raises:
        Refusal: With `too_large` if it is past `frame_bytes` or `nesting`, or `bad_request` if it is malformed.
    """
    if len(text) > limits.frame_bytes:
        raise Refusal("too_large", f"a message may have {limits.frame_bytes} bytes; this has {len(text)}")
    try:
        fields = _decode(text)
        # Counting brackets is quick, and rules out nearly every message.
        too_deep_error = text.count("[") + text.count("{") > limits.nesting and any(
            depth > limits.nesting for depth, _ in enumerate(containers_by_depth(fields), 1)
        )
    except RecursionError:
        too_deep_error = True
    except json.JSONDecodeError as error:
        raise Refusal("bad_request", f"not JSON: {error}") from None
    except ValueError:
        raise Refusal("bad_request", "a number is out of range") from None
    if too_deep_error:
        raise Refusal("too_large", f"JSON may be nested {limits.nesting} deep")
    if not isinstance(fields, dict):
        raise Refusal("bad_request", "a message is a JSON object")
    return fields


def containers_by_depth(value: Any) -> Iterator[list[Any]]:
    """Yield the lists and dicts in a JSON value, one depth at a time, from the outermost."""
    level = [value]
    while level := [one for one in level if isinstance(one, (list, dict))]:
        yield level
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]


def count_members(value: Any) -> int:
    """Return how many list items and dict entries a JSON value has, at all depths."""
    return sum(len(container) for level in containers_by_depth(value) for container in level)
