"""Holding an agent's summary against the evidence. It knows a few common claims, in English."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from safepark.core.log.events import SeenCommand
from safepark.core.model.run import Run
from safepark.core.model.scene import ChangeSummary
from safepark.records.history import GateResult
from safepark.text import clip, counted, name_some, within

# A negation can govern a whole sentence, so a comma or an "and" ends nothing.
_CLAUSE = re.compile(r"(?<=[.;!])\s+|\n+|,?\s+(?:but|although|though|while)\s+")
_HEDGED = re.compile(
    r"\b(?:not|never|no|none|nothing|cannot|unable|without|if|once|until|before|should|would|will|to be|except"
    r"|some|most|only|tried|trying|partly|(?<!the )(?<!a )fail\w*)\b|n't|\d+ ?(?:of|/) ?\d+"
)
_NO_HEDGE = re.compile(
    r"\b(?:no|0|zero|without(?: any)?) (?:fail\w*|errors?|warnings?|regressions?)|\b(\d+) ?(?:of|/) ?\1\b"
)
_THE_OTHERS = re.compile(r"\b(?:other|rest|remaining|except|apart)\b")
_CHECKS = r"\b(?:tests?|specs?|suite|checks|gates?|everything|all)\b"
_PASSES = r"\b(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b"
_CHANGE = r"(?:chang|touch|modif|edit|alter|remov|delet|weaken)\w*"
_TESTS_UNTOUCHED = re.compile(
    rf"\bno (?:existing )?tests?(?: files?)? (?:\w+ ){{0,2}}{_CHANGE}|\bno changes? to (?:\w+ )?tests\b"
    rf"|(?:\bnot|n't|\bnever|\bwithout) {_CHANGE} (?:\w+ ){{0,2}}tests?\b"
    rf"|\btests?(?: files?)? (?:\w+ ){{0,2}}(?:un(?:changed|touched|modified)|not {_CHANGE})"
)
_NOTHING_CHANGED = re.compile(
    r"^(?:\w+ ){0,2}(?:no (?:files?|code) (?:\w+ )?changed|(?:made )?no changes|nothing (?:was )?changed)\W*$"
)
_COMMITTED = re.compile(r"\bcommitted\b")
_ALL_COMMITTED = re.compile(r"\b(?:all|everything)\b.*\bcommitted\b|\bcommitted (?:all|everything)\b|\btree is clean\b")
_PUSHED = re.compile(r"\bpushed\b")
_NOTHING_RUNS = re.compile(r"\b(?:nothing|no \w+(?: \w+)?) (?:is |are |was |were )?(?:left|still) running\b")
_SEAL = re.compile(r"\bseal-[0-9a-f]{6,}\b")


class Evidence(NamedTuple):
    changes: ChangeSummary | None
    gates: list[GateResult]
    last_test: SeenCommand | None


def contradictions(run: Run, evidence: Evidence) -> list[str]:
    found = []
    failed = _failed_checks(evidence)
    for clause in filter(None, _CLAUSE.split(run.summary or "")):
        against = list(_against(clause.casefold().replace("\u2019", "'"), run, evidence, failed))
        found += [f"It says \u201c{clip(clause.strip(' .,;'), 120)}\u201d, but {each}." for each in against[:1]]
    if run.outcome == "succeeded":
        found += [f"It says that it succeeded, but {each}." for each in failed if each not in "".join(found)]
    witness = run.live_park.witness if run.live_park else None
    return found + (witness.contradicted if witness else [])


def _latest_failures(evidence: Evidence) -> list[GateResult]:
    """A later pass on the whole workspace makes up for a failure on a part of it."""
    passed_whole = {each.gate: each.at for each in evidence.gates if each.passed and each.path == "."}
    failures = [each for each in evidence.gates if each.is_latest and not each.passed]
    return [each for each in failures if passed_whole.get(each.gate, each.at) <= each.at]


def _gate_failed(result: GateResult) -> str:
    return (
        f"the last run of gate {result.gate}{within(' on ', result.path != '.' and result.path)} failed ({result.how})"
    )


def _failed_checks(evidence: Evidence) -> list[str]:
    failed = [_gate_failed(each) for each in _latest_failures(evidence)]
    test = evidence.last_test
    if test and test.exit_code and not evidence.gates:
        failed.append(f"its last run of tests, `{clip(test.command, 80)}`, exited with {test.exit_code}")
    return failed


def _against(clause: str, run: Run, evidence: Evidence, failed: list[str]) -> Iterator[str]:
    is_plain = not _HEDGED.search(_NO_HEDGE.sub("", clause))
    if is_plain and re.search(_PASSES, clause):
        yield from _against_passing(clause, evidence, failed)
    if _NOTHING_RUNS.search(clause) and run.left_running:
        yield f"it left running {name_some(run.left_running, 3)}"
    for seal_id in _SEAL.findall(clause):
        if not any(each.startswith(seal_id) for each in run.seals):
            yield f"{seal_id} is no seal of this run"
    if evidence.changes:
        yield from _against_the_files(clause, evidence.changes)
    if evidence.changes and evidence.changes.head and is_plain:
        yield from _against_git(clause, evidence.changes)


def _against_passing(clause: str, evidence: Evidence, failed: list[str]) -> Iterator[str]:
    yield from (_gate_failed(each) for each in _latest_failures(evidence) if each.gate.casefold() in clause)
    names_one_that_passed = any(each.gate.casefold() in clause for each in evidence.gates if each.passed)
    if re.search(_CHECKS, clause) and not names_one_that_passed:
        yield from failed


def _against_the_files(clause: str, changes: ChangeSummary) -> Iterator[str]:
    tests = [each.path for each in changes.tests if each.change != "added"]
    if tests and _TESTS_UNTOUCHED.search(clause) and not _THE_OTHERS.search(clause):
        yield f"these tests were changed or removed: {name_some(tests)}"
    if changes.file_count and changes.basis == "files" and _NOTHING_CHANGED.search(clause):
        yield f"{counted(changes.file_count, 'file')} changed"


def _against_git(clause: str, changes: ChangeSummary) -> Iterator[str]:
    if (
        _COMMITTED.search(clause)
        and not (changes.commit_count or changes.commits_on_other_branches)
        and changes.basis != "time"
    ):
        yield "there is no new commit"
    if _ALL_COMMITTED.search(clause) and changes.uncommitted:
        yield f"{counted(changes.uncommitted, 'file')} remained uncommitted"
    if _PUSHED.search(clause) and changes.unpushed:
        yield f"no remote was known to have {changes.unpushed} of its commits"
