"""What a paused job wants to know, and the answers that it is given."""

from __future__ import annotations

import json
from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from ..errors import ConfigurationError
from ..events import Path, to_data
from ..schema import Mismatch, Schema
from .declared import NO_CLASSES, DeclaredTypes
from .values import Json, canonical, decode, encode, reporting_damage

QuestionKind: TypeAlias = Literal["ask", "approval", "tool_call", "interrupted"]

INTERRUPTED_ANSWER: dict[str, Any] = {
    "anyOf": [
        {"enum": ["retry", "fail"]},
        {
            "type": "object",
            "properties": {"result": {}},
            "required": ["result"],
            "additionalProperties": False,
        },
    ]
}


@frozen
class Question:
    """Something that a job needs to know before it can carry on. Answer it with `Job.answer`.

    Attributes:
        id: Names the question, with its place and its value. The same question always has the same id.
        path: The names from the outermost runnable down to the one that asks.
        kind: "ask"; "approval" of a tool call; "tool_call" of a `ToolDefinition`; or "interrupted", for a tool
            or a step that began and never ended. Answer that with "retry", "fail" or `{"result": value}`.
        value: What was asked, unguarded: the value given to `ask`, or a `ToolCall`.
        shown: The value after the guards of the run that asks. Use this in logs and for clients.
        schema: The JSON Schema of the answer, or None if any value will do.
        problem: Why the previous answer was not usable, if the question is being asked again.
    """

    id: str
    path: Path
    kind: QuestionKind
    value: Any = field(repr=False)
    shown: Any = None
    schema: dict[str, Any] | None = field(default=None, repr=False)
    problem: str | None = field(default=None, repr=False)


def question_from(record: Json, types: DeclaredTypes | None) -> Question:
    """Return the question of a record. An object whose class is not in `types` becomes a dict."""
    value = decode(record["value"], types, strict=False)
    shown = decode(record["shown"], types, strict=False) if "shown" in record else value
    with reporting_damage("a question in the job's journal"):
        schema = None if record.get("schema") is None else {**json.loads(record["schema"])}
        path = tuple(record["path"])
    return Question(record["id"], path, record["kind"], value, shown, schema, record.get("problem"))


def answer_text(question: Question, answer: Any) -> str:
    """Return an answer as it is stored, which is the same for equal answers.

    Raises:
        ConfigurationError: The answer does not fit the question.
    """
    if question.schema is None:
        return canonical(encode(answer, NO_CLASSES, "this answer to a question without answer="))
    try:
        data = json.loads(json.dumps(to_data(answer), allow_nan=False, default=str))
        return canonical(Schema.of_json_schema(question.schema).load(data))
    except (Mismatch, ValueError) as error:
        wanted = '"retry", "fail" or {"result": value}' if question.kind == "interrupted" else error
        raise ConfigurationError(f"the answer does not fit the question {question.id!r}: {wanted}") from None
