"""Tool definitions and results in their wire form."""

import json
from collections.abc import Mapping
from typing import Any

from safepark.clients import CLIENTS
from safepark_tools.schema import input_schema
from safepark_tools.tool import Tool

# It admits refusals too, since structured content must fit it either way.
_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "ok": {"type": "boolean"},
        "next": {"type": "string"},
        "code": {"type": "string"},
        "message": {"type": "string"},
        "run_id": {"type": "string"},
        "state": {"type": "string"},
        "attempt": {"type": "integer"},
    },
    "required": ["ok", "next"],
}


def tool_definition(tool: Tool[Any]) -> dict[str, Any]:
    definition: dict[str, Any] = {
        "name": tool.name,
        "title": tool.title,
        "description": tool.description,
        "inputSchema": input_schema(tool.arguments),
        "outputSchema": _OUTPUT_SCHEMA,
        "annotations": {
            "readOnlyHint": tool.read_only,
            "destructiveHint": tool.destructive,
            "idempotentHint": tool.idempotent,
            "openWorldHint": tool.open_world,
        },
    }
    if tool.main:
        definition["_meta"] = {key: value for each in CLIENTS.values() for key, value in each.main_tool_meta.items()}
    return definition


def tool_result(result: Mapping[str, Any]) -> dict[str, Any]:
    """Each form is complete, because clients show the model only one of them."""
    text = json.dumps(result, ensure_ascii=False)
    return {
        "resultType": "complete",
        "content": [{"type": "text", "text": text}],
        "structuredContent": result,
        "isError": not result["ok"],
    }
