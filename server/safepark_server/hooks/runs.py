"""These are the questions and changes for which a hook opens the store."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from safepark import markers
from safepark.clients import client_named
from safepark.core.log import events
from safepark.core.log.states import WORKING
from safepark.core.model.run import Run
from safepark.core.model.spending import Bill
from safepark.core.rules.messages import as_told, deliver
from safepark.engine import Engine, open_engine
from safepark.entry.baseline import conversation_baseline
from safepark.entry.checkpoints import save_work
from safepark.entry.follow import follow_if_untouched, follow_into
from safepark.entry.resume_command import keep_origin
from safepark.home.notes import Session, Unheard, drop_note, is_first_time
from safepark.host.processes.commands import observed_command
from safepark.host.processes.identity import is_alive
from safepark.host.snapshots.checkout import checkout_of
from safepark.operations.children import after_its_sub_agent, open_for_sub_agent
from safepark.records.prompts import gate_terms
from safepark.records.sections import labelled
from safepark.records.views import summary
from safepark.text import clip, printable, shown, within
from safepark_server.hooks.opening import caller_of

T = TypeVar("T")
_MENTIONED = 3


def ask_store(home: str, question: Callable[[Engine], Awaitable[T]], seconds: float | None = 5) -> T:
    async def opened() -> T:
        async with asyncio.timeout(seconds), open_engine(home) as engine:
            return await question(engine)

    return asyncio.run(opened())


def state_and_attempt(home: str, run_id: str) -> tuple[str, int] | None:
    run = ask_store(home, lambda engine: engine.log.find(run_id))
    return (run.state, run.attempt) if run else None


def baseline_of(home: str, workspace: str, is_unattended: bool) -> str:
    baseline = ask_store(home, lambda engine: conversation_baseline(engine, workspace, is_unattended), None)
    return baseline.model_dump_json(exclude_none=True)


def save_if_waiting(home: str, conversation_id: str) -> None:
    """An agent may go on after it has registered a waiter. What changes after its turn is someone else's doing."""

    async def save(engine: Engine) -> None:
        for run in await engine.log.runs(states=WORKING, conversation=conversation_id):
            if run.waiters and not run.is_supervised:
                await save_work(engine, run, "wait")

    ask_store(home, save, None)


def messages_for(home: str, conversation_id: str) -> str:
    """Of two hooks at once, one gets them."""

    async def take(engine: Engine) -> str:
        drop_note(home, Unheard, conversation_id)
        taken = []
        for run in await engine.log.runs(states=WORKING, conversation=conversation_id):
            async with engine.change(run.id) as draft:
                taken += draft.run.unheard
                deliver(draft, draft.run.unheard)
        return as_told(taken)

    return ask_store(home, take, None)


def follow_conversation(home: str, conversation_id: str, folder: str) -> None:
    async def follow(engine: Engine) -> None:
        for run in await engine.log.runs(states=WORKING, conversation=conversation_id):
            await follow_if_untouched(engine, run, folder)

    ask_store(home, follow, None)


def workspace_news(home: str, folder: str, conversation_id: str) -> str | None:
    async def look(engine: Engine) -> list[str]:
        await engine.revive_watcher()
        here = Path(os.path.realpath(folder))
        runs = [run for each in (here, *here.parents) for run in await engine.log.live_in(shown(str(each)))]
        runs.sort(key=lambda run: not (run.owner and run.owner.id == conversation_id))
        news = list(filter(None, (_news_of(engine, run, conversation_id) for run in runs)))
        return [*await _terms(engine, str(here)), *_led_in(news)]

    return "\n".join(ask_store(home, look)) or None


async def _terms(engine: Engine, folder: str) -> list[str]:
    settings = engine.settings
    settings = settings.for_folders(folder, checkout_of(folder).project if settings.projects else None)
    mandate, done_when = settings.mandate, settings.done_when
    run = await engine.log.find(os.environ.get(markers.RUN, ""))
    if run:
        mandate = [*mandate, *(run.mandate if run.mandate_by == "person" else ())]
        done_when = [*done_when, *run.set_done_when]
    lines = [*labelled("- Mandate", dict.fromkeys(mandate)), *labelled("- Done when", dict.fromkeys(done_when))]
    lines[:0] = (
        ["The user has set these terms in safepark. You can add limits, and cannot loosen them."] if lines else []
    )
    return [printable(line) for line in (*lines, run and gate_terms(engine, run)) if line]


