"""Setting or removing one table of a TOML file, with tomlkit. What is not ours stays byte for byte."""

import itertools
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tomlkit


def set_table(text: str, path: Sequence[str], value: dict[str, Any] | None) -> str:
    """`path` has two keys, and None removes the table. Raises ValueError if anything else would change."""
    parent, name = path
    expected = tomllib.loads(text)
    tables = expected.pop(parent, {})
    edited = text
    if tables.pop(name, None) is not None:
        edited = _without(text, parent, name)
    if value is not None:
        tables[name] = value
        edited = _appended(edited, tomlkit.dumps({parent: {name: value}}))
    with suppress(ValueError):
        result = tomllib.loads(edited)
        if (result.pop(parent, {}), result) == (tables, expected):
            return edited
    raise ValueError(f"{parent} is written inline, which cannot be edited safely; write it as [{parent}.NAME] tables")


def _appended(text: str, table: str) -> str:
    """At the end, because tomlkit would put it beside a dotted key, where it swallows the keys that follow."""
    if text.endswith("\n"):
        table = "\n" + table
    elif text:
        table = "\n\n" + table
    if "\r\n" in text:
        table = table.replace("\n", "\r\n")
    return text + table


def _without(text: str, parent: str, name: str) -> str:
    document: Any = tomlkit.parse(text)
    del document[parent][name]
    lines, remaining = text.splitlines(keepends=True), document.as_string().splitlines(keepends=True)
    start = 0
    while start < len(remaining) and lines[start] == remaining[start]:
        start += 1
    dropped = lines[start : start + len(lines) - len(remaining)]
    # tomlkit counts the comments after a table's last key as its own, but they belong to whatever follows.
    following = list(itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(dropped)))
    before = remaining[:start]
    if before and not before[-1].strip():
        before.pop()
    return "".join([*before, *reversed(following), *remaining[start:]])
