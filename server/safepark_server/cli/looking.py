"""Commands that look at runs."""

import json
import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from safepark.clock import parse_since, parse_span
from safepark.engine import Engine
from safepark.records import views
from safepark.records.words import event_line
from safepark.store.catalog import Query
from safepark.text import shown
from safepark_server.cli.common import AsJson, RunId, Since, with_engine
from safepark_server.cli.output import print_document, print_json, say, warn
from safepark_server.cli.run_list import print_runs

TIMED_OUT = 124


class State(StrEnum):
    active = "active"
    waiting = "waiting"
    stopping = "stopping"
    parked = "parked"
    finished = "finished"
    interrupted = "interrupted"


@with_engine
async def list_command(
    engine: Engine,
    state: Annotated[State | None, typer.Option(case_sensitive=False, help="Only runs in this state.")] = None,
    workspace: Annotated[str | None, typer.Option(help="Only runs in this folder.")] = None,
    needs_me: Annotated[bool, typer.Option("--needs-me", help="Only runs that need a person.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=1_000_000, help="How many at most. Default: all that need a person, and 50 others."),
    ] = None,
    as_json: AsJson = False,
    since: Since = None,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="Only runs with each of these words in their id, objective, folder, branch, summary or blocker.",
        ),
    ] = None,
    cursor: Annotated[str | None, typer.Option(help="Go on from where an earlier list was cut.")] = None,
) -> None:
    """List runs: those that need a person first, then the latest."""
    query = Query(
        search=search or "",
        since=parse_since(since, engine.clock.now(), "--since") if since else None,
        workspace=shown(os.path.realpath(workspace)) if workspace else None,
        states=["active" if state is State.interrupted else state.value] if state else (),
        needs_person=needs_me or None,
    )
    page = await views.list_for_a_person(engine, query, limit, cursor)
    if state is State.interrupted:  # a view of the active runs
        page["runs"] = [each for each in page["runs"] if each["interrupted"]]
        del page["total"], page["needing_a_person"]
    print_runs(page, engine.clock.now(), as_json)


@with_engine
async def show_command(
    engine: Engine,
    run_id: RunId,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown: the park record, if it is stopped.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run, with its park record if it is stopped."""
    from safepark.records.park_record import details_with_park, overview, run_markdown

    run = await engine.log.load(await engine.log.expand("run", run_id))
    if as_json:
        print_json(await details_with_park(engine, run))
    elif markdown:
        print(await run_markdown(engine, run), end="")
    else:
        view = views.summary(engine, run)
        title = f"{run.id}: {run.state}{' (interrupted)' if view['interrupted'] else ''}, attempt {run.attempt}"
        print_document(title, [], await overview(engine, run))


@with_engine
async def trace_command(
    engine: Engine,
    run_id: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing events until the run ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print every event of a run. With --follow, --json prints one object a line."""
    run_id = await engine.log.expand("run", run_id)
    if as_json and not follow:
        print_json(
            {"run_id": run_id, "events": [views.event_view(each) async for each in engine.log.every_event(run_id)]}
        )
        return
    last = 0
    with engine.log.feed.listen(run_id, poll_seconds=0.1) as listener:
        while True:
            finished = (await engine.log.load(run_id)).state == "finished"
            async for event in engine.log.every_event(run_id, last):
                view, last = views.event_view(event), event.seq
                line = (
                    f"{event.seq:>4}  {event.at.astimezone():%m-%d %H:%M:%S}  {view['source']:<8}  {event.type:<18}  "
                )
                say(json.dumps(view) if as_json else line + event_line(event))
            if finished or not follow:
                return
            await listener.changes(5)


@with_engine
async def wait_command(
    engine: Engine,
    run_id: RunId,
    timeout: Annotated[str | None, typer.Option(help="Seconds, or a duration such as 6h. Default: no limit.")] = None,
    as_json: AsJson = False,
) -> int:
    """Block until the run has something actionable, then print its brief. Exits 124 on a timeout."""
    from safepark.operations.waiters import take_wake, wait_for_news
    from safepark.records.brief import brief_now
    from safepark_tools.wait_for_run import wait_result

    seconds = parse_span(timeout, "--timeout").total_seconds() if timeout else None
    run, settled = await wait_for_news(engine, await engine.log.expand("run", run_id), seconds)
    brief = {"brief": await brief_now(engine, run)} if settled else {}
    if as_json:
        print_json({**wait_result(run, settled), **brief})
    elif settled:
        sys.stdout.write(brief["brief"])
    else:
        warn(f"Nothing yet: {run.id} is still {run.state}.")
    await take_wake(engine, run, "safepark wait")
    if settled:
        return 0
    return TIMED_OUT
