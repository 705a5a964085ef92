"""These pure rules say what follows a launch of an agent, for every supervisor.

`after_exit` gives the next step. The supervisor carries out those that need the machine, such as running the gate,
adds what it has found to the exit, and asks again. `record_step` turns each of the others into events.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from safepark.canonical import fingerprint
from safepark.clients.failures import ApiFailure
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.loop import Loop
from safepark.core.model.run import Owner, Run, Seal
from safepark.core.rules.acceptance import Changes, Unaccepted, ask_for_acceptance
from safepark.core.rules.rounds import (
    A_NOTE,
    ANOTHER_AGENT,
    MOST_IDLE_ROUNDS,
    TOLD_TO_STOP,
    Ending,
    end_loop,
    free_agents,
    overspent,
)
from safepark.core.rules.stops import park_for, record_failure, stop_without_recovery, will_last
from safepark.core.rules.verdict import unknown_start, verdict_of
from safepark.settings import Settings
from safepark.text import as_a_sentence, clip, name_some, within

TIMED_OUT = 124  # `timeout` exits with it.
_AT_ONCE_SECONDS = 30
_CANNOT_START = (126, 127)
_MOST_SENT_BACK = 2
# Progress resets the count of crashes, and outside a loop nothing else would limit an agent that always reports some.
_MOST_LAUNCHES = 20

# These are `safepark run`, `safepark run --until-done`, and the two routes by which an agent is woken.
Duty = Literal["command", "loop", "wake_command", "conversation"]
Action = Literal[
    "compare_work",
    "run_gate",
    "finish",
    "interrupt",
    "leave",
    "end_round",
    "next_round",
    "send_back",
    "replan",
    "back_off",
    "reroute",
    "ask_to_accept",
    "ask_to_allow",
    "relaunch",
    "park",
    "park_for_outage",
    "hand_over",
    "ask_person",
    "put_off_wake",
    "abandon_wake",
]


class Policy(NamedTuple):
    duty: Duty
    restart_limit: int
    timeout: float | None = None  # Of one launch, in seconds.

    @property
    def stays(self) -> bool:
        """A loop stays through waits, parks and outages. Any other supervisor ends with its agent's turn."""
        return self.duty == "loop"

    @property
    def is_woken(self) -> bool:
        """A woken agent's run becomes its supervisor's only once that agent has resumed it."""
        return self.duty in ("wake_command", "conversation")


class GateOutcome(NamedTuple):
    # With `short` and `idle`, the gates have passed and do not prove the work. A `fault` is not the agent's to mend.
    kind: Literal["passed", "failed", "short", "idle", "fault"]
    problem: str = ""
    output: str | None = None
    seals: Sequence[str] = ()
    changes: Changes | None = None
    way_on: str | None = None


def outcome_of_gates(run: Run, seals: Sequence[Seal], changes: Changes) -> GateOutcome:
    """Each of a loop's gates has passed, and has given one of those seals."""
    ids, unaccepted = [seal.id for seal in seals], Unaccepted(run, changes)
    if why := unknown_start(run, changes):
        return GateOutcome("fault", as_a_sentence(why))
    if unaccepted.keys:
        problem = f"The gate passes, but {'; '.join(unaccepted.clauses)}."
        if unaccepted.request and unaccepted.request.status == "denied":
            problem += f" A person has refused that.{unaccepted.request.their_words}"
        remarks = [f"{name}\n    {remark}" for proof in unaccepted.proofs for name, remark in proof.remarks.items()]
        return GateOutcome("short", problem, clip("\n".join(remarks), 4000) or None, ids, changes)
    proofs = [seal.proof for seal in seals if seal.proof]
    if verdict_of(proofs)[0] == "not_proven" and all(proof.start for proof in proofs):
        flaky = within(
            " These tests are flaky, and show nothing: ",
            name_some([name for each in proofs for name in each.flaky]),
            ".",
        )
        return GateOutcome(
            "idle", f"The gate passes, but nothing has changed, so the task is not shown to be done.{flaky}", None, ids
        )
    return GateOutcome("passed", seals=ids)


