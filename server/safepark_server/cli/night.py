"""`safepark night`."""

import os
from typing import Annotated

import typer

from safepark import markers
from safepark.clock import parse_span
from safepark.engine import Engine
from safepark.operations.work import check_run_id
from safepark.settings import PROJECT_GATE
from safepark_server.cli.common import with_engine
from safepark_server.cli.jobs import (
    MAX_ATTEMPTS,
    Deadline,
    DoneWhen,
    Fallbacks,
    Mandate,
    MaxAttempts,
    MaxCost,
    MaxTokens,
    RestartLimit,
    Timeout,
    limits_of,
    persons_terms,
    words_of,
)
from safepark_server.cli.output import warn
from safepark_server.cli.proving import Gates, Network, terms_with_gates


@with_engine
async def night_command(
    engine: Engine,
    tasks: Annotated[str, typer.Argument(metavar="TASKS", help="A Markdown list, or one task in words.")],
    command: Annotated[list[str], typer.Argument(metavar="CLIENT", help="The agent and its options, after `--`.")],
    run_id: Annotated[
        str | None, typer.Option("--id", help="It names the branch, safepark/ID. Default: one from today's date.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, max=32, metavar="N", help="Work on this many tasks at once.")] = 1,
    max_cost: MaxCost = None,
    max_tokens: MaxTokens = None,
    deadline: Deadline = None,
    gate: Gates = None,
    network: Network = False,
    fallback: Fallbacks = None,
    max_attempts: MaxAttempts = None,
    timeout: Timeout = None,
    restart_limit: RestartLimit = None,
    mandate: Mandate = None,
    done_when: DoneWhen = None,
) -> int:
    """Work through a list on a branch, with one proven commit for each task. Exits 75 if any is left for you."""
    from safepark.clients.command import AgentCommand
    from safepark.core.rules.next_step import Policy
    from safepark.loop.supervisor import exit_status
    from safepark.night.start import work_through
    from safepark_server.cli.reporting import print_morning

    seconds = parse_span(timeout, "--timeout").total_seconds() if timeout else None
    limits = {"max_attempts": MAX_ATTEMPTS, **limits_of(engine, max_attempts, deadline, max_cost, max_tokens)}
    loop = (await terms_with_gates(engine, gate or [PROJECT_GATE], network)).model_copy(update=limits)
    agent = AgentCommand(
        command, os.path.realpath(os.getcwd()), markers.unmarked(), "", list(map(words_of, fallback or ()))
    )
    night = await work_through(
        engine,
        None if run_id is None else check_run_id(run_id),
        tasks,
        jobs,
        agent,
        Policy("loop", restart_limit or engine.settings.restart_limit, seconds),
        loop,
        await persons_terms(engine, mandate or [], done_when or []),
        lambda line: warn(f"safepark: {line}"),
    )
    print()
    await print_morning(engine, night)
    return exit_status(night)
