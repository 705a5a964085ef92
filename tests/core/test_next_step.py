"""This table says what follows each kind of exit, under each policy. tests/loop has each step with real processes."""

from datetime import UTC, datetime, timedelta

import pytest

from safepark.clients.failures import ApiFailure
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.conditions import Condition, Pinned, observation
from safepark.core.model.loop import LoopTerms
from safepark.core.model.run import Actor, Contract, Conversation, Owner, Waiter
from safepark.core.rules.next_step import Exit, GateOutcome, Policy, after_exit, record_step
from safepark.core.rules.rounds import reason_to_end, recovery_before_a_launch
from safepark.core.rules.stops import stop_without_recovery
from safepark.settings import Settings

NOW = datetime(2030, 1, 31, tzinfo=UTC)
ME = Owner(kind="supervisor", id="supervisor:r", process="boot/1/1")
DUTIES = ("command", "loop", "conversation", "wake_command")
SIGNAL = Pinned(spec=Condition(kind="signal", target="go"))
LIMIT = ApiFailure("limit", "no more", "Its transcript", NOW.timestamp(), NOW.timestamp() + 60)
PASSED, FAILED = GateOutcome("passed"), GateOutcome("failed", "Gate tests failed.", "1 failed")
SHORT, IDLE, FAULT = (GateOutcome(kind, "It proves nothing.") for kind in ("short", "idle", "fault"))


def draft_of(duty, state="active", gate="tests", **terms):
    draft = Draft("r", None, Actor(kind="supervisor"), NOW)
    draft.emit(events.RunStarted(objective="x", host="local", owner=ME))
    draft.emit(events.ConversationBound(conversation=Conversation(client="codex", id="talk"), ticks=1))
    if duty == "loop":
        draft.emit(events.LoopStarted(terms=LoopTerms(**{"max_attempts": 5, "gate": gate, **terms}), owner=ME))
    if state in ("waiting", "has waiters"):
        seen = observation("pending", "", NOW)
        waiter = Waiter(
            id="w", operation="ci", condition=SIGNAL, on_wake="", registered_at=NOW, deadline=NOW, observed=seen
        )
        draft.emit(events.WaiterRegistered(waiter=waiter))
    if state == "has waiters":
        draft.emit(events.WaitEnded())
    if state in ("taken over", "unanswered"):
        draft.emit(events.ConversationBound(owner=Owner(kind="session", id="other", process="boot/2/2")))
    if state in ("parked", "unanswered"):
        stop_without_recovery(draft, "staging is down", contract=Contract(when=[SIGNAL]))
    if state == "unanswered":
        draft.emit(events.Released())
        draft.emit(events.WakeRecorded(id="wake", reason="released", route="conversation"))
        draft.emit(events.WakeSent(route="conversation", process=ME.process))
    if state == "finished":
        draft.emit(events.Finished(outcome="succeeded"))
    draft.events.clear()
    return draft


def exit_with(code=0, **seen):
    return Exit(ME.process, code, **seen)


def take(draft, exit, duty="loop", restart_limit=3):
    """Return the events that the step records."""
    policy, before = Policy(duty, restart_limit), len(draft.events)
    record_step(draft, after_exit(draft.run, exit, policy), exit, policy, Settings(), "sh")
    return [each.type for each in draft.events[before:]]


CRASH = exit_with(-9, crash="it was killed", changed=False)
# A star marks a step that first stops the run's jobs.
# fmt: off
STEPS = [
    # the run       the exit                                  run               loop              conversation      wake command
    ("active",      exit_with(0),                             "finish           compare_work*     interrupt*        interrupt*"),
    ("active",      exit_with(3, changed=True),               "finish           next_round        interrupt*        interrupt*"),
    ("active",      exit_with(0, changed=False),              "finish           run_gate          interrupt*        interrupt*"),
    ("active",      exit_with(0, changed=True, gate=FAILED),  "finish           next_round        interrupt*        interrupt*"),
    ("active",      exit_with(0, changed=True, gate=PASSED),  "finish           finish            interrupt*        interrupt*"),
    ("active",      exit_with(0, changed=True, gate=SHORT),   "finish           send_back         interrupt*        interrupt*"),
    ("active",      exit_with(0, changed=False, gate=IDLE),   "finish           send_back         interrupt*        interrupt*"),
    ("active",      exit_with(0, changed=True, gate=FAULT),   "finish           park              interrupt*        interrupt*"),
    ("active",      exit_with(1, changed=False, seconds=1),   "finish           back_off          interrupt*        interrupt*"),
    ("active",      exit_with(127, changed=False, seconds=1), "finish           park              interrupt*        interrupt*"),
    ("active",      exit_with(1, changed=True, refusal="No"), "finish           replan            interrupt*        interrupt*"),
    ("active",      exit_with(124, changed=True, hang="Hung"), "park            next_round        park              park"),
    ("active",      exit_with(124, changed=False, hang="Hung"), "park           park              park              park"),
    ("active",      exit_with(1, changed=False, denial="No"), "finish           ask_to_allow      interrupt*        interrupt*"),
    ("active",      exit_with(1, changed=True, denial="No"),  "finish           next_round        interrupt*        interrupt*"),
    ("active",      exit_with(-9, was_cut_off=True),          "-                leave             -                 -"),
    ("active",      exit_with(1, failure=LIMIT),              "park_for_outage  park_for_outage   park_for_outage   park_for_outage"),
    ("active",      exit_with(0, failure=LIMIT),              "park_for_outage  park_for_outage   park_for_outage   park_for_outage"),
    ("active",      CRASH._replace(changed=None),             "relaunch*        compare_work*     relaunch*         relaunch*"),
    ("active",      CRASH,                                    "relaunch*        relaunch*         relaunch*         relaunch*"),
    ("active",      CRASH._replace(launches=20),              "park*            relaunch*         park*             park*"),
    ("active",      CRASH._replace(was_told_to_stop=True),    "park             leave             park              park"),
    ("active",      exit_with(0, is_past_deadline=True),      "finish           leave             interrupt*        interrupt*"),
    ("active",      exit_with(0, left_an_agent=True),         "finish           compare_work*     interrupt*        hand_over"),
    ("has waiters", exit_with(0),                             "finish           end_round         interrupt         interrupt"),
    ("waiting",     exit_with(0),                             "leave            end_round         leave             leave"),
    ("waiting",     exit_with(0, denial="It was refused."),   "leave            end_round         ask_person        ask_person"),
    ("parked",      exit_with(0),                             "leave*           end_round*        leave*            leave*"),
    ("parked",      CRASH,                                    "leave*           end_round*        leave*            leave*"),
    ("parked",      exit_with(0, left_an_agent=True),         "leave*           end_round*        leave*            leave"),
    ("finished",    CRASH,                                    "leave            leave             leave             leave"),
    ("taken over",  CRASH,                                    "leave            leave             leave             leave"),
    ("unanswered",  exit_with(0),                             "-                -                 leave*            leave"),
    ("unanswered",  exit_with(1, failure=LIMIT),              "-                -                 put_off_wake*     put_off_wake"),
    ("unanswered",  exit_with(0, denial="It was refused."),   "-                -                 abandon_wake*     abandon_wake"),
]
# fmt: on


