"""These pure rules hold the results of a gate's runs against each other.

A test's name is `FILE::TEST`. A file that could not be loaded is reported under its own name, and stands for its tests.
The empty name stands for the whole gate.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "failed", "skipped"]
Results = Mapping[str, Status]


@dataclass
class Roll:
    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)

    @property
    def blamed(self) -> set[str]:
        return {*self.broken, *self.still_failing, *self.missing}


def with_status(results: Results, status: Status) -> list[str]:
    return [name for name, each in results.items() if each == status]


def has_failed(results: Results, name: str) -> bool:
    """A test that was not reported has failed if its file has, or the whole gate."""
    if name in results:
        return results[name] == "failed"
    return any(results.get(each) == "failed" for each in _groups_of(name))


def _groups_of(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition("::")[0]
        yield name


def call_roll(
    before: Results, after: Results, originals: Results, code_skips: bool = False, excused: Container[str] = ()
) -> Roll:
    """Each test that ran before must pass now, both as it was and as it is, unless it is `excused`.

    Tests that only `originals` could reach are called too. One of those may be skipped, unless `code_skips` says that
    the new code may be the reason.
    """
    opened = {group for name in originals for group in _groups_of(name)} - originals.keys()
    called = [name for name, status in before.items() if status != "skipped" and name not in opened]
    called += [name for name, status in originals.items() if name not in before and (code_skips or status != "skipped")]
    moved, replaced = _successors(before, after, originals)
    roll = Roll()
    for name in called:
        was_failing = has_failed(before, name)
        if originals.get(name) == "failed" and name in excused:
            continue
        if originals.get(name) == "failed":
            (roll.still_failing if was_failing else roll.broken).append(name)
            if after.get(name) != "passed":
                roll.missing.append(name)
        elif originals.get(name) != "passed" or not (after.get(name) == "passed" or name in moved or name in replaced):
            roll.missing.append(name)
        elif was_failing:
            roll.fixed.append(name)
    roll.replaced = sorted(replaced & set(called) - roll.blamed)
    return roll


def _successors(before: Results, after: Results, originals: Results) -> tuple[set[str], set[str]]:
    """Return the absent tests that have moved or have other parameters, and those that new ones have replaced.

    To rename or split a test is to edit it, so it is enough that its file has gained as many tests as it has lost.
    """
    new = [name for name in with_status(after, "passed") if name not in before and name not in originals]
    absent = [name for name in originals if name not in after]
    kept = set(map(_stem, new)) & set(map(_stem, absent))
    gone = [name for name in absent if _stem(name) not in kept]
    gained = Counter(_file(name) for name in new if _stem(name) not in kept)
    short = Counter(map(_file, gone)) - gained
    return set(absent) - set(gone), {name for name in gone if _file(name) not in short}


def _file(name: str) -> str:
    return name.partition("::")[0]


def _stem(name: str) -> str:
    return name.partition("[")[0].rpartition("::")[2]


def shown_by_control(before: Results, after: Results, control: Results) -> list[str]:
    """Return the tests that pass now and fail on the old code. An old one must fail itself, and not only its file."""
    return [
        name
        for name in with_status(after, "passed")
        if has_failed(control, name) and (name in control or before.get(name) != "passed")
    ]


def steady_part(one: Results, other: Results) -> dict[str, Status]:
    """Join two runs on the same bytes. A name with a time or an address in it is in only one, and is left out."""
    if "" in other:
        return {**one, "": "passed"} if other[""] == "passed" and "" in one else dict(one)
    if "" in one:
        return dict(other)
    return {name: "passed" if other[name] == "passed" else status for name, status in one.items() if name in other}


def unsteady(one: Results, other: Results) -> set[str]:
    """Return the tests that both failed and passed in two runs on the same bytes."""
    names = one.keys() | other.keys()
    return {
        name
        for name in names
        for first, second in ((one, other), (other, one))
        if first.get(name) == "passed" and has_failed(second, name)
    }
