"""What Chat Completions and Responses say in the same way."""

from __future__ import annotations

import json
import re
from typing import Any

from hosepipe import Citation, Document, ToolCall, ToolResult, Usage
from hosepipe.events import CitationLocation
from hosepipe.models import OutputSchema

from ..bodies import Json, data_url
from ..decoding import count, string
from ..failures import reported


def check_for_error(event: Any) -> None:
    """Raise if an event that has no content is an error, nested under "error" or flat."""
    if isinstance(event, list):
        for item in event:
            check_for_error(item)
    elif isinstance(event, dict):
        flat = not (event.get("type") or event.get("object")) and (
            event.get("message") or event.get("detail")
        )
        if flat or event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise reported(event)


def read_usage(usage: Any, input_name: str, output_name: str) -> Usage:
    if not (usage.get(input_name) or usage.get(output_name)):
        return Usage()  # No prompt is empty, so these zeros stand for "not counted".
    details = usage.get(f"{input_name}_details") or {}
    return Usage(
        count(usage.get(input_name)),
        count(usage.get(output_name)),
        count(details.get("cached_tokens", usage.get("prompt_cache_hit_tokens"))),
        count(details.get("cache_write_tokens")),
    )


def read_citation(annotation: Any) -> Citation | None:
    """The offsets that OpenAI gives count characters of the answer, not of the source, and are left out."""
    fields = annotation.get("url_citation") or annotation
    if url := string(fields.get("url")):
        return Citation(string(fields.get("title")) or None, url, CitationLocation("web", url=url))
    if file_id := string(fields.get("file_id")):
        return Citation(string(fields.get("filename")) or None, file_id, CitationLocation("file"))
    return None


def schema_format(output: OutputSchema) -> Json:
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", output.name)[:64]
    return {"name": name, "schema": output.schema, "strict": output.strict}


def call_fields(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": json.dumps(call.input or {}, ensure_ascii=False)}


def result_text(result: ToolResult) -> str:
    """Neither API has a flag for a failed tool."""
    return f"Error: {result.content}" if result.is_error else result.content


def document_text(document: Document) -> str | None:
    """A text document goes into the prompt itself, because most servers take only PDFs as files."""
    if document.media_type.startswith("text/") or document.media_type == "application/json":
        return f"{document.name}:\n{document.data.decode(errors='replace')}"
    return None


def file_fields(document: Document) -> Json:
    unmarked_pdf = document.media_type == "application/pdf" and not document.name.lower().endswith(".pdf")
    return {
        "filename": f"{document.name}.pdf" if unmarked_pdf else document.name,
        "file_data": data_url(document.media_type, document.data),
    }