@pytest.mark.parametrize(("state", "exit", "expected"), STEPS)
def test_each_exit_has_its_step(state, exit, expected):
    wanted = {duty: step for duty, step in zip(DUTIES, expected.split(), strict=True) if step != "-"}
    steps = {duty: after_exit(draft_of(duty, state).run, exit, Policy(duty, 3)) for duty in wanted}
    assert {duty: step.action + "*" * step.stops_jobs for duty, step in steps.items()} == wanted


def test_a_loop_without_a_gate_finishes_at_exit_0():
    assert after_exit(draft_of("loop", gate=None).run, exit_with(changed=False), Policy("loop", 3)).action == "finish"


@pytest.mark.parametrize(
    ("duty", "state", "exit", "recorded"),
    [
        ("loop", "active", exit_with(changed=True, gate=FAILED), "round_ended"),
        ("loop", "active", exit_with(failure=LIMIT), "api_failed stop_decided"),
        ("loop", "parked", exit_with(failure=LIMIT), "api_failed round_ended"),
        ("loop", "active", CRASH, "round_ended crashed"),
        ("command", "active", CRASH, "crashed"),
        ("command", "active", CRASH._replace(was_told_to_stop=True), "stop_decided"),
        ("conversation", "waiting", exit_with(denial="No."), "question_seen"),
        ("conversation", "unanswered", exit_with(denial="No."), "wake_abandoned"),
        ("conversation", "unanswered", exit_with(failure=LIMIT), "api_failed"),
        ("wake_command", "active", exit_with(left_an_agent=True), "conversation_bound"),
    ],
)
def test_each_step_has_its_events(duty, state, exit, recorded):
    assert take(draft_of(duty, state), exit, duty) == recorded.split()


@pytest.mark.parametrize("duty", DUTIES)
@pytest.mark.parametrize(
    ("second", "parks"),
    [(CRASH, True), (CRASH._replace(has_progressed=True), False), (CRASH._replace(changed=True), False)],
)
def test_only_crashes_in_a_row_count_to_the_restart_limit(duty, second, parks):
    draft = draft_of(duty)
    take(draft, CRASH, duty, restart_limit=2)
    assert ("stop_decided" in take(draft, second, duty, restart_limit=2)) is parks


@pytest.mark.parametrize(
    ("rounds", "terms", "reason"),
    [
        ([False, False], {}, None),
        ([False, False, False], {}, "3 rounds in a row changed nothing, apart from any notes. Gate tests failed."),
        ([False, False, True, False], {}, None),
        ([True] * 4, {"max_attempts": 4}, "It has had its 4 attempts. Gate tests failed."),
        ([], {"deadline": NOW + timedelta(seconds=1)}, None),
        ([], {"deadline": NOW}, "Its deadline has passed."),
    ],
)
def test_a_loop_ends_at_its_limits(rounds, terms, reason):
    draft = draft_of("loop", **terms)
    for changed in rounds:
        take(draft, exit_with(changed=changed, gate=FAILED))
    ending = reason_to_end(draft.run, draft.run.loop, NOW, was_told_to_stop=False)
    assert (ending and ending.why) == reason


@pytest.mark.parametrize(("kind", "tries"), [("limit", 1), ("sign_in", 1), ("outage", 3)])
def test_another_agent_gets_the_run_at_a_limit_and_only_after_a_long_outage(kind, tries):
    draft, failure = draft_of("loop", fallbacks=["other"]), ApiFailure(kind, "no", "It", NOW.timestamp())
    for _ in range(tries):
        assert recovery_before_a_launch(draft.run.loop, NOW) is None
        if draft.run.live_park:
            draft.emit(events.Resumed())
        take(draft, exit_with(1, failure=failure))
    assert (draft.run.state, recovery_before_a_launch(draft.run.loop, NOW).agent) == ("active", 1)
