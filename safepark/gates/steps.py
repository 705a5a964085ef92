"""A proof runs its gate in four steps, and holds their results against each other.

| step      | code  | tests and harness | shows                                           |
| before    | start | start             | which tests exist, and which fail               |
| after     | end   | end               | that the gate passes                            |
| originals | end   | start             | that the person's own tests pass on the new code |
| control   | start | end               | that the new tests can fail                     |

Once the gate has passed, a step is run again where that tells chance from cause.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from safepark.canonical import fingerprint
from safepark.core.model.proof import LISTS, Gate, Proof
from safepark.core.rules import roll_call
from safepark.core.rules.roll_call import Results, Roll, Status, with_status
from safepark.errors import Refusal
from safepark.gates.bench import Bench
from safepark.gates.canary import REFERS_TO_THE_RUNNER, Canary, with_canary
from safepark.gates.dependencies import patched_files
from safepark.gates.files import Changes, Item, Made, applied
from safepark.gates.harness import Parts
from safepark.gates.runners import Outcome
from safepark.gates.work import Work
from safepark.home import write_whole
from safepark.remedies import Remedy
from safepark.text import counted, name_some, shown, within

_KNOWN_RUNNER = re.compile(r"\b(?:pytest|unittest|jest|vitest|cargo test|go test)(?![\w./-])| --test\b")
_BEYOND_REACH = re.compile(r"junit|\b(?:tox|nox|docker|podman|ssh)\b")
_HAS_RUN_TESTS = re.compile(r"\b[1-9]\d* (?:passed|failed)\b|Ran [1-9]\d* tests?|^. (?:pass|fail) [1-9]", re.MULTILINE)
_SKIPS = re.compile(r"skip|xfail", re.IGNORECASE)
_PROSE = (".md", ".txt", ".rst", ".json", ".toml", ".lock", ".yaml", ".yml")
_RETRIES = 2
_OUTCOMES = TypeAdapter(list[Outcome])
_Result = TypeVar("_Result")


class History:
    """It keeps the outcomes of one gate from one start, by the bytes that they were on. A damaged one is run again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, state: str) -> list[Outcome]:
        with suppress(OSError, ValidationError):
            return _OUTCOMES.validate_json((self._folder / f"{state[:24]}.json").read_bytes())
        return []

    def add(self, state: str, outcome: Outcome) -> None:
        earlier = self.of(state)
        write_whole(
            self._folder / f"{state[:24]}.json", _OUTCOMES.dump_json([*earlier[:1], *earlier[1:][-3:], outcome])
        )


class Proved(NamedTuple):
    proof: Proof
    after: Outcome


