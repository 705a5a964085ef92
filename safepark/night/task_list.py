"""This module reads a Markdown list as people write it, and sets its boxes without touching another byte."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

BoxKey = tuple[str, int]  # This is an item's title, and how many boxes above it have the same.
_BOX = re.compile(r"\[([ xX]?)\](?:\s+|$)")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_FRONT_MATTER = re.compile(r"\A---\n\w[\w-]*:.*?\n---$", re.DOTALL | re.MULTILINE)
# Word processors put in their own bullets, and people leave out the space before a box.
_NEARLY_A_BULLET = re.compile(r"(?m)^([ \t]*)(?:[\u2022\u25e6\u25aa\u2013][ \t]+|[-*+](?=\[[ xX]?\] ))")


class Item(NamedTuple):
    title: str
    text: str
    heading: str | None
    box: BoxKey | None
    is_ticked: bool
    lines: range
    depth: int  # It lies within this many other items.


class TaskList:
    """Raises `UnicodeDecodeError`."""

    def __init__(self, content: bytes) -> None:
        self._content, self._encoding = content, json.detect_encoding(content)
        self._saved = _LINE.findall(content.decode(self._encoding))
        text = textwrap.dedent("\n".join(line.rstrip("\r\n").replace("\xa0", " ") for line in self._saved))
        text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), _NEARLY_A_BULLET.sub(r"\1- ", text))
        self._lines, self._heading, self._seen = text.split("\n"), "", Counter[str]()
        self._items = list(self._items_in(SyntaxTreeNode(MarkdownIt().enable("strikethrough").parse(text)), 0))

    def _items_in(self, node: SyntaxTreeNode, depth: int) -> Iterator[Item]:
        for child in node.children:
            if child.type == "heading" and not depth:
                self._heading = _plain(child)
            elif child.type in ("bullet_list", "ordered_list"):
                for item in (each for each in child.children if each.children):
                    yield self._as_item(item, depth)
                    yield from self._items_in(item, depth + 1)

    def _as_item(self, node: SyntaxTreeNode, depth: int) -> Item:
        assert node.map is not None
        first, *rest = self._lines[slice(*node.map)]
        opening = re.sub(r"^\s*(?:[-*+]|\d+[.)])\s*", "", first)
        title, box, key = _plain(node.children[0]), _BOX.match(opening), None
        if box:
            opening, title = opening[box.end() :], _BOX.sub("", title, count=1)
            key = title, self._seen[title]
            self._seen[title] += 1
        text = "\n".join(line.rstrip() for line in (opening, *textwrap.dedent("\n".join(rest)).split("\n"))).strip()
        is_done = bool(box and box[1].strip()) or re.fullmatch(r"~~.*~~", opening.strip()) is not None
        return Item(title, text, self._heading or None, key, is_done, range(*node.map), depth)

    @property
    def has_boxes(self) -> bool:
        return any(each.box for each in self._items)

    @property
    def tasks(self) -> list[Item]:
        """These are its open boxes or, where it has no box at all, its items. Each has what is indented under it."""
        found: list[Item] = []
        has_boxes = self.has_boxes
        for item in self._items:
            is_task = item.title and not item.is_ticked and (item.box if has_boxes else not item.depth)
            if is_task and not (found and item.lines[0] in found[-1].lines):
                found.append(item)
        return found

    @property
    def context(self) -> str:
        """This is all but its tasks, and those that are done."""
        taken = {
            line for item in (*self.tasks, *(each for each in self._items if each.is_ticked)) for line in item.lines
        }
        text = "\n".join(line.rstrip() for number, line in enumerate(self._lines) if number not in taken)
        return re.sub(r"\n{3,}", "\n\n", text).strip()

    def boxes(self, within: BoxKey | None = None) -> dict[BoxKey, bool]:
        """Say of each whether it is ticked. `within` keeps to that box and those under it."""
        lines = next((each.lines for each in self._items if each.box == within), ()) if within else None
        return {
            each.box: each.is_ticked for each in self._items if each.box and (lines is None or each.lines[0] in lines)
        }

    def with_boxes(self, ticked: Mapping[BoxKey, bool]) -> bytes:
        content = self._content
        for item in reversed(self._items):
            if item.box and item.box in ticked and ticked[item.box] != item.is_ticked:
                above, line = "".join(self._saved[: item.lines[0]]), self._saved[item.lines[0]]
                start, end = line.index("["), line.index("]")
                at, after = (len(f"{above}{line[:index]}".encode(self._encoding)) for index in (start, end))
                # The bracket's own bytes have the file's byte order.
                bracket = content[at : len(f"{above}{line[: start + 1]}".encode(self._encoding))]
                content = (
                    content[:at] + bracket + bracket.replace(b"[", b"x" if ticked[item.box] else b" ") + content[after:]
                )
        return content


def _plain(block: SyntaxTreeNode) -> str:
    """Return its first line, and any that go on with that sentence, with no markup but for code."""
    words = {"code_inline": "`{}`", "text": "{}", "html_inline": "{}", "softbreak": "\n", "hardbreak": "\n"}
    first, *rest = "".join(words[each.type].format(each.content) for each in block.walk() if each.type in words).split(
        "\n"
    )
    return " ".join(" ".join([first, *takewhile(lambda line: line[:1].islower(), rest)]).split())
