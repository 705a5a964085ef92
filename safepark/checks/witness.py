"""Holding an agent's account against what was seen: its journal, and the run's seals."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from safepark.checks.seals import check_seal
from safepark.clients import client_named
from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.model.reports import Account, Blocker
from safepark.core.model.run import Conversation, Run, Seal, Witness
from safepark.engine import Engine
from safepark.home import journal
from safepark.home.client_records import reading_records
from safepark.home.journal import Command
from safepark.home.notes import session_of
from safepark.host.processes.identity import boot_id, moment_of
from safepark.text import clip, shown

_LISTED = 20
_RUNS_TESTS = re.compile(
    r"(?:^|[;&] *)(?:\w+=\S* +)*(?:(?:uv|poetry) run +|npx +|bundle exec +|\S*python[\d.]* -m +)?(?:\S*/)?"
    r"(?:pytest|unittest|tox|jest|vitest|mocha|rspec|phpunit|ctest"
    r"|(?:npm|yarn|pnpm|bun|go|cargo|make|mvn|gradlew?|dotnet|mix)(?: run)? test)(?= |$)(?:[^|;&]|>&)*$"
)  # as the last command of its line, whose exit status is then its own
_SEAL_ID = re.compile(r"\bseal-[0-9a-f]{6,}\b")


def commands_seen(engine: Engine, run: Run, conversation: Conversation | None) -> list[Command]:
    """Of the run's present attempt. An agent often meets its blocker before it opens a run."""
    if conversation is None or not engine.settings.hooks.journal:
        return []
    home, bound = str(engine.home), run.conversation
    commands = journal.commands_of(home, conversation.id)
    if run.attempt > 1 and bound and bound.boot == boot_id():
        commands = [each for each in commands if each.at >= moment_of(bound.since) - 0.02]
    unknown = [each for each in commands if each.code is None and not each.was_refused]
    if unknown and conversation.transcript:
        with reading_records(home, conversation.client):
            endings = client_named(conversation.client).endings_in(conversation.transcript, unknown[0].at - 5)
            journal.complete(unknown, {journal.as_kept(key): ending for key, ending in endings.items()})
    if session_of(home, conversation.within or conversation.id).headless:
        for each in unknown:  # nobody was there to allow it
            each.was_refused |= each.was_asked_about and not each.has_ended and each.code is None
    return commands


def last_test_seen(engine: Engine, run: Run) -> events.SeenCommand | None:
    """The latest command that looks like a run of tests, if its ending was seen."""
    since = (run.began_at or run.created_at).timestamp()
    tests = [
        each
        for each in commands_seen(engine, run, run.conversation)
        if each.at >= since and _RUNS_TESTS.search(each.text)
    ]
    if not tests or tests[-1].code is None:
        return None
    command, output = _storable(tests[-1].text), _storable(tests[-1].output)
    return events.SeenCommand(command=command, exit_code=tests[-1].code, output=output)


def refused_command(run: Run, blocker: Blocker | None, commands: list[Command]) -> str | None:
    """The blocker's command, if the client refused its latest run. Leaving it out after a refusal does not help."""
    blocker = blocker or (run.recovery.blocker if run.recovery else None)
    if blocker is None:
        return None
    earlier = run.refused_recovery.blocker.failing_command if run.refused_recovery else None
    runs = _runs_of(blocker.failing_command or earlier, commands)
    if not blocker.failing_command:
        runs = runs or [each for each in commands if " " in each.text and _mentions(blocker.summary, each.text)]
    return _storable(runs[-1].text) if runs and runs[-1].was_refused else None


def _runs_of(reported: str | None, commands: list[Command]) -> list[Command]:
    """An agent reports `psql staging` for `cd app && psql staging 2>&1`."""
    wanted = journal.as_kept(reported or "").strip("`$ ")
    same = [each for each in commands if each.text == wanted]
    within = [each for each in commands if wanted and _mentions(each.text, wanted)]
    return same if same and same[-1].was_refused else within