class Exit(NamedTuple):
    """This is how a launch has ended, with all that its supervisor has seen since."""

    supervisor: str | None  # Its process.
    code: int | None
    crash: str | None = None
    failure: ApiFailure | None = None
    refusal: str | None = None  # Its conversation is full, or the model API will not have it.
    hang: str | None = None
    denial: str | None = None  # The client refused the agent a tool, with nobody to ask.
    grant: str | None = None  # This is its command line with what would allow that.
    was_told_to_stop: bool = False
    is_past_deadline: bool = False
    was_cut_off: bool = False  # It has reached its cap.
    is_uncounted: bool = False  # It has a cap, and its client's records show nothing of it.
    left_an_agent: bool = False  # The run's conversation is in a process that lives on.
    has_progressed: bool = False  # Since the last crash.
    launches: int = 1  # By this supervisor.
    changed: bool | None = None  # Whether the work has changed, once that has been compared.
    state: str | None = None  # This tells that state of the work from others, notes apart.
    gate: GateOutcome | None = None
    last_words: str | None = None
    at: float = 0
    seconds: float = _AT_ONCE_SECONDS

    @property
    def has_ended_well(self) -> bool:
        return self.code == 0 and not (self.failure or self.refusal or self.hang or self.was_cut_off)

    def spent_unseen(self, has_parked: bool = False) -> bool | None:
        """Say whether its agent has worked under a cap, and none of that could be counted."""
        has_worked = has_parked or bool(self.changed) or self.code == 0
        return (self.is_uncounted and has_worked and not (self.failure or self.refusal)) or None


class Step(NamedTuple):
    action: Action
    why: str = ""
    stops_jobs: bool = False  # The run's processes are stopped first.
    way_on: str | None = None  # For a loop's park, these options of `safepark retry` would change something.


def is_supervised_by(run: Run, process: str | None) -> bool:
    return run.owner is not None and run.owner.process == process


def after_exit(run: Run, exit: Exit, policy: Policy) -> Step:
    if not is_supervised_by(run, exit.supervisor):
        return _after_unanswered_wake(run, exit, policy)
    is_over = exit.was_told_to_stop or exit.is_past_deadline or exit.was_cut_off
    if run.state == "finished" or (policy.stays and is_over):
        return Step("leave")  # For a loop, `reason_to_end` takes it from here.
    if policy.duty == "wake_command" and exit.left_an_agent and not exit.crash:
        return Step("hand_over" if run.state in WORKING else "leave")
    if run.state != "active":
        return _after_stopping_by_itself(run, exit, policy)
    if exit.was_told_to_stop:
        return Step("park", TOLD_TO_STOP)
    if exit.failure:
        return _after_failure(run, exit.failure, "park_for_outage")
    if exit.crash:
        return _after_crash(run, exit, policy)
    if policy.stays and run.loop:
        return _after_round(run, exit, run.loop)
    return _after_its_only_turn(run, exit, policy)


def _after_its_only_turn(run: Run, exit: Exit, policy: Policy) -> Step:
    if exit.hang:
        return Step("park", exit.hang)
    if policy.is_woken:
        why = f"The woken agent exited with {exit.code}, and left the run active.{within(' ', exit.denial)}"
        return Step("interrupt", why, stops_jobs=not run.waiters)  # With waiters, its jobs are what it waits for.
    if exit.refusal and exit.code == 0:
        return Step("park", exit.refusal)
    if run.workspace_problem:
        return Step("park", as_a_sentence(run.workspace_problem))
    return Step("finish", f"The command exited with {exit.code}.")


def _after_unanswered_wake(run: Run, exit: Exit, policy: Policy) -> Step:
    """The watcher tries again. A wake command may have started an agent that is yet to answer, so its jobs stay."""
    if run.wake is None or run.wake.process != exit.supervisor:
        return Step("leave")  # Another agent has the run.
    stops_jobs = policy.duty == "conversation" and run.live_park is not None
    if exit.failure:
        return Step("put_off_wake", stops_jobs=stops_jobs)
    if exit.denial:
        return Step("abandon_wake", f"its wake failed. {exit.denial.rstrip('.')}", stops_jobs)
    return Step("leave", stops_jobs=stops_jobs)


def _after_stopping_by_itself(run: Run, exit: Exit, policy: Policy) -> Step:
    """The agent has parked or waits. Its own park had to spare it and its server, so those are stopped now."""
    has_parked = run.live_park is not None
    if policy.stays:
        return Step("end_round", "It has parked." if has_parked else "It waits.", has_parked)
    if policy.is_woken and exit.denial:
        return Step("ask_person", exit.denial, has_parked)
    return Step("leave", stops_jobs=has_parked)


