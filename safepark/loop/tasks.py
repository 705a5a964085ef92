"""Only its night's process supervises a task. This module stops and restarts tasks from outside, and wakes a night."""

from dataclasses import replace

from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.loop import LoopTerms
from safepark.core.model.run import SUPERVISOR, SUPERVISORS_CLAIM, ResumeWay, Run
from safepark.core.rules.next_step import Policy
from safepark.core.rules.night import waits_for_a_person
from safepark.core.rules.rounds import Ending, end_loop, started_again
from safepark.engine import Engine
from safepark.entry.resume_command import Agent
from safepark.home.commands import launch_file, load_origin, origin_file
from safepark.loop.handover import load_launch, next_attempt, supervisor_of
from safepark.operations.park import complete_park


async def hold_task(engine: Engine, task: Run, ending: Ending, also_if_ended: bool = False) -> None:
    """Park it for its night's reason, so that one retry of the night goes on with it."""
    async with engine.change(task.id, SUPERVISOR) as draft:
        loop = draft.run.loop
        if draft.run.state in WORKING and not waits_for_a_person(draft.run, draft.now):
            end_loop(draft, ending._replace(left_to="night"))
        elif also_if_ended and loop and loop.ended and draft.run.live_park and not draft.run.requests_with("pending"):
            draft.emit(events.LoopEnded(why=loop.ended, way_on=loop.way_on, left_to="night"))
    if draft.run.state == "stopping":
        await complete_park(engine, task.id)


def restart_task(draft: Draft, terms: LoopTerms, note: str | None = None) -> None:
    """A person lets it go on. Its night gives it a turn."""
    run = draft.run
    if run.live_park and not run.live_park.released_by:
        draft.emit(events.Released(note=note or "retry"))
    if run.live_park:
        next_attempt(draft, "retry", None, same_conversation=True)
    owner = supervisor_of(run.id, None)
    draft.emit(started_again(run.loop, terms, owner) if run.loop else events.LoopStarted(terms=terms, owner=owner))


def wake_night(draft: Draft, how: ResumeWay, terms: LoopTerms, process: str | None) -> None:
    """A person who retries it may have mended a limit, so its agents are all tried again."""
    owner, loop = supervisor_of(draft.run_id, process), draft.run.loop
    if draft.run.live_park:
        draft.emit(events.Resumed(how=how, claim=SUPERVISORS_CLAIM, owner=owner))
    draft.emit(
        events.LoopStarted(terms=terms, owner=owner, away=loop.away or None if loop and how != "retry" else None)
    )


def launch_of(engine: Engine, run: Run) -> tuple[AgentCommand, Policy]:
    """Return what a loop was started with. Without its origin, it would get the account of whoever asks."""
    launch, origin = load_launch(engine, run.id, "loop"), load_origin(engine.home, run.id)
    if launch is None or origin is None:
        raise FileNotFoundError(f"{(origin_file if launch else launch_file)(engine.home, run.id)} is missing")
    command, policy = launch
    return replace(command, environment=Agent(engine, run, started=origin).environment()), policy
