"""Setting or removing one table of a TOML file. What is not ours stays byte for byte."""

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
    kept: list[str] = []
    for lines in _sections(text):
        if not _is_header(lines[0]) or name not in tomllib.loads(lines[0]).get(parent, {}):
            kept += lines
            continue
        if kept and not kept[-1].strip():
            kept.pop()
        # The comments after a table's last key belong to whatever follows.
        following = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(lines))
        kept += reversed(list(following))
    text = "".join(kept)
    if name not in tomllib.loads(text).get(parent, {}):
        return text
    document: Any = tomlkit.parse(text)  # it is written as a key, and not as a table
    del document[parent][name]
    return str(document.as_string())


def _sections(text: str) -> list[list[str]]:
    """The lines of each table. A bracket opens one only where what comes before it is whole."""
    sections: list[list[str]] = [[]]
    for line in text.splitlines(keepends=True):
        if _is_header(line) and _parses("".join(sections[-1])):
            sections.append([])
        sections[-1].append(line)
    return list(filter(None, sections))


def _is_header(line: str) -> bool:
    return line.lstrip().startswith("[") and _parses(line)


def _parses(text: str) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        tomllib.loads(text)
        return True
    return False
