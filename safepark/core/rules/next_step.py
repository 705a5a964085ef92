"""These pure rules say what follows a launch of an agent, for every supervisor.

`after_exit` gives the next step. The supervisor carries out those that need the machine, such as running the gate,
adds what it has found to the exit, and asks again. `record_step` turns each of the others into events.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from safepark.clients.failures import ApiFailure
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.run import Loop, Owner, Run, Seal
from safepark.core.rules.acceptance import Changes, Unaccepted, ask_for_acceptance
from safepark.core.rules.stops import park_for, record_outage, stop_without_recovery
from safepark.core.rules.verdict import unknown_start, verdict_of
from safepark.settings import Settings
from safepark.text import as_a_sentence, clip, counted, name_some, within

TOLD_TO_STOP = "Its supervisor was told to stop."
_MOST_IDLE_ROUNDS = 3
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
    "ask_to_accept",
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
    denial: str | None = None  # The client refused the agent a tool, with nobody to ask.
    was_told_to_stop: bool = False
    is_past_deadline: bool = False
    left_an_agent: bool = False  # The run's conversation is in a process that lives on.
    has_progressed: bool = False  # Since the last crash.
    launches: int = 1  # By this supervisor.
    changed: bool | None = None  # Whether the work has changed, once that has been compared.
    gate: GateOutcome | None = None
    last_words: str | None = None  # This is the end of its output.


class Step(NamedTuple):
    action: Action
    why: str = ""
    stops_jobs: bool = False  # The run's processes are stopped first.


def is_supervised_by(run: Run, process: str | None) -> bool:
    return run.owner is not None and run.owner.process == process


def after_exit(run: Run, exit: Exit, policy: Policy) -> Step:
    if not is_supervised_by(run, exit.supervisor):
        return _after_unanswered_wake(run, exit, policy)
    if run.state == "finished" or (policy.stays and (exit.was_told_to_stop or exit.is_past_deadline)):
        return Step("leave")  # For a loop, `reason_to_end` takes it from here.
    if policy.duty == "wake_command" and exit.left_an_agent and not exit.crash:
        return Step("hand_over" if run.state in WORKING else "leave")
    if run.state != "active":
        return _after_stopping_by_itself(run, exit, policy)
    if exit.was_told_to_stop:
        return Step("park", TOLD_TO_STOP)
    if exit.failure:
        return Step("park_for_outage")
    if exit.crash:
        return _after_crash(run, exit, policy)
    if policy.is_woken:
        why = f"The woken agent exited with {exit.code}, and left the run active.{within(' ', exit.denial)}"
        return Step("interrupt", why, stops_jobs=not run.waiters)  # With waiters, its jobs are what it waits for.
    if policy.stays and run.loop:
        return _after_round(run, exit, run.loop)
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


def _after_round(run: Run, exit: Exit, loop: Loop) -> Step:
    if run.waiters:
        return Step("end_round", "It waits.")
    if exit.changed is None:
        return Step("compare_work", stops_jobs=True)  # The gate must pass without them.
    if why := cannot_go_on(run):
        return Step("park", why)
    if exit.code != 0:
        return Step("next_round", f"The command exited with {exit.code}.")
    if loop.gate is None:
        return Step("finish", "The command exited with 0.")
    if exit.gate is None:
        return Step("run_gate")
    return _after_gates(exit, exit.gate, loop)


def _after_gates(exit: Exit, gate: GateOutcome, loop: Loop) -> Step:
    if gate.kind == "passed":
        return Step(
            "finish", f"The command exited with 0, and gate {name_some([each.name for each in loop.all_gates])} passed."
        )
    if gate.kind in ("failed", "fault"):
        return Step("next_round" if gate.kind == "failed" else "park", gate.problem)
    # An agent that was sent back and has changed nothing stands by its work.
    patience = _MOST_SENT_BACK if gate.kind == "short" and exit.changed else 1
    if loop.sent_back < patience and loop.rounds + 1 < loop.max_attempts:
        return Step("send_back", gate.problem)
    why = gate.problem + within(" Its last words, as reported: ", exit.last_words)
    return Step("ask_to_accept" if gate.kind == "short" else "park", why)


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
                record_outage(draft, exit.failure, settings)
            if policy.stays:
                draft.emit(events.RoundEnded(how=step.why))
        case "next_round" | "send_back":
            output, sent_back = exit.gate.output if exit.gate else None, step.action == "send_back" or None
            draft.emit(events.RoundEnded(how=step.why, changed=exit.changed, gate_output=output, sent_back=sent_back))
        case "relaunch" | "park" | "ask_to_accept":
            _record_stop(draft, step, exit, policy, command)
        case "park_for_outage":  # A loop's round does not count.
            assert exit.failure is not None
            park_for(draft, record_outage(draft, exit.failure, settings), command)
        case "hand_over":  # The wake command has started its agent in the background.
            conversation = draft.run.conversation
            assert conversation is not None
            owner = Owner(kind="conversation", id=conversation.id, process=conversation.process)
            draft.observe(events.ConversationBound(owner=owner))
        case "ask_person":
            draft.observe(events.QuestionSeen(question=step.why))
        case "abandon_wake":
            draft.observe(events.WakeAbandoned(why=step.why))


def _record_stop(draft: Draft, step: Step, exit: Exit, policy: Policy, command: str | None) -> None:
    has_crashed = exit.crash and not exit.was_told_to_stop
    if has_crashed:
        if policy.stays:
            draft.emit(events.RoundEnded(how=f"The command crashed: {exit.crash}."))
        draft.emit(events.Crashed(how=exit.crash or "", forced_restarts=_crashes_in_a_row(draft.run, exit)))
    if step.action == "ask_to_accept":
        ask_for_acceptance(draft, exit.gate.changes if exit.gate else None, exit.last_words)
    if step.action != "relaunch":
        stop_without_recovery(draft, step.why, "failed" if has_crashed else "blocked", failing_command=command)


def reason_to_end(run: Run, loop: Loop, now: datetime, was_told_to_stop: bool) -> str | None:
    """Say why a loop launches its agent no more."""
    park = run.live_park
    if park and not park.contract.when and not run.ready:
        return park.recovery.blocker.summary
    if was_told_to_stop:
        return TOLD_TO_STOP
    if loop.deadline and now >= loop.deadline:
        return "Its deadline has passed."
    if loop.idle_rounds >= _MOST_IDLE_ROUNDS:
        return f"{loop.idle_rounds} rounds in a row changed nothing. {loop.shortfall}"
    if loop.rounds >= loop.max_attempts:
        return f"It has had its {counted(loop.max_attempts, 'attempt')}. {loop.shortfall or ''}".strip()
    return None


def end_loop(draft: Draft, why: str) -> None:
    """From here on, only a person starts the agent."""
    if draft.run.running_loop and draft.run.state != "finished":
        if draft.run.state in WORKING:
            stop_without_recovery(draft, why)
        draft.emit(events.LoopEnded(why=why))
