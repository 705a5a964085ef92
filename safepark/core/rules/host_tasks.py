"""A host task is what only a run's own host can do for it. It is shown until it is done."""

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import TO_DO, HostTaskKind, Run


def leave_to_its_host(draft: Draft, kind: HostTaskKind, note: str | None = None) -> None:
    if all(task.kind != kind for task in draft.run.errands):
        draft.emit(events.HostTaskDue(kind=kind, note=note))


def pending_on_its_host(run: Run, is_here: bool) -> list[str]:
    to_do = [TO_DO[task.kind] for task in run.errands if task.host is None]
    wake = run.wake
    if wake and wake.awaits_host:
        to_do.append("wake its agent, if its settings have a route")
    elif wake and wake.due_at and not (is_here or wake.sends):
        to_do.append("wake its agent")
    if not is_here and run.awaits_clean_check:
        to_do.append("stop its processes, save its work and prove the scene")
    if not is_here and run.notice and run.notice.due_at:
        to_do.append("tell a person, if its settings have a channel")
    lines = [f"Host {run.host} has yet to {each}." for each in to_do]
    lines += [f"Host {task.host} has yet to {TO_DO[task.kind]}." for task in run.errands if task.host]
    return [*lines, run.failed_errand] if run.failed_errand else lines