def _led_in(news: list[str]) -> list[str]:
    if not news:
        return []
    lead = (
        "safepark has runs in this workspace. "
        "To continue a stopped one, call resume_run before any work on it; otherwise leave it."
    )
    if len(news) > _MENTIONED:
        lead += f" list_runs shows {len(news) - _MENTIONED} more."
    return [lead, *news[:_MENTIONED]]


def _news_of(engine: Engine, run: Run, conversation_id: str) -> str | None:
    view = summary(engine, run)
    mine = run.conversation is not None and run.conversation.id == conversation_id
    if not engine.is_host_of(run) or (run.state == "active" and not (view["interrupted"] or mine)):
        return None
    state: str = run.state
    if view["interrupted"] and not mine:
        state = "interrupted"
    outlook = within("; awaits ", view["awaits"])
    if run.ready:
        outlook = "; it can go on"
    return printable(f"- {run.id} is {state}{outlook}. Objective, as reported: {clip(run.objective, 120)!r}")


def reminder(home: str, conversation_id: str) -> str | None:
    """Once for each attempt, and never for a run that is waiting, parked, or carried on by a loop."""

    async def look(engine: Engine) -> str | None:
        if not engine.settings.hooks.remind:
            return None
        for run in await engine.log.runs(states=["active"], conversation=conversation_id):
            if not (run.waiters or run.running_loop) and is_first_time(
                home, conversation_id, f"{run.id} {run.attempt}"
            ):
                return (
                    f"safepark: run {run.id} is still active. Before you stop, call one of: finish_run with the "
                    "truthful outcome; register_waiter if you are waiting; park_run if you are blocked. "
                    "This is the only reminder, and it widens nothing in your mandate."
                )
        return None

    return ask_store(home, look)


def bind_to_supervisor(home: str, run_id: str, session: Session) -> None:
    """So that the supervisor knows its agent's conversation, through any wrapper and though it calls no tool."""

    def is_its_agent(run: Run) -> bool:
        current = run.conversation
        is_nested = current and current.process != session.process and is_alive(current.process)
        return run.state in WORKING and not is_nested

    async def bind(engine: Engine) -> None:
        run = await engine.log.find(run_id)
        if run is None or not run.is_supervised:
            return
        caller = caller_of(session, observed_command(client_named(session.client), session.id, session.process))
        is_new = run.conversation is None or run.conversation.id != session.id
        if is_its_agent(run) and is_new:
            await follow_into(engine, run, session.cwd, has_begun=False)
        async with engine.change(run_id) as draft:
            if not is_its_agent(draft.run):  # The agent has started a client of its own, and that counts too.
                bill = Bill(client=session.client, transcript=shown(session.transcript) or None)
                if session.id not in draft.run.bills:
                    draft.observe(events.SpendingSeen(bills={session.id: bill}))
                return
            draft.observe(events.ConversationBound(**caller.joining() | {"owner": None}))
        keep_origin(engine, caller, run_id, draft.run)

    ask_store(home, bind, None)


def open_child(home: str, session: Session) -> tuple[str, str] | None:
    """Its run's id, and what the sub-agent is told. None if the conversation above has no run."""
    run = ask_store(home, lambda engine: open_for_sub_agent(engine, caller_of(session, None), session), None)
    if run is None:
        return None
    lines = [
        f"safepark: your run is {run.id}, a child of {run.parent}. If you are blocked or must wait, call its tools "
        "with no run_id. Never park or finish your parent's run.",
        *labelled("- Mandate", [*run.mandate, *run.added_limits]),
        *labelled("- Denied by a person, by any route", (each.question for each in run.denials)),
    ]
    return run.id, "\n".join(printable(clip(line, 500)) for line in lines)


def close_children(home: str, agent: str) -> None:
    async def close(engine: Engine) -> None:
        for run in await engine.log.runs(states=["active"], conversation=agent):
            await after_its_sub_agent(engine, run)

    ask_store(home, close, None)
