"""What a run needs from a person, the most pressing first, each with the one action that would unblock it."""

import shlex
from typing import Literal, NamedTuple

from safepark.core.model import Park, Run
from safepark.text import clip, name_some


class Need(NamedTuple):
    action: Literal["decide", "signal", "seal", "accept", "retry", "release", "resume", "check"]
    what: str
    command: str
    target: str = ""  # the request or signal


def needs_of(run: Run) -> list[Need]:
    if run.state == "finished":
        return []
    needs = [
        Need("decide", each.question, f"safepark approve {each.id}", each.id) for each in run.requests_with("pending")
    ]
    park = run.live_park
    if park:
        needs += _of_park(run, park)
    wake = run.wake
    if wake and run.state != "active" and (wake.route is None or wake.abandoned):
        why = wake.abandoned or "no wake route is set"
        what = f"It can go on ({wake.reason.replace('_', ' ')}), but {why}. Have an agent call resume_run."
        if run.supervision:
            needs.append(Need("retry", what, f"safepark retry {run.id}"))
        else:
            needs.append(Need("resume", what, f"safepark wait {run.id}"))
    for operation, plan in run.follow_ups.items():
        if plan.manual_check:
            needs.append(
                Need(
                    "check",
                    f"Follow-ups on {operation} have stopped. Check by hand: {clip(plan.manual_check, 500)}",
                    "",
                )
            )
    return needs


def _of_park(run: Run, park: Park) -> list[Need]:
    needs = []
    if run.state == "stopping" and park.scene:
        found = name_some([each.describe() for each in park.scene.remaining], 2)
        needs.append(
            Need(
                "accept",
                f"The scene is not clean: {found}. Stop that, or accept it.",
                f"safepark park {run.id} --accept-unclean",
            )
        )
    if run.ready or park.contract.final:
        return needs
    summary = clip(park.recovery.blocker.summary, 300)
    if not park.contract.when:
        action: Literal["retry", "release"] = "retry" if run.supervision else "release"
        needs.append(Need(action, f"{summary} Only a person can restart it.", f"safepark {action} {run.id}"))
    for condition, seen in zip(park.contract.when, park.checks, strict=True):
        target = shlex.quote(condition.target)
        if condition.spec.kind == "signal" and condition.target not in run.signals:
            what = f"Send the signal {target} once this is resolved: {summary}"
            needs.append(Need("signal", what, f"safepark signal {run.id} {target}", condition.target))
        elif condition.spec.kind == "seal" and not seen.settled:
            command = f"safepark seal {target} --gate {shlex.quote(condition.spec.gate or '')} --run {run.id}"
            needs.append(Need("seal", f"{condition.target} needs a fresh seal.", command))
    return needs
