"""Input schemas that every client can read: no `$ref`, no unions, and defaults told in the descriptions.

They are drawn from the annotations directly, which spares start-up the cost of building every validator.
"""

from collections.abc import Collection
from typing import Any, Literal, cast, get_args, get_origin

from pydantic.fields import FieldInfo

from safepark_tools.cleaning import Input, bare_type

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def input_schema(model: type[Input], described: Collection[str] | None = None) -> dict[str, Any]:
    """`described` names the only fields that keep their description."""
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    for name, field in model.model_fields.items():
        schema["properties"][name] = _schema(field.annotation, _described_within(field))
        if field.description and (described is None or name in described):
            schema["properties"][name]["description"] = field.description
        if field.is_required() or field.json_schema_extra == ASK_FOR_IT:
            schema.setdefault("required", []).append(name)
    return schema


def _described_within(field: FieldInfo) -> Collection[str] | None:
    extra = field.json_schema_extra
    return cast(list[str] | None, extra.get("described")) if isinstance(extra, dict) else None


def _schema(annotation: Any, described: Collection[str] | None) -> dict[str, Any]:
    kind = bare_type(annotation)
    origin = get_origin(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(get_args(kind))}
    if origin is list:
        return {"type": "array", "items": _schema(get_args(kind)[0], described)}
    if origin is dict:
        return {"type": "object"}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    return input_schema(kind, described)


# Shown as required, yet let through when absent, because the engine's own refusal teaches more.
ASK_FOR_IT: dict[str, Any] = {"required": True}
