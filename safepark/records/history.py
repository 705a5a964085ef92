"""What a run's log says of its time, its attempts and its gates."""

from datetime import datetime
from typing import Literal

from safepark.core.log import events
from safepark.core.log.logged import LoggedEvent
from safepark.core.log.states import TRANSITIONS
from safepark.core.model.record import Record
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.host.keys import statement_of
from safepark.records.words import recovery_in_words
from safepark.text import clip, plain_text, within

Phase = Literal["working", "waiting", "parked", "stalled"]
_LAST_LINES = 12
_IN_STATE: dict[str | None, Phase] = {
    "active": "working",
    "waiting": "waiting",
    "stopping": "parked",
    "parked": "parked",
}
_STALLS = (events.Interrupted, events.QuestionSeen)
_GOES_ON = (events.QuestionGone, events.Joining)
_MOVES = [event.type for event, rule in TRANSITIONS.items() if rule.leads_to or issubclass(event, _STALLS + _GOES_ON)]
_OF_ATTEMPTS = [
    *(events.BlockerDiagnosed.type, events.StopDecided.type, events.Crashed.type, events.RoundEnded.type),
    *(events.Interrupted.type, events.ApiFailed.type, events.Resumed.type, events.TakenOver.type),
    *(events.Finished.type, events.Aborted.type, events.SafeStopped.type, events.RecoveryTaken.type),
]


class Span(Record):
    spent: Phase  # `stalled` is an agent that is gone, or that waits for a prompt
    began: datetime
    ended: datetime

    @property
    def seconds(self) -> float:
        return max(0, (self.ended - self.began).total_seconds())


class Attempt(Record):
    number: int
    began: datetime
    ended: datetime | None = None
    ending: list[str] = []


class GateResult(Record):
    gate: str
    path: str
    passed: bool
    at: datetime
    is_latest: bool = True
    failures: int = 0  # of that gate on that path, so far
    command: str | None = None
    how: str = ""
    last_lines: list[str] = []
    seal_id: str | None = None
    differences: list[str] = []  # between the seal and the files now
    moved_on: bool = False  # Those differences came after the verdict.
    unchecked: list[str] = []


async def spans_of(engine: Engine, run: Run) -> list[Span]:
    spans, now = list[Span](), engine.clock.now()
    async for logged in engine.log.history(run, of_type=_MOVES):
        event, before = logged.event, spans[-1].spent if spans else "working"
        if (
            isinstance(event, events.Interrupted | events.SupervisorReplaced)
            and event.last_seen
            and before == "working"
        ):
            _pass_to(spans, "stalled", event.last_seen, now)
        spent = _phase_after(type(event), before)
        _pass_to(spans, spent, logged.at, now)
        if spent is None:
            break
    return spans


def _pass_to(spans: list[Span], spent: Phase | None, at: datetime, now: datetime) -> None:
    if spans and spans[-1].spent == spent:
        return
    if spans:
        spans[-1].ended = at
    if spent:
        spans.append(Span(spent=spent, began=at, ended=now))


def _phase_after(event: type[events.Event], before: Phase) -> Phase | None:
    state = TRANSITIONS[event].leads_to
    if state:
        return _IN_STATE.get(state)
    if before in ("working", "stalled"):
        return "stalled" if issubclass(event, _STALLS) else "working"
    return before


def seconds_spent(spans: list[Span]) -> dict[Phase, float]:
    kinds: tuple[Phase, ...] = ("working", "waiting", "parked", "stalled")
    return {kind: round(sum(each.seconds for each in spans if each.spent == kind), 1) for kind in kinds}


