"""The recovery order: replan, re-authorize, reroute. Pure rules, shared by `evaluate_recovery` and `park_run`."""

import re
from collections.abc import Sequence

from safepark.canonical import fingerprint
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import EvaluatedStep, Recovery, Request, Run
from safepark.core.reports import Blocker, RecoveryPath, Step
from safepark.core.requests import raise_request, request_key
from safepark.errors import RecordedRefusal, Refusal, invalid
from safepark.text import clip, name_some

ORDER: tuple[RecoveryPath, ...] = ("replan", "reauthorize", "reroute")
_QUESTION: dict[RecoveryPath, str] = {
    "replan": "is there another route to the objective within the mandate?",
    "reauthorize": "could a person's change to the mandate unblock it? To ask, use outcome pending with `request`",
    "reroute": "can another tool, service or agent do it within the mandate?",
}


def evaluate(draft: Draft, blocker: Blocker | None, steps: Sequence[Step]) -> Recovery:
    """Record a blocker, if it is new, and steps against it."""
    run = draft.run
    if blocker and not (run.recovery and _key(run.recovery.blocker) == _key(blocker)):
        draft.emit(events.BlockerDiagnosed(blocker=blocker))
    elif blocker and run.recovery and blocker.failing_command not in (None, run.recovery.blocker.failing_command):
        draft.emit(events.BlockerDetailed(failing_command=blocker.failing_command))
    if run.recovery is None:
        raise Refusal(
            "recovery_incomplete",
            "No blocker has been diagnosed in this attempt, so there is nothing to recover from or park on.",
            "Call park_run or evaluate_recovery with `blocker` {cause, summary}, and evaluate replan first, "
            "then reauthorize, then reroute.",
        )
    positions = [ORDER.index(step.path) for step in steps]
    if positions != sorted(positions):
        raise Refusal(
            "recovery_out_of_order",
            f"The steps came as {', '.join(step.path for step in steps)}.",
            "Call park_run again with `recovery` in the order replan, reauthorize, reroute.",
        )
    for step in steps:
        _record(draft, run.recovery, step)
    return run.recovery


def require_exhausted(run: Run, recovery: Recovery) -> None:
    """What has been evaluated so far is kept, so the agent can go on from the step that the refusal names."""
    if viable := _viable(recovery):
        raise _available(run, recovery, viable)
    if len(recovery.steps) < len(ORDER):
        raise RecordedRefusal(
            "recovery_incomplete",
            f"Parking comes last. Not yet evaluated for this blocker: {', '.join(ORDER[len(recovery.steps) :])}.",
            next_call(run, recovery) + " Or repeat park_run with all three steps in `recovery`.",
        )


def next_call(run: Run, recovery: Recovery) -> str:
    if viable := _viable(recovery):
        return (
            f"Go on by that route, within the mandate. If it fails, call evaluate_recovery(run_id={run.id!r}, "
            f"path={viable.path!r}) again with what happened."
        )
    if len(recovery.steps) == len(ORDER):
        return f"Recovery is exhausted. Call park_run(run_id={run.id!r}) with `account` and `restart`."
    path = ORDER[len(recovery.steps)]
    return f"Call evaluate_recovery(run_id={run.id!r}, path={path!r}, outcome, reason, considered): {_QUESTION[path]}"


def _record(draft: Draft, recovery: Recovery, step: Step) -> None:
    run = draft.run
    _check_form(step)
    position = ORDER.index(step.path)
    if position < len(recovery.steps) and _repeats(step, recovery.steps[position]):
        return
    if (viable := _viable(recovery)) and ORDER.index(viable.path) < position:
        raise _available(run, recovery, viable)
    if position > len(recovery.steps):
        raise Refusal(
            "recovery_out_of_order",
            f"{step.path} cannot be evaluated before {ORDER[len(recovery.steps)]}.",
            next_call(run, recovery),
        )
    if contradiction := _contradiction(run, recovery, step):
        problem, remedy = contradiction
        raise Refusal(
            "recovery_contradicted", problem, f"Call evaluate_recovery with path={step.path!r} again, {remedy}"
        )
    request_id = None
    if step.request:
        request_id = raise_request(draft, "mandate", step.request, blocker_key=_key(recovery.blocker), renew=True).id
    draft.emit(events.RecoveryEvaluated(step=EvaluatedStep(**step.model_dump(), request_id=request_id)))


