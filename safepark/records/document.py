"""A document is made of sections of plain lines. An agent's text is escaped here, once, on its way out."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from safepark.text import clip, inline, printable, within

_NARROWEST = 160
# Chats share no way to escape, so their special characters give way to ones that look alike.
_LOOK_ALIKES = str.maketrans(
    {
        **{"<": "\u2039", ">": "\u203a", "@": "\uff20", "*": "\u2217", "~": "\u223c", "`": "\u02cb"},
        **{"|": "\u2223", "[": "\uff3b", "]": "\uff3d", "\\": "\u2216", "#": "\uff03"},
    }
)
_DEFUSED_BY_PLACE = {
    re.compile(r"(?<![^\W_])_|_(?![^\W_])"): "\uff3f",  # within a word it starts no emphasis
    re.compile(r":(?=//)|(?<=mailto):|(?<=\btel):", re.IGNORECASE): "\u2236",
    re.compile(r"(?<=\w)\.(?=[^\W\d_]{2}|\d+\.\d+\.\d)"): "\u00b7",  # a bare name such as example.com becomes a link
    re.compile(r"&(?=#?\w+;|\uff03)"): "\uff06",
}
# What a code host turns into a mention, a link, or the closing of an issue, whatever is escaped in it.
_LIVE_WORD = re.compile(r"(\S*(?:@|#\d|GH-\d|://|www\.|:[a-z][\w+-]*:)\S*)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#=+-]|(?<=^\d)[.)]")


class Quoting(NamedTuple):
    """This is a line with a program's output below it."""

    text: str
    output: Sequence[str] = ()


class Section(NamedTuple):
    title: str
    lines: Sequence[str | Quoting | None]  # Those that are empty are left out, and so is a section with no others.
    source: Literal["reported", "observed", ""] = ""  # It is the agent's word, or the server's.

    @property
    def heading(self) -> str:
        return self.title + within(" (", self.source, ")")

    @property
    def items(self) -> list[Quoting]:
        return [Quoting(line) if isinstance(line, str) else line for line in self.lines if line]


def to_markdown(title: str, sections: Sequence[Section], budget: int | None = None) -> str:
    """Within a budget, short sections keep everything and long ones share what is left."""
    sections = [section for section in sections if section.items]
    bodies = [[f"- {inline(item.text[:budget])}" for item in section.items] for section in sections]
    headings = [f"\n## {section.heading}" for section in sections]
    if budget is not None:
        room = budget - len(title) - 4 - _size(headings)
        by_size = sorted(range(len(bodies)), key=lambda index: _size(bodies[index]))
        for done, index in enumerate(by_size):
            bodies[index] = _fit(bodies[index], room // (len(bodies) - done))
            room -= _size(bodies[index])
    lines = [f"# {title}"]
    for heading, body in zip(headings, bodies, strict=True):
        lines += [heading, *body]
    return "\n".join(lines) + "\n"


def _size(lines: Sequence[str]) -> int:
    return sum(map(len, lines)) + len(lines)


def _fit(lines: list[str], room: int) -> list[str]:
    if _size(lines) <= room:
        return lines
    room -= len(f"- … and {len(lines)} more") + 1
    kept: list[str] = []
    for index, line in enumerate(lines):
        if room < 40:
            break
        kept.append(clip(line, min(room - 1, max(_NARROWEST, room - _least(lines[index + 1 :], room)))))
        room -= len(kept[-1]) + 1
    if len(kept) < len(lines):
        kept.append(f"- … and {len(lines) - len(kept)} more")
    return kept


def _least(lines: Sequence[str], most: int) -> int:
    """Return the room that the following lines need, each cut as short as it may be."""
    return sum(min(len(line), _NARROWEST) + 1 for line in lines[: most // 3])


def to_pull_request(title: str, opening: Sequence[str], sections: Sequence[Section]) -> str:
    """This Markdown is for a code host, which would act on a mention or a link."""
    lines = [f"## {for_pull_request(title)}"]
    for paragraph in opening:
        lines += ["", for_pull_request(paragraph)]
    for section in filter(lambda each: each.items, sections):
        lines += ["", f"### {for_pull_request(section.heading)}", ""]
        for item in section.items:
            lines.append(f"- {for_pull_request(item.text)}")
            if item.output:
                fence = backticks_around("\n".join(item.output), 3)
                lines += [f"  {printable(line.expandtabs())}" for line in (f"{fence}text", *item.output, fence)]
    return "\n".join(lines) + "\n"


def for_chat(text: str) -> str:
    """Return one line that cannot mention, link or format."""
    line = printable(" ".join(text.split())).translate(_LOOK_ALIKES)
    for special, look_alike in _DEFUSED_BY_PLACE.items():
        line = special.sub(look_alike, line)
    return line


def for_pull_request(text: str) -> str:
    """Return one line of Markdown that cannot mention, link, close an issue or format anything but code."""
    parts = re.split(r"(?<![^\s(])`([^`]+)`(?![^\s).,:;])", printable(" ".join(text.split())))
    return "".join(code_span(part) if number % 2 else _defused(part) for number, part in enumerate(parts))


def _defused(text: str) -> str:
    pieces = _LIVE_WORD.split(text)
    return "".join(
        code_span(piece) if number % 2 else _MARKUP.sub(r"\\\g<0>", piece) for number, piece in enumerate(pieces)
    )


def code_span(text: str) -> str:
    ticks = backticks_around(text, 1)
    space = " " if "`" in text else ""
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def backticks_around(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