async def attempts_of(engine: Engine, run: Run) -> list[Attempt]:
    attempts = [Attempt(number=1, began=run.created_at)]
    blocker = ""
    async for logged in engine.log.history(run, of_type=_OF_ATTEMPTS):
        attempt = attempts[-1]
        blocker = logged.data.get("blocker", {}).get("summary", blocker)
        if logged.attempt > attempt.number:
            attempt.ended = attempt.ended or logged.at
            attempt.ending = attempt.ending or ["It was taken over."]
            attempts.append(Attempt(number=logged.attempt, began=logged.at))
        elif ending := _ending_in(logged, blocker):
            attempt.ending = [*(each for each in attempt.ending[-3:] if each != ending), ending]
            attempt.ended = logged.at
    if run.state in ("active", "waiting") and not run.interruption:
        attempts[-1].ended = None
    return attempts


def _ending_in(logged: LoggedEvent, blocker: str) -> str | None:
    match event := logged.event:
        case events.StopDecided():
            return f"Parked by {_who(logged)}: {clip(blocker, 300)}"
        case events.Crashed():
            return f"Crashed: {event.how}."
        case events.RoundEnded():
            return event.how if event.changed is not None else None
        case events.Interrupted():
            return event.why
        case events.RecoveryTaken():
            return recovery_in_words(event)
        case events.ApiFailed():
            return f"The model API failed: {clip(event.outage.evidence, 200)}"
        case events.Ending():
            return _final_words(event, logged)
    return None


def _final_words(event: events.Ending, logged: LoggedEvent) -> str:
    if isinstance(event, events.Finished):
        return f"Finished as {event.outcome.replace('_', ' ')}."
    if isinstance(event, events.Aborted):
        return f"Aborted by {_who(logged)}."
    return "Stopped for good."


def _who(logged: LoggedEvent) -> str:
    names = {"agent": "the agent", "server": "safepark", "supervisor": "its supervisor"}
    return names.get(logged.actor.kind) or logged.actor.describe()


async def gate_results(engine: Engine, run: Run) -> list[GateResult]:
    """For each gate and path the latest result and, after a pass, the last failure before it."""
    results: dict[tuple[str, str, bool], GateResult] = {}
    async for logged in engine.log.history(run, of_type=[events.GateFailed.type, events.Sealed.type]):
        result = _result_in(logged)
        place = (result.gate, result.path)
        failed_before = results.pop((*place, False), None)
        result.failures = (failed_before.failures if failed_before else 0) + (not result.passed)
        if failed_before and result.passed:
            results[(*place, False)] = failed_before
        results.pop((*place, result.passed), None)
        if other := results.get((*place, not result.passed)):
            other.is_latest = False
        results[(*place, result.passed)] = result
    return [each for each in reversed(results.values()) if each.is_latest or not each.passed]


def _result_in(logged: LoggedEvent) -> GateResult:
    event = logged.event
    if isinstance(event, events.GateFailed):
        return GateResult(
            gate=event.gate,
            path=event.path,
            passed=False,
            at=logged.at,
            command=event.command,
            how=event.problem
            or (event.exit_code == 0 and event.proof and event.proof.failure)
            or f"exit {event.exit_code} after {event.seconds:.1f} s",
            last_lines=event.output.splitlines()[:_LAST_LINES]
            if event.output.startswith("FAILED ")
            else last_lines(event.output),
        )
    assert isinstance(event, events.Sealed)
    passed = statement_of(event.envelope)["predicate"]["gate"]
    how = (
        within("reviewed by ", passed.get("approved_by", {}).get("name"))
        or f"exit {passed.get('exit_code', 0)} after {passed.get('seconds', 0):.1f} s"
    )
    if event.seal.proof and event.seal.proof.already_red:
        how += "; only tests that were red before still fail"
    if event.seal.authority == "allowed_pattern":
        how += "; the agent chose this command"
    return GateResult(
        gate=event.seal.gate,
        path=event.seal.path,
        passed=True,
        at=logged.at,
        command=passed.get("command"),
        how=how,
        last_lines=last_lines(event.output or ""),
        seal_id=event.seal.id,
    )


def last_lines(output: str) -> list[str]:
    return [line.rstrip() for line in plain_text(output).split("\n") if line.strip()][-_LAST_LINES:]
