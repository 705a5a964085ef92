"""Adding safepark to the text of one config file, or taking it out."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from safepark.clients.config import NAME, SCRIPT_MARK, ConfigFile
from safepark_server.clients import jsonc
from safepark_server.clients.toml_tables import set_table

_OUR_HOOK = re.compile(r"safepark(_server|\.exe)?'? hook\b", re.IGNORECASE)
_ENVIRONMENT_KEYS = ("env", "environment")


def read_document(text: str, is_toml: bool) -> dict[str, Any]:
    document: dict[str, Any] = _expect(tomllib.loads(text) if is_toml else jsonc.parse(text), dict, "the top level")
    return document


def edit(text: str, file: ConfigFile, is_toml: bool, remove: bool) -> str:
    """Raises ValueError for a file that does not parse, or whose parts have another shape than the client's."""
    if file.script:
        if text and SCRIPT_MARK not in text:
            raise ValueError("it is a script of your own, under a name that safepark needs")
        return "" if remove else file.script
    document = read_document(text, is_toml)
    for key, value in file.required.items():
        if not remove and key not in document:
            text = _set_json(text, [key], value)
    return _edit_document(text, file, is_toml, remove)


def _edit_document(text: str, file: ConfigFile, is_toml: bool, remove: bool) -> str:
    document = read_document(text, is_toml)
    if file.servers_key:
        present = _expect(_expect(document.get(file.servers_key, {}), dict, file.servers_key).get(NAME, {}), dict, NAME)
        wanted = None if remove else _merged(present, dict(file.server))
        if wanted != (present or None):
            set_value = set_table if is_toml else _set_json
            text = set_value(text, [file.servers_key, NAME], wanted)
    for event, groups in file.hooks.items():
        text = _set_hooks(text, event, [] if remove else groups)
    for rule in file.allow:
        text = _set_rule(text, rule, not remove)
    read_document(text, is_toml)
    return text


def our_hooks(document: dict[str, Any], event: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    groups = _expect(_expect(document.get("hooks", {}), dict, "hooks").get(event, []), list, f"hooks.{event}")
    for group_index, group in enumerate(groups):
        # Some clients have no groups, and list the hooks themselves.
        hooks = _expect(_expect(group, dict, f"hooks.{event}").get("hooks", [group]), list, f"hooks.{event}")
        for index, hook in enumerate(hooks):
            if isinstance(hook, dict) and _OUR_HOOK.search(line_of(hook)):
                yield group_index, index, hook


def line_of(hook: dict[str, Any]) -> str:
    command = hook.get("command") or hook.get("bash") or hook.get("powershell")
    return " ".join(map(str, [command, *hook.get("args", ())]))


def _merged(present: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """What the user added to our entry stays."""
    for key in present.keys() & _ENVIRONMENT_KEYS:
        theirs = {name: each for name, each in _expect(present[key], dict, key).items() if name != "SAFEPARK_HOME"}
        ours[key] = theirs | ours.get(key, {})
    for key, wanted in ours.items():
        if isinstance(wanted, list) and key not in ("command", "args"):
            theirs = _expect(present.get(key, []), list, key)
            ours[key] = theirs + [each for each in wanted if each not in theirs]
    return present | ours


def _set_json(text: str, path: Sequence[jsonc.Key], value: Any) -> str:
    if value is not None:
        return jsonc.put(text, path, value)
    emptied = jsonc.remove(text, path)
    parent = jsonc.parse(emptied)
    for key in path[:-1]:
        parent = parent[key]
    if parent or len(path) == 1:
        return emptied
    pruned = _set_json(emptied, path[:-1], None)
    if jsonc.comments(pruned) == jsonc.comments(emptied):
        return pruned
    return emptied


def _set_hooks(text: str, event: str, wanted: list[dict[str, Any]]) -> str:
    document = jsonc.parse(text)
    found = list(our_hooks(document, event))
    groups = document.get("hooks", {}).get(event, [])
    if [groups[index] for index, _, _ in found] == wanted:
        return text
    for group_index, index, _ in reversed(found):
        alone = len(jsonc.parse(text)["hooks"][event][group_index].get("hooks", ())) <= 1
        text = _set_json(text, ["hooks", event, group_index, *([] if alone else ["hooks", index])], None)
    for offset, group in enumerate(wanted):
        text = jsonc.put(text, ["hooks", event, len(groups) + offset], group)
    return text


def _set_rule(text: str, rule: str, allowed: bool) -> str:
    permissions = _expect(jsonc.parse(text).get("permissions", {}), dict, "permissions")
    rules = _expect(permissions.get("allow", []), list, "permissions.allow")
    if (rule in rules) == allowed:
        return text
    if allowed:
        return _set_json(text, ["permissions", "allow", len(rules)], rule)
    return _set_json(text, ["permissions", "allow", rules.index(rule)], None)


def _expect(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{name} is not {'a list' if kind is list else 'an object'}")
    return value
