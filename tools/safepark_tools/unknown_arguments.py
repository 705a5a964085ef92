"""This module deals with arguments that a tool does not take, or that did not arrive as arguments at all."""

import difflib
import json
import re
from typing import Any, NamedTuple, get_args

from safepark.errors import invalid
from safepark_tools.cleaning import Input, bare_type, is_input

# Gemini CLI, Cline and n8n add these to every call.
_OF_CLIENTS = {"wait_for_previous", "task_progress", "toolCallId", "sessionId", "chatInput"}
# A model that sends one of these means something by it, so the call must not go ahead without it.
_OTHER_WORDS = {"timeout": "deadline", "completed": "done", "finished": "done", "message": "note", "goal": "objective"}
_NEVER_IGNORED = {"dry_run", "dryRun", "preview", "force"}
_COMMON_WORDS = {"id", "run", "on", "when", "last", "not"}
_MARKUP_OF_A_CALL = re.compile(r"</[\w:]{1,80}>(?:\s|\\[nrt])*<(?:(?:\w+:)?parameter name=\\?[\"'])?(\w{1,80})")


class Sorted(NamedTuple):
    taken: dict[str, Any]
    ignored: list[str]  # those that the model may have meant, so it is told


def set_unknown_aside(model: type[Input], given: dict[str, Any]) -> Sorted:
    """What looks like a slip for one of the tool's own arguments stays, to be refused."""
    unknown = [
        name
        for name in given
        if name in _OF_CLIENTS or not (name in model.model_fields or name in _NEVER_IGNORED or meant(model, name))
    ]
    taken = {name: value for name, value in given.items() if name not in unknown}
    return Sorted(taken, [name for name in unknown if name not in _OF_CLIENTS and not name.startswith("_")])


def meant(model: type[Input], name: str) -> str | None:
    """Return the argument that an unknown name probably stands for."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:60]).lower())
    spelt = "_".join(words)
    close = difflib.get_close_matches(_OTHER_WORDS.get(spelt, spelt), model.model_fields, 1, 0.75)
    if close:
        return close[0]
    for field, info in model.model_fields.items():
        own_words = set(field.split("_"))
        if words and (own_words >= set(words) or (own_words - _COMMON_WORDS) & set(words)):
            return field
        inner = bare_type(info.annotation)
        inner = next(iter(get_args(inner)), inner)
        if is_input(inner) and spelt in inner.model_fields:
            return f"{field}.{spelt}"
    return None


def refuse_swallowed(model: type[Input], given: dict[str, Any]) -> None:
    """A model can close an argument badly, so that the next one arrives within its text and is lost."""
    for holder, value in given.items():
        for name in _MARKUP_OF_A_CALL.findall(json.dumps(value)):
            if name in model.model_fields and name not in given:
                raise invalid(holder, f"it has swallowed the argument `{name}`; send each as an argument of its own")
