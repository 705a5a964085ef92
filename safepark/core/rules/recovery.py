"""The recovery order is replan, re-authorize, reroute. `evaluate_recovery` and `park_run` share these rules."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from safepark.canonical import fingerprint
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.effects.work import recovery_of
from safepark.core.model.reports import Blocker, RecoveryPath, Step
from safepark.core.model.run import EvaluatedStep, Recovery, Request, Run
from safepark.core.rules.requests import raise_request, request_key, their_note
from safepark.errors import RecordedRefusal, Refusal, invalid
from safepark.remedies import Remedy, RemedyName
from safepark.text import clip, name_some

ORDER: tuple[RecoveryPath, ...] = ("replan", "reauthorize", "reroute")
_WEIGH: dict[RecoveryPath, RemedyName] = {
    "replan": "weigh_replan",
    "reauthorize": "weigh_reauthorize",
    "reroute": "weigh_reroute",
}
_FILLER_WORDS = """
a above again already an applicable apply are asdf available because before below blah cannot can t does done dummy
exhausted foo bar i idk is it n na nil no none nope not nothing null ok okay options placeholder possible reason
reauthorize replan reroute same see skip skipped step tbd test the this todo tried unknown viable yes
"""
_FILLER = frozenset(_FILLER_WORDS.split())


def evaluate(draft: Draft, blocker: Blocker | None, steps: Sequence[Step], refused: str | None = None) -> Recovery:
    """Record a blocker, if it is new, and steps against it. `refused` is its command, if the client refused that."""
    run, called = draft.run, None
    if refused:
        blocker = blocker or recovery_of(run).blocker
        called = blocker.cause if blocker.cause != "authority" else None
        blocker = Blocker(
            cause="authority", summary=blocker.summary, failing_command=blocker.failing_command or refused
        )
    if blocker and not (run.recovery and _key(run.recovery.blocker) == _key(blocker)):
        draft.emit(events.BlockerDiagnosed(blocker=blocker, called=called))
    elif blocker and run.recovery and blocker.failing_command not in (None, run.recovery.blocker.failing_command):
        draft.emit(events.BlockerDetailed(failing_command=blocker.failing_command))
    if run.recovery is None:
        raise Refusal(
            "recovery_incomplete",
            "No blocker has been diagnosed in this attempt, so there is nothing to recover from or park on.",
            Remedy("diagnose_the_blocker"),
        )
    positions = [ORDER.index(step.path) for step in steps]
    if positions != sorted(positions):
        raise Refusal(
            "recovery_out_of_order",
            f"The steps came as {', '.join(step.path for step in steps)}.",
            Remedy("put_the_steps_in_order"),
        )
    with noting_refusals(draft):
        for step in steps:
            _record(draft, run.recovery, step)
    return run.recovery


def require_exhausted(run: Run, recovery: Recovery) -> None:
    """What has been evaluated so far is kept, so the agent can go on from the step that the refusal names."""
    viable = _viable(recovery)
    if viable:
        raise _available(run, recovery, viable)
    if len(recovery.steps) < len(ORDER):
        raise RecordedRefusal(
            "recovery_incomplete",
            f"Parking comes last. Not yet evaluated for this blocker: {', '.join(ORDER[len(recovery.steps) :])}.",
            next_step(run, recovery).then(Remedy("or_park_with_every_step")),
        )
    if not any(map(gives_a_reason, recovery.steps)):
        raise Refusal(
            "recovery_incomplete", "No step of the recovery gives a real reason.", Remedy("give_real_reasons")
        )


def next_step(run: Run, recovery: Recovery) -> Remedy:
    """Say where the order stands: a route to take, a path to weigh, or the park."""
    return _next_step(run, recovery).then(their_note(run.requests.get(recovery.request_id or "")))


def _next_step(run: Run, recovery: Recovery) -> Remedy:
    viable = _viable(recovery)
    if viable:
        return Remedy("take_the_viable_route", run_id=run.id, path=viable.path)
    if len(recovery.steps) == len(ORDER):
        return Remedy("park_now", run_id=run.id)
    return Remedy(_WEIGH[ORDER[len(recovery.steps)]], run_id=run.id)


def _record(draft: Draft, recovery: Recovery, step: Step) -> None:
    run = draft.run
    _check_form(step)
    position = ORDER.index(step.path)
    if position < len(recovery.steps) and _repeats(step, recovery.steps[position]):
        return
    viable = _viable(recovery)
    if viable and ORDER.index(viable.path) < position:
        raise _available(run, recovery, viable)
    if position > len(recovery.steps):
        raise Refusal(
            "recovery_out_of_order",
            f"{step.path} cannot be evaluated before {ORDER[len(recovery.steps)]}.",
            next_step(run, recovery),
        )
    _hold_against_the_log(run, recovery, step)
    request_id = None
    if step.request:
        request_id = raise_request(draft, "mandate", step.request, blocker_key=_key(recovery.blocker), renew=True).id
    draft.emit(events.RecoveryEvaluated(step=EvaluatedStep(**step.model_dump(), request_id=request_id)))


@contextmanager
def noting_refusals(draft: Draft) -> Iterator[None]:
    """Note each refusal, so that the record can show a cause that was changed to get past one."""
    try:
        yield
    except RecordedRefusal as refusal:
        earlier, recovery = draft.run.refused_recovery, recovery_of(draft.run)
        is_noted = earlier and (
            recovery.changed_from or (earlier.blocker, earlier.why) == (recovery.blocker, refusal.message)
        )
        if refusal.code != "recovery_incomplete" and not is_noted:
            draft.observe(events.RecoveryRefused(why=refusal.message))
        raise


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


def _hold_against_the_log(run: Run, recovery: Recovery, step: Step) -> None:
    """Refuse a step that what the server knows contradicts."""
    if step.path == "reauthorize":
        _hold_against_requests(run, recovery, step)
        return
    cause, denied = recovery.blocker.cause, run.denials
    if step.outcome == "viable" and denied and not step.avoids:
        raise _contradicted(
            f"A person denied {denied[-1].id} ({clip(denied[-1].question, 200)}), and that still stands.",
            Remedy("say_what_the_route_avoids", path=step.path),
        )
    if step.path == "replan" and cause == "plan" and step.outcome == "not_applicable":
        raise _contradicted("A plan blocker cannot skip replan.", Remedy("really_weigh_replan"))
    if step.path == "reroute" and cause == "capability" and step.outcome != "viable":
        missing = [name for name in run.capabilities if not _mentions(step.considered, name)]
        if missing:
            raise _contradicted(
                f"The run declared capabilities that `considered` does not name: {name_some(missing, 20)}.",
                Remedy("name_each_capability"),
            )


def _mentions(texts: Sequence[str], name: str) -> bool:
    return bool(re.search(rf"(?i)(?<![\w-]){re.escape(name)}(?![\w-])", "\n".join(texts)))


def _hold_against_requests(run: Run, recovery: Recovery, step: Step) -> None:
    asked, denied = run.requests.get(recovery.request_id or ""), run.denials
    ask = Remedy("ask_a_person")
    if step.request:
        _refuse_asking_again(denied, step.request)
    elif step.outcome == "viable":
        if not (asked and asked.status == "approved"):
            problem = "No person has approved a request for this blocker. Nothing else counts as their consent."
            raise _contradicted(problem, ask)
    elif asked and asked.status == "pending":
        raise _contradicted(f"{asked.id} is still before a person, and only their answer closes it.", ask)
    elif recovery.blocker.cause == "authority":
        _require_an_answer(run, recovery, step, asked)


def _require_an_answer(run: Run, recovery: Recovery, step: Step, asked: Request | None) -> None:
    if step.outcome == "exhausted" and (asked or _cited_denial(run, recovery, step)):
        return
    ask = Remedy("ask_a_person")
    if run.denials:
        ask.then(Remedy("or_cite_the_denial", request_id=run.denials[-1].id))
    problem = "An authority blocker cannot skip re-authorize: only a person's answer can close it."
    if recovery.called:
        problem = f"Your client refused that command for lack of permission, so the cause is authority. {problem}"
    raise _contradicted(problem, ask)


def _refuse_asking_again(denied: Sequence[Request], question: str) -> None:
    for request in denied:
        if request.key == request_key("mandate", question, None):
            raise _contradicted(
                f"A person already denied that very request ({request.id}).",
                Remedy("cite_the_denial", request_id=request.id),
            )


def _contradicted(problem: str, remedy: Remedy) -> Refusal:
    return RecordedRefusal("recovery_contradicted", problem, remedy)


def _cited_denial(run: Run, recovery: Recovery, step: Step) -> Request | None:
    words = " ".join([step.reason, *step.considered])
    for request in run.denials:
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
        next_step(run, recovery),
    )


def gives_a_reason(step: Step) -> bool:
    words = re.findall(r"[^\W\d_]+", " ".join([step.reason, *step.considered, step.request or ""]).casefold())
    return any(len(set(word)) > 1 and word not in _FILLER for word in words)
