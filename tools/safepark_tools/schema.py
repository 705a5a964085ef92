"""Input schemas that every client can read: no `$ref`, no unions, and defaults told in the descriptions.

They are drawn from the annotations directly, which spares start-up the cost of building every validator.
"""

from typing import Any, Literal, get_args, get_origin

from safepark_tools.cleaning import Input, bare_type

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def input_schema(model: type[Input]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    for name, field in model.model_fields.items():
        schema["properties"][name] = _schema(field.annotation)
        if field.description:
            schema["properties"][name]["description"] = field.description
        if field.is_required() or field.json_schema_extra == ASK_FOR_IT:
            schema.setdefault("required", []).append(name)
    return schema


def _schema(annotation: Any) -> dict[str, Any]:
    kind = bare_type(annotation)
    origin = get_origin(kind)
    if origin is Literal:
        return {"type": "string", "enum": list(get_args(kind))}
    if origin is list:
        return {"type": "array", "items": _schema(get_args(kind)[0])}
    if origin is dict:
        return {"type": "object"}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    return input_schema(kind)


# Shown as required, yet let through when absent, because the engine's own refusal teaches more.
ASK_FOR_IT: dict[str, Any] = {"required": True}
