"""Writing to the terminal. Everything passes through `printable`, so an agent's text cannot drive it."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from safepark.host.workspace import ReportProgress, silently
from safepark.text import clip, printable

_BOLD = 1
_COLOURS = {"parked": 33, "stopping": 31, "interrupted": 31, "waiting": 36, "active": 32}


def _styled(text: str, code: int | None) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if code and sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def warn(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def heading(text: str) -> None:
    print(_styled(printable(text), _BOLD))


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
        print("  ".join(_styled(cell, _COLOURS.get(cell.strip()) if number else _BOLD) for cell in padded), flush=True)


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
