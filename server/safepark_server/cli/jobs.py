"""Running commands that a run provably owns."""

import os
from typing import Annotated

import typer

from safepark.canonical import plain
from safepark.checks.guard import require_person
from safepark.clock import parse_span
from safepark.core.states import WORKING
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.job import Job, shell_status
from safepark.operations.work import check_run_id
from safepark.text import within
from safepark_server.cli.common import AsJson, RunId, complete_run, with_engine
from safepark_server.cli.output import print_json, say, warn

Command = Annotated[list[str], typer.Argument(metavar="CMD", help="The command and its arguments, after `--`.")]


@with_engine
async def exec_command(
    engine: Engine,
    run_id: Annotated[
        str,
        typer.Option("--run", envvar="SAFEPARK_RUN", help="The run that owns the job.", autocompletion=complete_run),
    ],
    command: Command,
) -> int:
    """Run a job that the run provably owns: a park stops it and all that it starts. Exits as the job does."""
    run = await engine.log.load(await engine.log.expand("run", run_id))
    if run.state not in WORKING:
        raise Refusal("wrong_state", f"The job was not started: run {run.id} is {run.state}.", "Resume it first.")
    return shell_status(await Job(engine.home, run.id, command).run())


@with_engine
async def run_command(
    engine: Engine,
    run_id: Annotated[str, typer.Option("--id", help="The run's id. One that is running or over runs nothing.")],
    command: Command,
    restart_limit: Annotated[
        int | None, typer.Option(min=1, help="Park at this many crashes. Default: the setting.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(help="Park a launch that takes longer: seconds, or such as 8h.")
    ] = None,
    objective: Annotated[str | None, typer.Option(help="What the run is for.")] = None,
) -> int:
    """Supervise a whole unattended agent. Exits 0 if it succeeded, and 75 if it is parked, waiting or running."""
    from safepark.operations.supervise import Launch, supervise

    seconds = parse_span(timeout, "--timeout").total_seconds() if timeout else None
    launch = Launch(command, os.getcwd(), restart_limit or engine.settings.restart_limit, seconds)
    before = await engine.log.find(run_id)
    run, status = await supervise(engine, check_run_id(run_id), launch, objective)
    if before and before.supervision == run.supervision and before.state == run.state:
        warn(f"safepark: nothing was run, since the id {run.id} is in use. A new run needs a new --id.")
    if run.live_park and run.park:
        why = f": {run.park.recovery.blocker.summary}"
    else:
        why = "."
    warn(f"safepark: {run.id} is {run.state}" + within(" (", run.outcome, ")") + why)
    return status


@with_engine
async def retry_command(engine: Engine, run_id: RunId, as_json: AsJson = False) -> None:
    """Launch a supervised command again, detached: after a park, or once what it waited for has come."""
    from safepark.operations.supervise import retry_run
    from safepark_server.cli.operating import report

    person = await require_person(engine, "retry")
    run = await retry_run(engine, await engine.log.expand("run", run_id), person)
    report(engine, run, f"{run.id} is running again; its output goes to {engine.home}/logs/run-{run.id}.log.", as_json)


@with_engine
async def sweep_command(
    engine: Engine,
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Default: every such run.", autocompletion=complete_run)
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Stop what finished or interrupted runs left running. Exits 1 if a process would not end."""
    from safepark.operations.sweep import sweep_all, sweep_run

    await require_person(engine, "sweep")
    if run_id is None:
        swept = await sweep_all(engine)
    else:
        run_id = await engine.log.expand("run", run_id)
        swept = {run_id: await sweep_run(engine, run_id)}
    stopped = [(run_id, process) for run_id, processes in swept.items() for process in processes]
    if as_json:
        print_json({"stopped": [{"run_id": run_id, **plain(process)} for run_id, process in stopped]})
    elif stopped:
        say(*(f"{run_id}: pid {each.pid} {each.ended}: {each.command}" for run_id, each in stopped))
    else:
        say("Nothing was left running.")
    return int(any(process.survived for _, process in stopped))
