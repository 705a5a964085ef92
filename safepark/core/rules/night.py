"""These pure rules say which of a night's tasks goes on, when the night stops, and what it comes to."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.effects.night import night_of, task_of
from safepark.core.model.conditions import Condition, Pinned
from safepark.core.model.loop import Loop, LoopTerms
from safepark.core.model.night import Night
from safepark.core.model.proof import Verdict
from safepark.core.model.run import Contract, Request, Run
from safepark.core.model.spending import Spent
from safepark.core.rules.needs import needs_of
from safepark.core.rules.next_step import Exit, GateOutcome
from safepark.core.rules.rounds import ANOTHER_AGENT, Ending, free_agents, held_back_until, overspent
from safepark.core.rules.stops import stop_without_recovery
from safepark.text import clip, counted

IN_A_ROW = 3
_TO_MEND = "fix|mend|repair|resolve|unbreak|address|debug"
_MENDING = re.compile(rf"(?i)\b(?:{_TO_MEND}|pass(?:es|ing)?|green|work(?:ing)?)\b")
_SOME_RED_TEST = re.compile(
    r"(?i)\b(?:failing|red|broken) (?:\w+ )?(?:tests?|specs?)\b|\btests? (?:that|which) fails?\b"
)
_ALL_RED_TESTS = re.compile(
    rf"(?im)^\W*(?:(?:{_TO_MEND}) (?:(?:all|the|our|failing|red|broken|remaining|unit) )*(?:tests|test suite)"
    r"|(?:make|get) (?:(?:all|the|our|failing|red|unit) )*(?:tests|(?:test )?suite|CI) "
    r"(?:to )?(?:pass(?:ing)?|green|work(?:ing)?))"
    r"(?: again)?\W*$"
)


def excused_for(text: str, red: Mapping[str, Sequence[str]]) -> tuple[dict[str, list[str]], bool]:
    """Return the red tests that a task with that text may leave so, and whether it must fix one of them even so."""
    if _ALL_RED_TESTS.search(text):
        return {}, False
    every = [name for names in red.values() for name in names]
    tests = {name: name.partition("[")[0].rpartition("::")[2] for name in every}
    its_own, mends = {name for name, test in tests.items() if _mentions(text, test)}, bool(_MENDING.search(text))
    if mends:
        its_own |= {name for name, test in tests.items() if _mentions(text, test.removeprefix("test_"))}
        its_own = its_own or {name for name in every if _mentions(text, name.partition("::")[0].rpartition("/")[2])}
    excused = {gate: [name for name in names if name not in its_own] for gate, names in red.items()}
    return excused, mends and not its_own and _SOME_RED_TEST.search(text) is not None


def _mentions(text: str, name: str) -> bool:
    """One plain word, such as `add`, is a name only in quotes, as a call, or as the very thing to fix."""
    word = re.escape(name)
    as_a_name = rf"[`'\"]{word}[`'\"(]|\b{word}\(|(?i:\b(?:{_TO_MEND}) (?:the )?){word}\b"
    return re.search(as_a_name if name.isalpha() else rf"(?<![\w-]){word}(?![\w-])", text) is not None


def terms_of(loop: LoopTerms) -> LoopTerms:
    return LoopTerms(**loop.model_dump(include=set(LoopTerms.model_fields)))


def terms_for_a_task(night: LoopTerms) -> LoopTerms:
    """Its night holds the deadline, and the caps are held against what all tasks have spent."""
    return terms_of(night).model_copy(update={"deadline": None})


def has_ended_its_turn(task: Run, exit: Exit) -> bool:
    return task.state == "active" and exit.has_ended_well and not task.waiters


def open_questions(task: Run) -> list[Request]:
    """Its work is not done while its agent awaits a person's word."""
    return [each for each in task.requests_with("pending") if each.kind != "change"]


def park_for_an_answer(draft: Draft) -> None:
    if draft.run.state == "active" and (asked := open_questions(draft.run)):
        contract = Contract(when=[Pinned(spec=Condition(kind="decision", target=each.id)) for each in asked])
        stop_without_recovery(draft, "Its agent has asked you, and has ended its turn.", contract=contract)


