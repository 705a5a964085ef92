"""An operator's recorded actions, and events from outside."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

import typer

from safepark.checks.guard import refuse_own_signal, require_person
from safepark.control.fork import fork_run
from safepark.control.operate import abort_run, dismiss_run, park_as_operator, send_signal, tell_run
from safepark.core.model.reports import KeptJob
from safepark.core.model.run import Actor, Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.records.views import summary
from safepark.records.words import when_it_is_told
from safepark.text import within
from safepark_server.cli.common import AsJson, Note, RunId, RunIds, print_refusal, with_engine
from safepark_server.cli.output import print_json, progress, say, warn


def report(engine: Engine, run: Run, line: str, as_json: bool) -> None:
    if as_json:
        print_json(summary(engine, run))
    else:
        say(line, *(each for each in summary(engine, run)["pending"] if each not in line))


@with_engine
async def tell_command(
    engine: Engine,
    run_id: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Your message.")],
    as_json: AsJson = False,
) -> None:
    """Send a live run's agent a message. It grants nothing, and wakes nobody."""
    person = await require_person(engine, "tell")
    run = await tell_run(engine, await engine.log.expand("run", run_id), person, text)
    report(engine, run, f"{run.id} has your message. {when_it_is_told(engine, run)}", as_json)


@with_engine
async def signal_command(
    engine: Engine,
    run_id: RunId,
    name: Annotated[str, typer.Argument(help="The signal's name.")],
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Tell a run that something has happened. A signal that nothing awaits yet is kept."""
    run = await engine.log.load(await engine.log.expand("run", run_id))
    refuse_own_signal(engine, run)
    run = await send_signal(
        engine, run.id, name, Actor(kind="outside", name="a script or person", channel="command line"), note
    )
    outlook = within("It still awaits ", summary(engine, run)["awaits"], ".")
    if run.ready:
        outlook = "It can go on."
    if name.strip() not in run.awaited_signals:
        outlook = f"Nothing there awaits that signal, so it is kept for later. {outlook}"
    report(engine, run, f"Sent {name} to {run.id}. {outlook}".strip(), as_json)


@with_engine
async def park_command(
    engine: Engine,
    run_id: RunId,
    note: Note = None,
    until_signal: Annotated[str | None, typer.Option(help="Restart on this signal. Default: only on release.")] = None,
    final: Annotated[bool, typer.Option("--final", help="End the run as a Safe Stop.")] = False,
    accept_unclean: Annotated[
        bool, typer.Option("--accept-unclean", help="Park even if the scene is not clean.")
    ] = False,
    keep: Annotated[
        list[int] | None, typer.Option(metavar="PID", min=1, help="A job that is meant to survive.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Park a run without recovery, or complete a park that is stuck in `stopping`."""
    person = await require_person(engine, "park")
    with progress("Parking") as on_progress:
        run = await park_as_operator(
            engine,
            await engine.log.expand("run", run_id),
            person,
            note,
            until_signal=until_signal,
            final=final,
            accept_unclean=accept_unclean,
            keep_running=[KeptJob(pid=pid, reason=f"kept by {person.describe()}") for pid in keep or ()],
            report=on_progress,
        )
    verdict, obstacles = "not yet checked", []
    if run.park and run.park.scene:
        verdict, obstacles = run.park.scene.verdict, [each.describe() for each in run.park.scene.remaining]
    report(engine, run, f"{run.id} is {run.state}; scene {verdict}.", as_json)
    if run.state == "stopping":
        warn(*obstacles, "The watcher keeps trying. To park it as it is, add --accept-unclean.")
    return int(run.state == "stopping")


@with_engine
async def abort_command(
    engine: Engine,
    run_ids: RunIds,
    note: Note = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it was retried within the last 5 seconds.")] = False,
    as_json: AsJson = False,
) -> int:
    """End runs for good, and stop the processes that they own. With several, --json prints an object for each."""
    person = await require_person(engine, "abort")
    aborted: set[str] = set()

    async def abort(run_id: str) -> Run:
        run = await engine.log.load(run_id)
        if run.outcome != "aborted" or aborted.isdisjoint(each.id for each in await engine.log.ancestors_of(run)):
            run = await abort_run(engine, run_id, person, note, force)
        aborted.add(run_id)
        return run

    return await _for_each(engine, run_ids, abort, "aborted", as_json)


@with_engine
async def dismiss_command(engine: Engine, run_ids: RunIds, note: Note = None, as_json: AsJson = False) -> int:
    """Say that you have seen failed or interrupted runs, so that they no longer need you."""
    person = await require_person(engine, "dismiss")
    return await _for_each(
        engine, run_ids, partial(dismiss_run, engine, person=person, note=note), "dismissed", as_json
    )


async def _for_each(
    engine: Engine, typed: list[str], act: Callable[[str], Awaitable[Run]], done: str, as_json: bool
) -> int:
    """A mistyped id stops all of them. A run that refuses does not keep the others from their turn."""
    status = 0
    for run_id in dict.fromkeys([await engine.log.expand("run", each) for each in typed]):
        try:
            report(engine, await act(run_id), f"{run_id} is {done}.", as_json)
        except Refusal as refusal:
            print_refusal(refusal, as_json)
            status = 1
    return status


@with_engine
async def fork_command(
    engine: Engine,
    run_id: RunId,
    at: Annotated[
        int | None, typer.Option(metavar="EVENT", help="An event's number in the trace. Default: the last.")
    ] = None,
    new_id: Annotated[str | None, typer.Option("--id", help="The new run's id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run from a point in another's log, with none of its approvals or waiters. Prints its id."""
    person = await require_person(engine, "fork")
    run = await fork_run(engine, await engine.log.expand("run", run_id), person, at, new_id)
    report(engine, run, run.id, as_json)
