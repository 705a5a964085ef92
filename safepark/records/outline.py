"""A document as sections of plain lines. Agent text is escaped here, once, on its way into Markdown."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from safepark.text import clip, inline, within

_NARROWEST = 160


class Section(NamedTuple):
    title: str
    lines: Sequence[str]
    source: Literal["reported", "observed", ""] = ""  # the agent's word, or the server's

    @property
    def heading(self) -> str:
        return f"\n## {self.title}" + within(" (", self.source, ")")


def to_markdown(title: str, sections: Sequence[Section], budget: int | None = None) -> str:
    """Within a budget, short sections keep everything and long ones share what is left."""
    sections = [section for section in sections if section.lines]
    bodies = [[f"- {inline(line[:budget])}" for line in section.lines] for section in sections]
    if budget is not None:
        room = budget - len(title) - 4 - sum(len(section.heading) + 1 for section in sections)
        by_size = sorted(range(len(bodies)), key=lambda index: _size(bodies[index]))
        for done, index in enumerate(by_size):
            bodies[index] = _fit(bodies[index], room // (len(bodies) - done))
            room -= _size(bodies[index])
    lines = [f"# {title}"]
    for section, body in zip(sections, bodies, strict=True):
        lines += [section.heading, *body]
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
    """The room that the following lines need, each cut as short as it may be."""
    return sum(min(len(line), _NARROWEST) + 1 for line in lines[: most // 3])
