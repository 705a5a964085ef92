"""Writing to the terminal. Everything passes through `printable`, so an agent's text cannot drive it."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from safepark.host.workspace import ReportProgress, silently
from safepark.records.document import Section, to_pull_request
from safepark.text import printable

_STYLES = {"parked": "yellow", "stopping": "red", "interrupted": "red", "waiting": "cyan", "active": "green"}
_NEVER_CUT = 1_000_000
_LEAST_ROOM = 54  # for the last two columns, even if the terminal must then fold the line


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def warn(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def heading(text: str) -> None:
    _console().print(Text(printable(text), style="bold"), soft_wrap=True)


def print_document(title: str, opening: Sequence[str], sections: Sequence[Section]) -> None:
    heading(" ".join(title.split()))
    say(*opening)
    for section in filter(lambda each: each.items, sections):
        print()
        heading(section.heading)
        for item in section.items:
            _print_item(item.text, item.output)


def _print_item(text: str, output: Sequence[str] = ()) -> None:
    """Fold it to the terminal's width. In a pipe it stays one line."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _NEVER_CUT
    folded = textwrap.wrap(
        " ".join(text.split()),
        width,
        initial_indent="  ",
        subsequent_indent="      ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    say(*folded, *(f"    | {line.expandtabs()}" for line in output))


def _console() -> Console:
    if sys.stdout.isatty():
        return Console()
    return Console(width=_NEVER_CUT, color_system=None)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A line for each row. On a terminal the last two columns give way to its width; in a pipe nothing is cut."""
    table = Table(box=None, pad_edge=False)
    for title in header[:-2]:
        table.add_column(title, no_wrap=True)
    for title in header[-2:]:
        table.add_column(title)
    fixed = 0
    for row in rows:
        cells = [printable(" ".join(str(cell).split())) for cell in row]
        table.add_row(*(Text(cell, _STYLES.get(cell, ""), no_wrap=True, overflow="ellipsis") for cell in cells))
        fixed = max(fixed, len("  ".join(cells[:-2])))
    console = _console()
    console.width = max(console.width, fixed + _LEAST_ROOM)
    with console.capture() as drawn:
        console.print(table)
    print(*(line.rstrip() for line in drawn.get().splitlines()), sep="\n", flush=True)


@contextmanager
def progress(first: str) -> Iterator[ReportProgress]:
    """A spinner for long work, on a terminal only."""
    if not sys.stderr.isatty():
        yield silently
        return
    with Console(stderr=True).status(first) as status:

        async def report(message: str) -> None:
            status.update(Text(printable(message)))

        yield report


def print_report(title: str, opening: Sequence[str], sections: Sequence[Section], markdown: bool) -> None:
    if markdown:
        print(to_pull_request(title, opening, sections), end="")
    else:
        print_document(title, opening, sections)
