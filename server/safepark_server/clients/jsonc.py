"""Editing JSON with comments in place: what is not changed stays byte for byte."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"{_COMMENT}|({_STRING}|[{{}}\[\],:]|[^\s{{}}\[\],:\"/]+)", re.DOTALL)
_COMMENT_OR_STRING = re.compile(rf"({_STRING})|{_COMMENT}", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
Key = str | int


@dataclass
class _Node:
    start: int  # of its key, if it has one
    value_start: int
    end: int = 0
    comma: int | None = None
    children: dict[Key, "_Node"] = field(default_factory=dict)


def parse(text: str) -> Any:
    """Raises ValueError, with the line and column."""

    def blank(found: re.Match[str]) -> str:
        return found[1] or re.sub(r"[^\n]", " ", found[0])

    return json.loads(_TRAILING_COMMA.sub(blank, _COMMENT_OR_STRING.sub(blank, text)).rstrip() or "{}")


def comments(text: str) -> list[str]:
    return [found[0] for found in _COMMENT_OR_STRING.finditer(text) if not found[1]]


def put(text: str, path: Sequence[Key], value: Any) -> str:
    """Set a value, making the objects that lead to it. An index past a list's end appends."""
    if not any(found[1] for found in _TOKEN.finditer(text)):
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    node = _tree(text)
    for depth, key in enumerate(path):
        if key not in node.children:
            for inner in reversed(path[depth + 1 :]):
                value = [value] if isinstance(inner, int) else {inner: value}
            return _append(text, node, key, value)
        node = node.children[key]
    return text[: node.value_start] + _render(text, value, _indent_at(text, node.start)) + text[node.end :]


def remove(text: str, path: Sequence[Key]) -> str:
    parent = _tree(text)
    for key in path[:-1]:
        parent = parent.children[key]
    node = parent.children.pop(path[-1])
    start = len(text[: node.start].rstrip(" \t"))
    if node.comma:
        rest = text[node.end : node.comma] + text[node.comma + 1 :]
    else:
        rest = text[node.end :]
    if re.match(r"[ \t]*\r?\n", rest):  # it had its lines to itself
        start = len(text[:start].removesuffix("\n").removesuffix("\r"))
    text = text[:start] + rest
    if not parent.children:
        inside = re.compile(r"\s*(?=[}\]])").match(text, parent.value_start + 1)
        if inside:
            return text[: inside.start()] + text[inside.end() :]
        return text
    comma = list(parent.children.values())[-1].comma
    if comma and not node.comma:
        return text[:comma] + text[comma + 1 :]
    return text


def _append(text: str, parent: _Node, key: Key, value: Any) -> str:
    outer = _indent_at(text, parent.start)
    last = next(reversed(parent.children.values()), None)
    indent = outer + _unit(text)
    if last and "\n" in text[parent.value_start : last.start]:  # it has a line of its own
        indent = _indent_at(text, last.start)
    member = _render(text, value, indent)
    if isinstance(key, str):
        member = f"{json.dumps(key)}: {member}"
    position = len(text[: parent.end - 1].rstrip())
    if last and last.comma:  # the file ends its lists with a comma
        member += ","
    elif not last and "\n" not in text[position : parent.end]:
        member += _newline(text) + outer
    text = f"{text[:position]}{_newline(text)}{indent}{member}{text[position:]}"
    if last and not last.comma:
        return text[: last.end] + "," + text[last.end :]
    return text


def _tree(text: str) -> _Node:
    """The places of a valid document's values."""
    holder = _Node(0, 0)
    stack: list[tuple[_Node, bool]] = [(holder, False)]
    key: re.Match[str] | None = None
    latest = holder
    for found in _TOKEN.finditer(text):
        token = found[1]
        parent, is_object = stack[-1]
        if token is None or token == ":":
            continue
        if token == ",":
            latest.comma = found.start()
        elif token in "}]":
            latest = stack.pop()[0]
            latest.end = found.end()
        elif is_object and key is None:
            key = found
        else:
            latest = _Node((key or found).start(), found.start(), found.end())
            name = json.loads(key[1]) if key else len(parent.children)
            parent.children.pop(name, None)  # of two equal keys the last counts
            parent.children[name], key = latest, None
            if token in "{[":
                stack.append((latest, token == "{"))
    return holder.children[0]


def _render(text: str, value: Any, indent: str) -> str:
    return json.dumps(value, indent=_unit(text), ensure_ascii=False).replace("\n", _newline(text) + indent)


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _unit(text: str) -> str:
    found = re.search(r'\n([ \t]+)"', text)
    if found:
        return found[1]
    return "  "


def _newline(text: str) -> str:
    if "\r\n" in text:
        return "\r\n"
    return "\n"
