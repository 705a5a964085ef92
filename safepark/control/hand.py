"""Only a person hands a run to another agent."""

from safepark.checks.folders import require_free_folder
from safepark.control.operate import require_as_shown
from safepark.core.log import events
from safepark.core.log.states import require, wrong_state
from safepark.core.model.run import Actor, Run
from safepark.core.rules.messages import leave_message
from safepark.engine import Engine
from safepark.entry.tokens import list_tokens, owner_with, roots_of
from safepark.errors import Refusal, invalid
from safepark.host.paths import is_inside
from safepark.host.processes.identity import ticks_now
from safepark.remedies import Remedy
from safepark.store.tokens import Token


def can_be_handed_over(engine: Engine, run: Run) -> bool:
    is_idle = run.state == "parked" or run.is_revoked or engine.workspace_of(run).is_interrupted()
    return is_idle and run.state != "finished" and not (run.night or run.task)


async def other_agents(engine: Engine, run: Run) -> dict[str, Token]:
    """Return the latest token of each."""
    return {each.agent: each for each in await list_tokens(engine) if each.role == "agent" and each.agent != run.agent}


async def token_to_take(engine: Engine, run: Run, agent: str) -> Token:
    """Refuse unless that agent could go on with the run. It is given by its name, or by its token's id."""
    require(run, events.HandedOver)
    if run.night or run.task:
        raise invalid("RUN", f"{run.id} is a night or one of its tasks, which only safepark works on")
    if not can_be_handed_over(engine, run):
        raise wrong_state(run, Remedy("park_it_first", run_id=run.id))
    tokens = (await other_agents(engine, run)).values()
    token = next((each for each in tokens if agent in (each.agent, each.id)), None)
    if token is None:
        raise Refusal("not_found", f"No other agent is called {agent[:100]!r}.", Remedy("look_the_token_up"))
    roots = roots_of(engine, token)
    if run.workspace and roots is not None and not is_inside(run.workspace, roots):
        raise invalid("agent", f"{token.agent} may not work in {run.workspace}")
    if run.top and engine.is_host_of(run):
        family = [run.id, *(each.id for each in await engine.log.descendants_of(run.id))]
        # A revoked agent works nowhere, so its runs in one folder can be handed on in turn.
        revoked = [each.id for each in await engine.log.live_of_tokens() if each.is_revoked]
        await require_free_folder(engine, token.agent, run.top, apart_from=[*family, *revoked])
    return token


async def hand_run(
    engine: Engine, run_id: str, agent: str, person: Actor, note: str | None = None, attempt: int | None = None
) -> Run:
    token = await token_to_take(engine, seen := await engine.log.load(run_id), agent)
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require_as_shown(run, seen.attempt if attempt is None else attempt)
        if (run.state, run.owner) != (seen.state, seen.owner):
            raise wrong_state(run, Remedy("look_at_it_again"))
        draft.emit(events.HandedOver(owner=owner_with(token), handed_from=run.owner, ticks=ticks_now()))
        leave_message(draft, note, "its handover")
        if run.state == "active":
            draft.observe(events.Interrupted(why=f"It was handed to {token.agent}, which has yet to resume it."))
    return draft.run