def _check_form(step: Step) -> None:
    if step.outcome == "exhausted" and not step.considered:
        raise invalid("considered", f"{step.path} can be exhausted only with a list of what was considered")
    if step.outcome == "pending" and step.path != "reauthorize":
        raise invalid("outcome", f"only reauthorize can be pending, not {step.path}")
    if step.outcome == "pending" and not step.request:
        raise invalid("request", "a pending step needs the question to put to a person")
    if step.request and step.outcome != "pending":
        raise invalid("request", "it asks a person, so it goes only with path reauthorize and outcome pending")


def _repeats(step: Step, recorded: EvaluatedStep) -> bool:
    if step.request and recorded.answered_by:
        return step.request == recorded.request
    return all(getattr(step, name) == getattr(recorded, name) for name in Step.model_fields)


def _contradiction(run: Run, recovery: Recovery, step: Step) -> tuple[str, str] | None:
    """The step, held against what the server knows: the problem and its remedy."""
    cause = recovery.blocker.cause
    if step.path == "reauthorize":
        return _contradicts_authority(run, recovery, step)
    if step.outcome == "viable" and (denied := run.requests_with("denied")) and not step.avoids:
        return (
            f"A person denied {denied[-1].id} ({clip(denied[-1].question, 200)}), and that still stands.",
            "with `avoids` saying how this route does without the denied action. If it cannot, it is not viable.",
        )
    if step.path == "replan" and cause == "plan" and step.outcome == "not_applicable":
        return "A plan blocker cannot skip replan.", "as viable, or as exhausted with the routes you considered."
    if step.path == "reroute" and cause == "capability" and step.outcome != "viable":
        considered = "\n".join(step.considered)
        missing = [
            name for name in run.capabilities if not re.search(rf"(?i)(?<![\w-]){re.escape(name)}(?![\w-])", considered)
        ]
        if missing:
            return (
                f"The run declared capabilities that `considered` does not name: {name_some(missing, 20)}.",
                "naming each in `considered` with why it cannot do the job.",
            )
    return None


def _contradicts_authority(run: Run, recovery: Recovery, step: Step) -> tuple[str, str] | None:
    ask = "with outcome='pending' and `request` saying what a person should allow."
    asked = run.requests.get(recovery.request_id or "")
    if step.request:
        key = request_key("mandate", step.request, None)
        if denied := next((each for each in run.requests_with("denied") if each.key == key), None):
            return (
                f"A person already denied that very request ({denied.id}).",
                f"as exhausted, with {denied.id} in `considered`.",
            )
    elif step.outcome == "viable":
        if not (asked and asked.status == "approved"):
            return "No person has approved a request for this blocker. Nothing else counts as their consent.", ask
    elif asked and asked.status == "pending":
        return f"{asked.id} is still before a person, and only their answer closes it.", ask
    elif recovery.blocker.cause == "authority" and not (
        step.outcome == "exhausted" and (asked or _cited_denial(run, recovery, step))
    ):
        if refusals := run.requests_with("denied"):
            ask += f" If the denial of {refusals[-1].id} is that answer, use exhausted with that id in `considered`."
        return "An authority blocker cannot skip re-authorize: only a person's answer can close it.", ask
    return None


def _cited_denial(run: Run, recovery: Recovery, step: Step) -> Request | None:
    words = " ".join([step.reason, *step.considered])
    for request in run.requests_with("denied"):
        if request.blocker_key == _key(recovery.blocker) or request.id in words:
            return request
    return None


def _key(blocker: Blocker) -> str:
    return fingerprint(blocker.cause, " ".join(blocker.summary.casefold().split()))[:16]


def _viable(recovery: Recovery) -> EvaluatedStep | None:
    return next((step for step in recovery.steps if step.outcome == "viable"), None)


def _available(run: Run, recovery: Recovery, viable: EvaluatedStep) -> Refusal:
    return RecordedRefusal(
        "recovery_available",
        f"{viable.path} is viable ({viable.answered_by or clip(viable.reason, 300)}), so the run need not park.",
        next_call(run, recovery),
    )
