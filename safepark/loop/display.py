"""A loop tells its person where it stands: in one live line on a terminal, and elsewhere in a line at each change."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.records.words import live_status, status_line
from safepark.text import plain_text, printable, within

if TYPE_CHECKING:
    from rich.live import Live

_SHOWN_BYTES = 64 << 10  # of the output, at each look


class Display:
    """On a terminal, the agent's output is read from its log, so that it stays above the live line."""

    def __init__(self, engine: Engine, is_on: bool, closing: ExitStack) -> None:
        self._engine, self._is_on, self._last_line, self._last_status = engine, is_on, "", ""
        self._live: Live | None = None
        self._log: Path | None = None
        self._offset = 0
        if is_on and os.name == "posix" and os.isatty(1) and os.isatty(2) and os.environ.get("TERM") != "dumb":
            from rich import console, live

            self._live = live.Live(console=console.Console(stderr=True), auto_refresh=False, transient=True)
            closing.enter_context(suppress(OSError))  # Its terminal may have gone.
            closing.enter_context(self._live)

    @property
    def shows_the_output(self) -> bool:
        return self._live is not None

    def follow(self, log: Path) -> None:
        self._log, self._offset = log, log.stat().st_size if log.exists() else 0

    def show(self, run: Run, doing: str | None = None) -> None:
        if not self._is_on:
            return
        if (line := status_line(run)) != self._last_status:
            self._last_status = line
            self.say(line + within(" Spent: ", run.spent.describe(), "."))
        self.show_status(live_status(run, self._engine.clock.now(), doing))

    def show_status(self, status: str) -> None:
        if self._live:
            from rich.text import Text

            with suppress(OSError):
                self.pass_on_output()
                self._live.update(Text(printable(status), "reverse"), refresh=True)

    def say(self, line: str) -> None:
        if line != self._last_line:
            self._last_line = line
            with suppress(OSError):
                now = self._engine.clock.now().astimezone()
                self._print(f"safepark: {now:%H:%M:%S} {printable(line)}")

    def _print(self, text: str) -> None:
        if self._live:
            self._live.console.out(text, highlight=False)
        else:
            print(text, file=sys.stderr, flush=True)

    def pass_on_output(self, has_ended: bool = False) -> None:
        """Until the launch has ended, only whole lines are shown."""
        if self._live is None or self._log is None:
            return
        with suppress(OSError), open(self._log, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            start = self._offset if self._offset <= size else 0
            if size - start > _SHOWN_BYTES:
                self._print(f"safepark: {size - start - _SHOWN_BYTES:,} bytes are not shown; see {self._log}.")
            start = file.seek(max(start, size - _SHOWN_BYTES))
            new = file.read(size - start)
            new = new if has_ended else new[: new.rfind(b"\n") + 1]
            self._offset = start + len(new)
            if new:
                self._print(
                    "\n".join(map(printable, plain_text(new.decode(errors="replace")).expandtabs().splitlines()))
                )
