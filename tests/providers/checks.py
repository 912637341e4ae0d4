"""What a real service checks in a request: its signature, and its shape against the SDK's own schema."""

import hashlib
import hmac
import re
import typing
from collections.abc import Iterable, Sequence
from functools import cache
from types import UnionType
from urllib.parse import quote

import botocore.session
import typing_extensions
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

# Fields of compatible servers, which go back only to the server that sent them.
DIALECT = {"reasoning", "reasoning_content", "reasoning_details", "extra_content"}


def is_signed(request, secret):
    """Signature Version 4, computed without botocore."""
    match = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=[^/]+/(\d{8}/[\w-]+/bedrock/aws4_request), "
        r"SignedHeaders=(\S+), Signature=(\w+)",
        request.headers.get("authorization", ""),
    )
    if not match:
        return False
    scope, names, signature = match.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    digest = hashlib.sha256(request.body).hexdigest()
    canonical = "\n".join(["POST", quote(request.path), "", headers, names, digest])
    lines = [
        "AWS4-HMAC-SHA256",
        request.headers["x-amz-date"],
        scope,
        hashlib.sha256(canonical.encode()).hexdigest(),
    ]
    key = f"AWS4{secret}".encode()
    for step in [*scope.split("/"), "\n".join(lines)]:
        key = hmac.digest(key, step.encode(), "sha256")
    return "host" in names.split(";") and key.hex() == signature


@cache
def _hints(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def fits_type(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.Annotated):
        return fits_type(value, arguments[0])
    if origin in (typing.Union, UnionType):
        return any(fits_type(value, choice) for choice in arguments)
    if origin in (typing.Literal, typing_extensions.Literal):
        return value in arguments
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits_type(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(hint):
        hints = _hints(hint)
        required = {name for name, field in hints.items() if typing.get_origin(field) is typing.Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys() | DIALECT
            and all(fits_type(value[name], hints[name]) for name in value.keys() & hints.keys())
        )
    return isinstance(value, (int, float) if hint is float else origin or hint)


def fits_shape(value, shape):
    """botocore checks types before it sends. This adds the patterns, enums and lengths that it leaves out."""
    if shape.type_name == "structure":
        return shape.is_document_type or (
            set(shape.required_members) - {"modelId"} <= value.keys() <= shape.members.keys()
            and all(fits_shape(value[name], shape.members[name]) for name in value)
        )
    if shape.type_name == "list":
        return all(fits_shape(item, shape.member) for item in value)
    if shape.type_name == "string":
        rules = shape.metadata
        fits_pattern = re.fullmatch(rules.get("pattern", "(?s).*"), value)
        return (
            fits_pattern
            and value.strip()
            and value in rules.get("enum", [value])
            and len(value) <= rules.get("max", 2**30)
        )
    return True


@cache
def _converse_shape():
    return botocore.session.Session().get_service_model("bedrock-runtime").shape_for("ConverseStreamRequest")


def fits_schema(path, body):
    if path.endswith("/converse-stream"):
        roles = [turn["role"] for turn in body["messages"]]
        alternates = all(role == ("user", "assistant")[position % 2] for position, role in enumerate(roles))
        return (
            alternates
            and all(turn["content"] for turn in body["messages"])
            and fits_shape(body, _converse_shape())
        )
    if "/chat/completions" in path:
        return fits_type(body, CompletionCreateParamsStreaming)
    # No SDK has a schema for the bodies of InvokeModel.
    return "/responses" not in path or fits_type(body, ResponseCreateParamsStreaming)
