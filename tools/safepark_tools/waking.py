"""This module tells an agent whether it will be woken."""

import shlex

from safepark.clients import client_named
from safepark.core.model.run import Run
from safepark.operations.wake_check import WakeCheck
from safepark_tools.results import WakeView


def describe_wake(run: Run, wake: WakeCheck) -> WakeView:
    if wake.is_elsewhere:
        why = f"The settings of host {run.host} decide whether you are woken, and are not known here"
        return _no_wake(run, why, "may")
    if wake.obstacle:
        return _no_wake(run, f"A wake route is set, but {wake.obstacle}")
    if wake.route is None:
        return _no_wake(run, "It has used up its wakes" if wake.is_used_up else "No wake route is configured")
    note = " ".join(["safepark will wake you. End your turn; do not poll.", *wake.caveats])
    return {"autonomous": True, "route": wake.route, "note": note}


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