def _mentions(text: str, words: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", text))


def _storable(text: str) -> str:
    return shown(text.encode(errors="replace").decode())


class _Claim(NamedTuple):
    text: str
    is_false: bool = False


async def witness_of(engine: Engine, run: Run, account: Account, commands: list[Command]) -> Witness | None:
    assert run.recovery is not None
    held = []
    if account.last_passing_gate:
        held.append(await _held_against_seals(engine, run, account.last_passing_gate, commands))
    held += [await _cited_seal(engine, run, seal_id) for seal_id in list(dict.fromkeys(_cited(run, account)))[:_LISTED]]
    claims, false_claims = [each.text for each in held], [each.text for each in held if each.is_false]
    if not commands:
        return Witness(has_journal=False, claims=claims, false_claims=false_claims) if claims else None
    runs = _runs_of(run.recovery.blocker.failing_command, commands)
    since = await _when_it_was_met(engine, run, runs)
    later = [each for each in commands if each.at > since]
    return Witness(
        has_journal=True,
        runs=len(runs),
        failures=sum(each.has_failed for each in runs),
        refusals=sum(each.was_refused for each in runs),
        last_ending=runs[-1].describe_ending() if runs else None,
        last_output=next((_storable(each.output) or None for each in reversed(runs) if each.has_failed), None),
        since_blocker=[f"{_storable(clip(each.text, 200))} ({each.describe_ending()})" for each in later[-_LISTED:]],
        unlisted=len(later[:-_LISTED]),
        claims=claims,
        false_claims=false_claims,
    )


async def _when_it_was_met(engine: Engine, run: Run, runs: list[Command]) -> float:
    """The first of the command's last failures in a row, or else the diagnosis."""
    met = engine.clock.now().timestamp()
    async for logged in engine.log.history(run, of_type=events.BlockerDiagnosed.type):
        if (
            logged.attempt == run.attempt
            and run.recovery
            and logged.data["blocker"]["summary"] == run.recovery.blocker.summary
        ):
            met = min(met, logged.at.timestamp())
    for each in reversed(runs):
        if each.code == 0:
            break
        met = min(met, each.at)
    return met


def _cited(run: Run, account: Account) -> Iterator[str]:
    evidence = [each.evidence or "" for each in run.progress.done]
    for text in (*account.observed, *account.conclusions, *account.completed, *evidence, run.progress.note or ""):
        yield from _SEAL_ID.findall(text)


async def _cited_seal(engine: Engine, run: Run, seal_id: str) -> _Claim:
    if seal_id not in run.seals:
        return _Claim(f"It cites {seal_id}, which is NOT a seal of this run.", is_false=True)
    return await _resting_on(engine, run, run.seals[seal_id], "It cites")


async def _resting_on(engine: Engine, run: Run, seal: Seal, lead: str) -> _Claim:
    problems = (await check_seal(engine, run, seal.id)).problems
    now = f"NO LONGER verifies: {problems[0]}" if problems else "still verifies"
    return _Claim(f"{lead} {seal.id} (gate {seal.gate}, {stamp(seal.at)}), which {now}.", is_false=bool(problems))


async def _held_against_seals(engine: Engine, run: Run, claimed: str, commands: list[Command]) -> _Claim:
    def is_meant(gate: str) -> bool:
        return _mentions(claimed.casefold(), gate.casefold())

    seal = next((each for each in reversed(run.latest_seals()) if is_meant(each.gate) or each.id in claimed), None)
    failures = engine.log.history(run, after=seal.seq if seal else 0, of_type=events.GateFailed.type)
    failed = [each async for each in failures if is_meant(each.data["gate"])]
    lead = f"It says that {clip(claimed, 200)!r} passed."
    if failed:
        return _Claim(f"{lead} CONTRADICTED: that gate's latest run failed, at {stamp(failed[-1].at)}.", is_false=True)
    if seal:
        return await _resting_on(engine, run, seal, f"{lead} That is backed by")
    runs = _runs_of(claimed, commands)
    seen = f" Its latest run was seen: {runs[-1].describe_ending()}." if runs else ""
    return _Claim(f"{lead} No seal backs that.{seen}")
