"""Telling an agent whether it will be woken."""

import shlex

from safepark.clients import client_named
from safepark.core.model.run import Run
from safepark.core.rules.routes import route_for, will_wake
from safepark.engine import Engine
from safepark.operations.wake_check import check_wake
from safepark.settings import Settings
from safepark_tools.results import WakeView


def describe_wake(engine: Engine, run: Run) -> WakeView:
    if not engine.is_host_of(run) and not run.running_loop:
        return _no_wake(
            run, f"The settings of host {run.host} decide whether you are woken, and are not known here", "may"
        )
    wake_check = check_wake(engine, run)
    if wake_check.obstacle:
        return _no_wake(run, f"A wake route is set, but {wake_check.obstacle}")
    view = describe_route(run, engine.settings)
    view["note"] = " ".join([view["note"], *wake_check.caveats])
    return view


def describe_route(run: Run, settings: Settings) -> WakeView:
    """By the settings alone."""
    route = route_for(run, settings)
    if route and will_wake(run, settings):
        return {"autonomous": True, "route": route, "note": "safepark will wake you. End your turn; do not poll."}
    return _no_wake(run, "It has used up its wakes" if route else "No wake route is configured")


def _no_wake(run: Run, why: str, will: str = "will") -> WakeView:
    command = f"`safepark wait {shlex.quote(run.id)}`"
    ways = (
        f"Call wait_for_run, or start {command} as a background job. "
        "Otherwise tell the user: a person must run that command"
    )
    if not can_run_commands(run):
        ways = "Call wait_for_run. Otherwise tell the user: a person must watch for the news,"
    note = f"{why}, so this run {will} not wake by itself. {ways} and then have an agent call resume_run."
    return {"autonomous": False, "route": "none", "note": note}


def can_run_commands(run: Run) -> bool:
    """Whether safepark's own commands are sure to work in the shell of the run's agent."""
    if run.token:
        return False
    return run.conversation is None or not client_named(run.conversation.client).sandbox_renumbers_pids