def _after_crash(run: Run, exit: Exit, policy: Policy) -> Step:
    if policy.stays and exit.changed is None:
        return Step("compare_work", stops_jobs=True)
    count = _crashes_in_a_row(run, exit)
    if count >= policy.restart_limit:
        why = f"The command crashed {count} times, which is its restart limit; last, {exit.crash}."
    elif not policy.stays and exit.launches >= max(_MOST_LAUNCHES, policy.restart_limit):
        why = f"The command crashed in each of its {exit.launches} launches; last, {exit.crash}."
    else:
        return Step("relaunch", stops_jobs=True)
    return Step("park", why, stops_jobs=True)


def _crashes_in_a_row(run: Run, exit: Exit) -> int:
    return 1 if exit.has_progressed or exit.changed else run.forced_restarts + 1


def _after_failure(run: Run, failure: ApiFailure, waiting: Action) -> Step:
    loop = run.running_loop
    others = set(free_agents(loop, datetime.fromtimestamp(failure.at, UTC))) - {loop.agent} if loop else ()
    return Step("reroute", stops_jobs=True) if others and will_last(run, failure) else Step(waiting)


def _after_round(run: Run, exit: Exit, loop: Loop) -> Step:
    if run.waiters:
        return Step("end_round", "It waits.")
    if exit.changed is None:
        return Step("compare_work", stops_jobs=True)  # The gate must pass without them.
    if why := cannot_go_on(run):
        return Step("park", why)
    if exit.refusal:
        return Step("replan", exit.refusal)
    step, has_moved = _after_its_work(run, exit, loop), _has_moved(run, exit, loop)
    if has_moved or step.action in ("run_gate", "park", "ask_to_accept") or (step.action == "finish" and loop.gate):
        return step
    if exit.denial:
        return Step("ask_to_allow", exit.denial, way_on=f"-- {exit.grant}" if exit.grant else ANOTHER_AGENT)
    if step.action == "next_round" and run.conversation and loop.idle_rounds + 2 == MOST_IDLE_ROUNDS:
        return Step("replan", step.why)
    return step


def _after_its_work(run: Run, exit: Exit, loop: Loop) -> Step:
    if exit.hang:
        way_on = ANOTHER_AGENT if exit.code == TIMED_OUT else "--timeout SPAN"
        return Step("next_round", exit.hang) if exit.changed else Step("park", exit.hang, way_on=way_on)
    if exit.code != 0:
        return _after_an_error(run, exit, loop)
    if loop.gate and exit.gate is None:
        return Step("run_gate")
    if exit.gate and exit.gate.kind != "passed":
        return _after_gates(exit, exit.gate, loop)
    if run.unheard:
        return Step("next_round", "A message has come since its last tool call.")
    passed = within(", and gate ", name_some([each.name for each in loop.all_gates]), " passed")
    return Step("finish", f"The command exited with 0{passed}.")


def _after_an_error(run: Run, exit: Exit, loop: Loop) -> Step:
    why = f"The command exited with {exit.code}."
    if exit.changed or exit.seconds >= _AT_ONCE_SECONDS:
        return Step("next_round", why)
    if exit.code in _CANNOT_START:
        return Step("park", f"The command cannot be started: it exited with {exit.code}.", way_on=ANOTHER_AGENT)
    if overspent(loop, run.spent) or loop.rounds + 1 >= loop.max_attempts:
        return Step("next_round", why)
    return _after_failure(run, _failure_at_once(exit), "back_off")


def _failure_at_once(exit: Exit) -> ApiFailure:
    return ApiFailure("at_once", str(exit.code), "Its exit code", exit.at)


def _after_gates(exit: Exit, gate: GateOutcome, loop: Loop) -> Step:
    if gate.kind in ("failed", "fault"):
        return Step("next_round" if gate.kind == "failed" else "park", gate.problem, way_on=gate.way_on)
    # An agent that was sent back and has changed nothing stands by its work.
    patience = _MOST_SENT_BACK if gate.kind == "short" and exit.changed else 1
    if loop.sent_back < patience and loop.rounds + 1 < loop.max_attempts:
        return Step("send_back", gate.problem)
    return Step("ask_to_accept", gate.problem) if gate.kind == "short" else Step("park", gate.problem, way_on=A_NOTE)


def _has_moved(run: Run, exit: Exit, loop: Loop) -> bool:
    """It has not if an earlier state has come back, or if only notes have changed beside the same failures."""
    if not exit.changed or exit.state not in loop.states:
        return bool(exit.changed)
    return exit.state == loop.states[-1] and _failures_of(run, exit) != loop.failures