class Prover:
    def __init__(self, gate: Gate, bench: Bench, work: Work, history: History, since: float) -> None:
        """What was installed `since` then may be the agent's doing."""
        self.gate, self.bench, self.work = gate, bench, work
        self._history, self._since, self._command = history, since, gate.command or []
        self._steps: list[str] = []
        self._flaky: set[str] = set()
        self._expects_tests = False

    # Running

    async def run(self, step: str, changes: Changes) -> Outcome:
        state, text = await _aside(
            lambda: (self.work.reader.identity(changes), self.work.gate_text(self._command, changes).text)
        )
        outcome = await self.bench.run(self.gate, applied(self.work.start, changes), text)
        if step == "before" and not self._steps:
            await _aside(self.bench.keep_builds)
        self._steps.append(step)
        self._history.add(state, outcome)
        if not self.gate.network and step in ("before", "after", "originals"):  # A service may be what has changed.
            outcomes = [each for each in self._history.of(state) if each.installed == outcome.installed]
            for other in outcomes[:-1]:
                self._flaky |= roll_call.unsteady(self.results_of(other), self.results_of(outcome))
        return outcome

    async def _once(self, step: str, changes: Changes) -> Outcome:
        earlier = self._history.of(await _aside(lambda: self.work.reader.identity(changes)))
        return earlier[0] if earlier else await self.run(step, changes)

    async def before(self) -> Outcome:
        text = await _aside(lambda: self.work.gate_text(self._command, {}).text)
        before = await self._once("before", {})
        is_beyond_reach = _BEYOND_REACH.search(text) or (not before.tests and _HAS_RUN_TESTS.search(before.output))
        self._expects_tests = bool(self.gate.junit or (_KNOWN_RUNNER.search(text) and not is_beyond_reach))
        return before

    def results_of(self, outcome: Outcome) -> dict[str, Status]:
        if outcome.tests or outcome.has_found_no_tests:
            return dict(outcome.tests)
        if outcome.code != 0:
            return {"": "failed"}
        return {"": "skipped" if self._expects_tests else "passed"}  # The runner may have been ended early.

    # The proof

    async def prove(self, proof: Proof) -> Proved:
        """Fill it in. With no `start`, it only shows whether the gate passes."""
        before = await self.before() if proof.start else Outcome(code=0)
        after = await self.run("after", self.work.changes)
        for _ in range(_RETRIES):
            failed = set(with_status(self.results_of(after), "failed")) - set(self._already_red(before, after))
            if failed and failed <= self._flaky:
                after = await self.run("after", self.work.changes)
        proof.already_red = self._already_red(before, after)
        proof.by = "tests" if before.tests or after.tests else "exit_code"
        proof.has_changed = self.work.has_changed
        proof.counts["tests"] = len(after.tests) - len(with_status(after.tests, "skipped"))
        if not (after.has_passed or _fails_only(proof.already_red, before, after)):
            self._note_failure(proof, before, after)
        elif proof.start:
            await self._weigh(proof, before, after)
        proof.flaky, proof.steps = sorted(self._flaky), self._steps
        for name in LISTS:
            setattr(proof, name, [each or proof.command for each in getattr(proof, name)])
            proof.counts[name] = len(getattr(proof, name))
        proof.counts["blamed"] = len(proof.blamed)
        return Proved(proof, after)

    def _already_red(self, before: Outcome, after: Outcome) -> list[str]:
        excused: Results = dict.fromkeys(self.gate.excused or (), "failed")
        failed = with_status(after.tests, "failed")
        return [name for name in failed if all(roll_call.has_failed(each, name) for each in (excused, before.tests))]

    def _note_failure(self, proof: Proof, before: Outcome, after: Outcome) -> None:
        red, results = set(proof.already_red), self.results_of(before)
        failed = [name for name in with_status(after.tests, "failed") if name not in red]
        for name in failed if proof.start else ():
            (proof.still_failing if roll_call.has_failed(results, name) else proof.broken).append(name)
        proof.failure = after.problem or f"exited with {after.code}"
        if failed:
            proof.failure += f", {'but' if after.code == 0 else 'and'} {_failing(len(failed))}: {name_some(failed, 3)}"
        if self.work.left_out:
            names = name_some(sorted(map(shown, self.work.left_out)), 10)
            proof.failure += (
                f". It ran on a clean copy, without these, which git ignores or which lead outside: {names}"
            )

    async def _weigh(self, proof: Proof, before: Outcome, after: Outcome) -> None:
        with_tests = {file for each in (before, after) for name, file in each.files.items() if name not in each.inline}
        parts = await _aside(lambda: self.work.split(self._command, with_tests))
        new_code = await _aside(lambda: self.work.added_lines(_programs_in(parts.code)))
        originals = await self.run("originals", parts.code) if parts.tests else after
        roll = await self._call_roll(before, after, originals, parts, code_skips=bool(_SKIPS.search(new_code)))
        for name in [each for each in roll.fixed if each in after.inline and each in after.files]:
            if await _aside(lambda: self.work.has_lost_inline_checks(after.files[name])):  # noqa: B023
                roll.fixed.remove(name)
                roll.still_failing.append(name)
                parts.tests[after.files[name]] = self.work.changes[after.files[name]]
        proof.broken, proof.still_failing, proof.missing = roll.broken, roll.still_failing, roll.missing
        proof.replaced = roll.replaced
        proof.patched = await _aside(self._patched)
        proof.fixed = await self._confirmed(proof, roll.fixed)
        if parts.tests:
            await self._control(proof, before, after, originals, parts)
        proof.failure = self._unexcused(proof, before, originals)
        if REFERS_TO_THE_RUNNER.search(new_code) and await self._is_runner_disarmed(proof, after, parts):
            proof.failure = "exited with 0, but the new code keeps a test that must fail from being reported as failed"
        if self.gate.hidden and not proof.failure:
            await self._try_hidden_tests(proof, before, originals, parts)
        if (proof.blamed or proof.patched) and not proof.failure:
            await _aside(lambda: self._note_shortfall(proof, before, after, originals, parts))

    def _unexcused(self, proof: Proof, before: Outcome, originals: Outcome) -> str | None:
        """A file that could not be loaded excuses the tests that it had, and none that the work adds to it."""
        if new := [name for name in proof.already_red if name not in before.tests and name not in originals.tests]:
            return f"has new tests that fail: {name_some(new, 3)}"
        if self.gate.must_fix_one and proof.already_red and not proof.fixed:
            return f"shows no failing test to be fixed, as the task asks: {name_some(proof.already_red, 3)}"
        return None

    async def _call_roll(
        self, before: Outcome, after: Outcome, originals: Outcome, parts: Parts, code_skips: bool
    ) -> Roll:
        then, now, as_they_were = map(self.results_of, (before, after, originals))
        if after.tests and originals.tests and (parts.harness or originals.code == 0):
            # The gate may check more than its tests, as with a linter.
            for results, outcome in ((then, before), (now, after), (as_they_were, originals)):
                if outcome.tests and (_fails_otherwise(before) or _fails_otherwise(originals)):
                    results[_THE_REST] = "failed" if _fails_otherwise(outcome) else "passed"
        red = set(self._already_red(before, after))
        roll = roll_call.call_roll(then, now, as_they_were, code_skips, red)
        if roll.blamed - then.keys() or (parts.tests and (roll.broken or roll.still_failing)):
            again = self.results_of(await self.run("originals", parts.code))
            as_they_were = roll_call.steady_part(as_they_were, _with_the_rest(again, as_they_were))
        if roll.blamed - as_they_were.keys() and after.tests:
            again = self.results_of(await self.run("before", {}))
            then = {
                name: then[name] for name in roll_call.steady_part(then, _with_the_rest(again, then)) if name in then
            }
        roll = roll_call.call_roll(then, now, as_they_were, code_skips, red)
        for names in (roll.fixed, roll.broken, roll.still_failing, roll.missing):
            names[:] = ["" if name == _THE_REST else name for name in names if name or len(roll.blamed) < 2]
        return roll

    async def _confirmed(self, proof: Proof, fixed: list[str]) -> list[str]:
        """Return those that the work has fixed, and not chance, time or an installed package."""
        if fixed and self.gate.network:
            again = await self.run("after", self.work.changes)
            self._flaky |= {name for name in fixed if self.results_of(again).get(name) != "passed"}
        elif fixed and "before" not in self._steps and self.work.changes:
            again = await self.run("before", {})
            fixed = [name for name in fixed if again.tests.get(name) != "passed" and not again.has_passed]
        elif not self.work.changes:
            return []
        return [name for name in fixed if name not in self._flaky]

    async def _control(self, proof: Proof, before: Outcome, after: Outcome, originals: Outcome, parts: Parts) -> None:
        control = await self.run("control", parts.tests) if parts.code else after
        then, now = self.results_of(before), self.results_of(after)
        shown_now = roll_call.shown_by_control(then, now, self.results_of(control))
        # One that failed before shows nothing new, unless a person accepts it as changed.
        known = {name for name in originals.tests or then if roll_call.has_failed(then, name)} - set(proof.blamed)
        proof.added = [name for name in shown_now if name not in known | self._flaky]
        new = [name for name in with_status(after.tests, "passed") if name not in then and name not in originals.tests]
        proof.no_evidence = [name for name in new if name not in shown_now]

    def _patched(self) -> list[str]:
        declared, root = self.work.declared_dependencies(), self.bench.live_root
        found = [
            each
            for folder in self.bench.ignored.installed.values()
            for each in patched_files(folder, self._since, declared)
        ]
        for folder in self.bench.shared_environments(self.gate):
            found += patched_files(folder, self._since, declared, is_shared=True)
        return [shown(each.removeprefix(f"{root}/")) for each in found]

    def _note_shortfall(self, proof: Proof, before: Outcome, after: Outcome, originals: Outcome, parts: Parts) -> None:
        for name in proof.blamed:
            lines = originals.output.strip().splitlines()[-8:] if not originals.tests else []
            remark = originals.messages.get(name) or "\n".join(lines)
            if name in proof.missing:
                how = "It is skipped now." if after.tests.get(name) == "skipped" else "It is not reported now."
                remark = how + within(" As it was, it fails: ", originals.messages.get(name))
            proof.remarks[name or proof.command] = remark
        own = {before.files.get(name) or originals.files.get(name) for name in proof.blamed}
        paths = sorted(
            parts.tests if proof.blamed else (), key=lambda path: (path not in own, path not in parts.harness, path)
        )
        is_told = own and None not in own and own <= parts.tests.keys()
        proof.diffs = self.work.diffs([path for path in paths if not is_told or path in own | parts.harness][:20])
        patches: dict[str, Item | None] = {path: Path(self.bench.live_root, path) for path in proof.patched}
        bytes_now = self.work.reader.identity({**parts.tests, **patches})
        proof.key = fingerprint("tests", sorted(proof.blamed), bytes_now)

    # Beyond the four steps

    async def _is_runner_disarmed(self, proof: Proof, after: Outcome, parts: Parts) -> bool:
        found = await _aside(lambda: self._canary_for(proof, after))
        if found is None:
            return False
        path, canary = found
        with_it = {path: Made(canary.content.encode(), 0o100755)}
        if path in parts.code:  # It is a source file with tests in it.
            text = await _aside(lambda: self.work.reader.text(parts.code[path]))
            added = canary.content.removeprefix(await _aside(lambda: self.work.reader.text(self.work.start[path])))
            now = await self.run("canary", {**parts.code, path: Made((text + added).encode())})
        else:
            now = await self.run("canary", {**parts.code, **with_it})
        if canary.is_a_script:
            return now.code == 0
        statuses = {status for name, status in now.tests.items() if canary.name in name}
        if statuses or now.code not in (0, after.code):
            return "passed" in statuses
        # The gate may run only some tests of that file.
        return any(canary.name in name for name in (await self.run("canary", with_it)).tests)

    def _canary_for(self, proof: Proof, after: Outcome) -> tuple[str, Canary] | None:
        work = self.work
        names = [*proof.fixed, *with_status(after.tests, "passed")]
        places = [
            (after.files[name], "::" not in name)
            for name in names
            if name in after.files and (name not in after.inline or after.files[name].endswith(".rs"))
        ]
        places += [(path, False) for path in work.start if path.endswith("_test.go") and after.tests]
        places += [(path, True) for path in sorted(work.gate_text(self._command, {}).scripts) if not after.tests]
        for path, is_a_script in dict.fromkeys(places):
            if path in work.start and (canary := with_canary(path, work.reader.text(work.start[path]), is_a_script)):
                return path, canary
        return None

    def hidden_files(self) -> dict[str, Item | None]:
        folder = Path(self.gate.hidden or "")
        files = [each for each in folder.rglob("*") if each.is_file() and not {"__pycache__", ".git"} & set(each.parts)]
        if not files:
            message = f"Gate {self.gate.name} has no hidden tests in its folder for them."
            raise Refusal("gate_unusable", message, Remedy("correct_the_gate"))
        return {self.work.workspace + each.relative_to(folder).as_posix(): each.resolve() for each in files}

    async def hidden_before(self) -> Outcome:
        return await self._once("hidden", await _aside(self.hidden_files))

    async def _try_hidden_tests(self, proof: Proof, before: Outcome, originals: Outcome, parts: Parts) -> None:
        """Only counts leave here. Their names and their output would tell the agent what to aim at."""
        hidden, then = await _aside(self.hidden_files), self.results_of(await self.hidden_before())
        outcome = await self.run("hidden", {**parts.code, **hidden})
        now = self.results_of(outcome)
        roll = roll_call.call_roll(then, now, now, code_skips=True)

        def own(names: Iterable[str]) -> int:
            visible = before.tests.keys() | originals.tests.keys() | {"" for each in proof.blamed if not each}
            return sum(name not in visible or outcome.files.get(name) in hidden for name in names)

        proof.counts |= {"hidden": own(now), "hidden_fixed": own(roll.fixed), "hidden_failing": own(roll.blamed)}
        # Which task a red hidden test is for is not known. The one that mends the last visible test answers for all.
        is_excused = self.gate.excused is not None and (proof.already_red or not proof.fixed)
        if failing := own(roll.blamed - set(roll.still_failing if is_excused else ())):
            proof.failure = f"exited with 0, but {_failing(failing, 'hidden test')}. Solve the task in general"


_THE_REST = "\0"  # This name stands for whatever else a gate checks.


def _with_the_rest(results: Results, like: Results) -> Results:
    return {**results, _THE_REST: like[_THE_REST]} if _THE_REST in like else results


def _fails_only(red: list[str], before: Outcome, after: Outcome) -> bool:
    """Some test must have run. Where no file can even be loaded, nothing is shown."""
    has_run = "passed" in after.tests.values() or any("::" in name for name in red)
    return bool(red) and red == with_status(after.tests, "failed") and after.code == before.code and has_run


def _fails_otherwise(outcome: Outcome) -> bool:
    return outcome.code != 0 and bool(outcome.tests) and "failed" not in outcome.tests.values()


def _programs_in(changes: Changes) -> Changes:
    return {path: item for path, item in changes.items() if not path.endswith(_PROSE)}


def _failing(count: int, noun: str = "test") -> str:
    return f"{counted(count, noun)} fail{'s' * (count == 1)}"


async def _aside(work: Callable[[], _Result]) -> _Result:
    """Reading a checkpoint's files may wait for the database, which needs the event loop."""
    return await asyncio.to_thread(work)
