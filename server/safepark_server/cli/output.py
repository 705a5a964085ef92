"""Writing to the terminal. Everything passes through `printable`, so an agent's text cannot drive it."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from safepark.runs.caller import ReportProgress, silently
from safepark.text import clip, printable

_COLOURS = {"parked": "yellow", "stopping": "red", "interrupted": "red", "waiting": "cyan", "active": "green"}


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def warn(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def heading(text: str) -> None:
    typer.secho(printable(text), bold=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """On a terminal the last two columns give way to its width; in a pipe nothing is cut."""
    cells = [list(header), *([printable(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    if sys.stdout.isatty():
        room = max(24, shutil.get_terminal_size().columns - sum(widths[:-2]) - 2 * len(widths))
        widths[-2] = min(widths[-2], max(room - widths[-1], room * 2 // 5))
        widths[-1] = room - widths[-2]
    for number, row in enumerate(cells):
        padded = [clip(cell, width).ljust(width) for cell, width in zip(row, widths, strict=True)]
        padded[-1] = padded[-1].rstrip()
        styled = [typer.style(cell, fg=_COLOURS.get(cell.strip()), bold=number == 0 or None) for cell in padded]
        typer.echo("  ".join(styled))


@contextmanager
def progress(first: str) -> Iterator[ReportProgress]:
    """A spinner for long work, on a terminal only."""
    if not sys.stderr.isatty():
        yield silently
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(first) as status:

        async def report(message: str) -> None:
            status.update(Text(printable(message)))

        yield report