def _failures_of(run: Run, exit: Exit) -> str:
    """Times, counts and temporary paths differ from one run of a gate to the next."""
    if exit.gate is None:
        return fingerprint(exit.code, exit.hang)[:16]
    names = [name for proof in run.proofs.values() for name in proof.blamed]
    return fingerprint(names or re.sub(r"\d+|/tmp\S+", "", exit.gate.output or ""))[:16]


def cannot_go_on(run: Run) -> str | None:
    """A loop works only where it can save the work, and knows that it is its agent's."""
    if run.unsaved:
        return f"Its work is not saved: {run.unsaved}."
    return run.workspace_problem and as_a_sentence(run.workspace_problem)


def record_step(draft: Draft, step: Step, exit: Exit, policy: Policy, settings: Settings, command: str | None) -> None:
    """`command` is the line that reproduces the launch, for a park's record."""
    match step.action:
        case "end_round" | "put_off_wake":
            if exit.failure:
                record_failure(draft, exit.failure, settings)
            if policy.stays:
                draft.emit(events.RoundEnded(how=step.why, uncounted=exit.spent_unseen(has_parked=True)))
        case "next_round" | "send_back" | "replan":
            _record_round(draft, step, exit)
        case "relaunch" | "park" | "ask_to_accept" | "ask_to_allow":
            _record_stop(draft, step, exit, policy, command)
        case "park_for_outage" | "back_off" | "reroute":
            _record_outage(draft, step, exit, settings, command)
        case "hand_over":  # The wake command has started its agent in the background.
            conversation = draft.run.conversation
            assert conversation is not None
            owner = Owner(kind="conversation", id=conversation.id, process=conversation.process)
            draft.observe(events.ConversationBound(owner=owner))
        case "ask_person":
            draft.observe(events.QuestionSeen(question=step.why))
        case "abandon_wake":
            draft.observe(events.WakeAbandoned(why=step.why))


def _record_round(draft: Draft, step: Step, exit: Exit) -> None:
    run, loop = draft.run, draft.run.loop
    assert loop is not None
    replan = exit.refusal or f"{loop.idle_rounds + 1} rounds in a row have made no progress."
    ended = events.RoundEnded(
        how=step.why,
        changed=exit.changed,
        no_progress=(exit.changed and not _has_moved(run, exit, loop)) or None,
        state=exit.state,
        failures=_failures_of(run, exit),
        gate_output=exit.gate.output if exit.gate else None,
        sent_back=step.action == "send_back" or None,
        refused=bool(exit.refusal) or None,
        replan=replan if step.action == "replan" else None,
        last_words=exit.last_words,
        uncounted=exit.spent_unseen(),
    )
    draft.emit(ended)


def _record_outage(draft: Draft, step: Step, exit: Exit, settings: Settings, command: str | None) -> None:
    """A round that the model API has ended does not count."""
    if exit.failure is None:
        # A client may be unable to resume, as Gemini CLI is if the first request of that conversation has failed.
        has_failed_so = draft.run.conversation and draft.run.outage and draft.run.outage.kind == "at_once"
        replan = "The command has failed at once twice in that conversation." if has_failed_so else None
        draft.emit(events.RoundEnded(how=f"The command exited with {exit.code}.", replan=replan))
    outage = record_failure(draft, exit.failure or _failure_at_once(exit), settings)
    if step.action != "reroute":
        park_for(draft, outage, command)


def _record_stop(draft: Draft, step: Step, exit: Exit, policy: Policy, command: str | None) -> None:
    has_crashed = exit.crash and not exit.was_told_to_stop
    if has_crashed:
        if policy.stays:
            draft.emit(events.RoundEnded(how=f"The command crashed: {exit.crash}.", uncounted=exit.spent_unseen()))
        draft.emit(events.Crashed(how=exit.crash or "", forced_restarts=_crashes_in_a_row(draft.run, exit)))
    if step.action == "ask_to_accept":
        ask_for_acceptance(draft, exit.gate.changes if exit.gate else None, exit.last_words)
    if step.action == "ask_to_allow":
        draft.emit(events.RecoveryTaken(path="reauthorize", why=step.why))
    if step.action != "relaunch":
        outcome = "failed" if has_crashed else "timed_out" if exit.hang else "blocked"
        stop_without_recovery(draft, step.why, outcome, failing_command=command)
    if step.way_on:
        end_loop(draft, Ending(step.why, step.way_on))
