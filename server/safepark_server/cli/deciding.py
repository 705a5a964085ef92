"""A person's decisions."""

from typing import Annotated, Literal

import typer

from safepark.canonical import canonical, plain
from safepark.checks.guard import require_person
from safepark.control.decide import answer_question, decide_request, revoke_approval
from safepark.control.hand import hand_run, token_to_take
from safepark.control.operate import park_as_operator, release_run
from safepark.core.log import events
from safepark.core.log.states import require
from safepark.core.model.run import Actor, Run
from safepark.core.rules.needs import needs_of
from safepark.core.rules.requests import checked_answer, require_decidable
from safepark.engine import Engine
from safepark.records.confirmations import approvals_at_a_handover, describe_release, describe_request
from safepark.records.night import what_follows_for_a_task
from safepark.text import clip, printable
from safepark_server.cli.common import AsJson, Note, RequestId, RunId, confirm, with_engine
from safepark_server.cli.output import print_json, print_table, say


@with_engine
async def approve_command(engine: Engine, request_id: RequestId, note: Note = None) -> None:
    """Show a request, and approve it if you answer yes."""
    await _decide(engine, await require_person(engine, "approve"), request_id, "approved", note)


@with_engine
async def deny_command(
    engine: Engine,
    request_id: RequestId,
    note: Note = None,
    stop: Annotated[bool, typer.Option("--stop", help="Also end the run for good, as a Safe Stop.")] = False,
) -> None:
    """Show a request, and deny it if you answer yes. A denial is final."""
    person = await require_person(engine, "deny")
    run = await _decide(engine, person, request_id, "denied", note, " and end the run" if stop else "")
    if stop and run.state != "finished":
        run = await park_as_operator(engine, run.id, person, note or "A person denied its request.", final=True)
        say(f"{run.id} is {run.state}.")


@with_engine
async def answer_command(
    engine: Engine,
    request_id: RequestId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Your answer, or a choice or its number.")],
    note: Note = None,
) -> None:
    """Show a question, and answer it if you say yes. An answer grants nothing."""
    person = await require_person(engine, "answer")
    request_id = await engine.log.expand("request", request_id)
    run = await engine.log.run_holding("request", request_id)
    words = checked_answer(run.requests[request_id], text, engine.clock.now())
    confirm(describe_request(run, run.requests[request_id]), printable(f"Answer: {words}?"))
    await answer_question(engine, request_id, text, person, note)
    say(f"{request_id} is answered.", *await _standstill(engine, await engine.log.load(run.id)))


async def _decide(
    engine: Engine, person: Actor, typed: str, decision: Literal["approved", "denied"], note: str | None, also: str = ""
) -> Run:
    request_id = await engine.log.expand("request", typed)
    run = await engine.log.run_holding("request", request_id)
    require_decidable(run.requests[request_id], decision, engine.clock.now())
    confirm(
        describe_request(run, run.requests[request_id]),
        f"{'Approve' if decision == 'approved' else 'Deny'} this{also}?",
    )
    run = await decide_request(engine, request_id, decision, person, note)
    say(f"{request_id} is {decision}.", *await _standstill(engine, run))
    return run


async def _standstill(engine: Engine, run: Run) -> list[str]:
    """A decision starts no loop that has ended, as at its deadline."""
    if run.task and run.running_loop and run.state != "finished":
        return list(
            filter(None, [what_follows_for_a_task(await engine.log.load(run.parent or ""), run, engine.clock.now())])
        )
    if not (run.loop and run.loop.ended and run.state != "finished"):
        return []
    retries = [each.command for each in needs_of(run) if each.action == "retry"]
    is_late = run.loop.deadline and run.loop.deadline <= run.updated_at
    why = "Its deadline has passed." if is_late else run.loop.ended
    return [f"Nothing runs yet. {why} To go on: {each}" for each in retries]


@with_engine
async def release_command(engine: Engine, run_id: RunId, note: Note = None) -> None:
    """Let a parked run resume although its restart contract is unmet."""
    person = await require_person(engine, "release")
    run = await engine.log.load(await engine.log.expand("run", run_id))
    require(run, events.Released)
    confirm(describe_release(run), "Release it?")
    await release_run(engine, run.id, person, note, run.attempt)
    say(f"{run.id} is released; an agent can now resume it.")


@with_engine
async def hand_command(
    engine: Engine,
    run_id: RunId,
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The name of its token, or that token's id.")],
    note: Note = None,
) -> None:
    """Show which approvals go with a run, and hand it to another remote agent if you answer yes."""
    person = await require_person(engine, "hand")
    run = await engine.log.load(await engine.log.expand("run", run_id))
    token = await token_to_take(engine, run, agent)
    lines = [f"Run {run.id}: {clip(run.objective, 300)}", *approvals_at_a_handover(run)]
    confirm(list(map(printable, lines)), printable(f"Hand it to {token.agent}?"))
    await hand_run(engine, run.id, token.id, person, note, run.attempt)
    say(f"{run.id} is now with {token.agent}, which can resume it.")


@with_engine
async def approvals_command(
    engine: Engine,
    revoke: Annotated[str | None, typer.Option(metavar="REQUEST", help="Take this approval back.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the commands, hosts and files that a person has approved for a repository or folder."""
    if revoke:
        person = await require_person(engine, "approvals --revoke")
        request_id = await engine.log.expand("request", revoke)
        await revoke_approval(engine, request_id, person)
        say(f"{request_id} is revoked.")
        return
    approvals = await engine.log.remembered_approvals()
    if as_json:
        print_json({"approvals": [{"workspace": workspace, **plain(request)} for workspace, request in approvals]})
    elif approvals:
        rows = [(each.id, each.kind, workspace, canonical(each.subject)) for workspace, each in approvals]
        print_table(("REQUEST", "KIND", "WORKSPACE", "ALLOWS"), rows)
    else:
        say("No approvals are remembered.")
