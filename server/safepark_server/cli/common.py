"""What commands share: an engine, refusals as messages, ids that complete, and the question on the terminal."""

import asyncio
import functools
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from safepark.core.rules.messages import require_short
from safepark.engine import open_engine
from safepark.errors import Refusal
from safepark_server.cli.output import print_json, warn


def with_engine(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Run an async command whose first parameter is the engine. What it returns is the exit status."""

    async def opened(**options: Any) -> int | None:
        require_short(options.get("note"))
        async with open_engine() as engine:
            with suppress(Refusal):
                await engine.revive_watcher()
            return await command(engine, **options)

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            status = asyncio.run(opened(**options))
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 0
        except (Refusal, OSError) as error:
            refuse(error, options.get("as_json", False))
        raise typer.Exit(status or 0)

    signature = inspect.signature(command)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])  # type: ignore[attr-defined]
    return run


def refuse(error: Refusal | OSError, as_json: bool = False) -> NoReturn:
    print_refusal(error, as_json)
    raise typer.Exit(1)


def print_refusal(error: Refusal | OSError, as_json: bool) -> None:
    # The wording loads the tools, which a command that succeeds has no use for.
    from safepark_server.cli.advice import for_people
    from safepark_tools.advice import advised

    refusal = advised(error)
    if as_json:
        print_json(refusal.as_result())
    warn(*filter(None, [f"safepark: {refusal.message}", for_people(refusal)]))


def confirm(lines: Sequence[str], question: str) -> None:
    """Only a person at a terminal can say yes; piped input does not count."""
    require_terminal()
    print(*lines, f"{question} [y/N] ", sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        warn("Nothing was changed.")
        raise typer.Exit(1)


def require_terminal() -> None:
    if not sys.stdin.isatty():
        raise Refusal(
            "forbidden", "This asks a person, so it needs a terminal.", "Run it in one, or use `safepark inbox`."
        )


def _completer(what: str, usual: str) -> Callable[[str], list[str]]:
    async def find(incomplete: str) -> list[str]:
        async with open_engine(watcher=False) as engine:
            return await engine.log.ids_starting(what, max(incomplete, usual, key=len))

    def complete(incomplete: str) -> list[str]:
        with suppress(Refusal, OSError):
            return asyncio.run(find(incomplete))
        return []

    return complete


complete_run = _completer("run", "")
complete_seal = _completer("seal", "seal-")
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or its start.", autocompletion=complete_run)]
RequestId = Annotated[
    str,
    typer.Argument(
        metavar="REQUEST", help="A request's id, or its start.", autocompletion=_completer("request", "req-")
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Only runs with news since then: 12h, 22:00, yesterday or 2030-01-31."),
]
RunIds = Annotated[
    list[str], typer.Argument(metavar="RUN...", help="Ids of runs, or their starts.", autocompletion=complete_run)
]
Note = Annotated[str | None, typer.Option("--note", help="Recorded with it, and shown to the agent.")]