def unless_it_asks(task: Run, exit: Exit) -> Exit:
    """With no test to show that the task is done, an agent that ends with a question may have stopped halfway."""
    is_asking = (exit.last_words or "").rstrip(" \n*_)").endswith("?")
    if not (is_asking and exit.gate and exit.gate.kind == "passed") or any(
        each.has_evidence for each in task.proofs.values()
    ):
        return exit
    problem = (
        "The agent has ended with a question, and no test shows that the task is done. "
        "A question goes to ask_person; a task that is done ends without one."
    )
    return exit._replace(gate=GateOutcome("idle", problem))


def is_due_for_proof(task: Run) -> bool:
    """Its work can be judged, and perhaps land, with no launch."""
    return task_of(task).awaits_proof and task.state == "active" and not task.unheard


def wants_a_turn(task: Run, now: datetime) -> bool:
    loop, park = task.running_loop, task.live_park
    if loop is None:
        return False
    if task.ready:
        return not held_back_until(task, now)
    if park:
        return not (park.contract.when or park.contract.final)  # Its loop is yet to be ended.
    return task.state == "active" and (loop.launch_due or not task.waiters)


def waits_for_a_person(task: Run, now: datetime) -> bool:
    """One that another agent has taken over counts too, since the night can do nothing for it."""
    if task.running_loop is None:
        return True
    return not (wants_a_turn(task, now) or held_back_until(task, now)) and bool(needs_of(task))


def has_news(night: Night, live: Sequence[Run], now: datetime) -> bool:
    """Say whether a night that waits for its tasks has something to do again."""
    have_finished = {each.run_id for each in night.tasks if each.stage == "open"} - {each.id for each in live}
    return bool(have_finished) or not all(waits_for_a_person(each, now) for each in live)


def limit_reached(loop: Loop, spent: Spent, now: datetime, may_lack_prices: bool = False) -> Ending | None:
    """Say why no task of the night may be launched."""
    if ending := overspent(loop, spent, may_lack_prices):
        return ending
    if loop.deadline and now >= loop.deadline:
        return Ending("Its deadline has passed.")
    if free_agents(loop, now):
        return None
    first = min((each for each in loop.away if each.until), key=lambda each: each.until or now, default=None)
    if first is None or first.until is None:
        return Ending(loop.away[-1].why)
    if loop.deadline and first.until >= loop.deadline:
        return Ending(f"{first.why} It could go on only at {stamp(first.until)}, after its deadline.", ANOTHER_AGENT)
    return None


def why_it_stopped(task: Run) -> str | None:
    """A question, a wait for the model API, and what a person or its night has decided are no failures."""
    park = task.live_park or (task.park if task.outcome == "safe_stop" else None)
    if task.has_failed or task.can_still_be_proven:
        return task.verdict_reason if task.can_still_be_proven else task.summary
    if park is None or task.left_to or task.ready or park.by.kind == "person" or task.requests_awaited_by(park):
        return None
    if park.by.kind == "agent":
        return park.recovery.blocker.failing_command or park.recovery.blocker.summary
    return task.loop.ended if task.loop else None


def cause_of(task: Run, why: str) -> str:
    """Counts, paths and the very command that was refused differ between tasks that fail alike."""
    return clip(re.sub(r"\b\d+\b|(?<=\?).*", "", why.replace(task.top or "\0", "")).casefold(), 500)


def finish_night(draft: Draft) -> None:
    """Each of its tasks has been judged by itself, so it has the lowest of their verdicts."""
    night = night_of(draft.run)
    verdicts = {landing.verdict for each in night.tasks for landing in each.landings}
    missing = len(night.tasks) - len(night.landed)
    verdict: Verdict = "proven"
    reason = None
    if missing or night.foreign:
        verdict = "not_proven"
        reason = f"{counted(missing, 'task')} did not land" if missing else "someone else has changed its branch"
    elif "unbroken" in verdicts:
        verdict, reason = "unbroken", "no test shows the change of some of its tasks"
    summary = f"{len(night.landed)} of {counted(len(night.tasks), 'task')} landed on {night.branch}."
    draft.emit(events.Finished(outcome="succeeded", summary=summary, verdict=verdict, verdict_reason=reason))
