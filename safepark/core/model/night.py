"""These records are a night's list, and what each of its tasks knows of its place in that."""

import os
import re
from collections.abc import Mapping
from typing import Literal

from safepark.core.model.proof import Verdict
from safepark.core.model.record import Record

_NAMES_A_PLACE = re.compile(r"\w*PATH|VIRTUAL_ENV|UV_PROJECT_ENVIRONMENT|CONDA_PREFIX")


def relocated(text: str, moved: Mapping[str, str]) -> str:
    """Return it with each path in one of those folders pointed at that folder's new place."""
    folders = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])(?:{folders})(?![\w.-])", lambda found: moved[found[0]], text) if moved else text


class Landing(Record):
    run_id: str
    commit: str
    verdict: Verdict
    fixed: list[str] = []  # These tests are red no more.
    summary: str  # This is for the briefs of later tasks.


class ListedTask(Record):
    number: int
    title: str
    text: str
    run_id: str  # After it has been sent back, this is its latest run.
    heading: str | None = None
    box: int | None = None  # This tells its box from others with the same title.
    stage: Literal["queued", "open", "closed"] = "queued"  # A closed one has finished, and its worktree is cleared.
    landings: list[Landing] = []

    @property
    def has_landed(self) -> bool:
        return any(each.run_id == self.run_id for each in self.landings)


class Night(Record):
    name: str  # Its branch and its worktrees are named after this, which its successors keep.
    checkout: str  # This is the top of the person's.
    base: str
    tip: str
    jobs: int
    tasks: list[ListedTask]
    within: str | None = None  # It was started in this folder of the checkout.
    base_branch: str | None = None
    list_file: str | None = None  # If git tracks the list, this is its path.
    context: str = ""
    python: str | None = None  # This is the project's interpreter, if that is outside the checkout.
    red: dict[str, list[str]] = {}  # By gate, these tests have failed since it began.
    foreign: list[str] = []  # Someone else has moved its branch to these commits, and a person has accepted that.
    cause: str | None = None  # The tasks of `stopped` are the latest in a row to have stopped for this.
    stopped: list[int] = []

    @property
    def branch(self) -> str:
        return f"safepark/{self.name}"

    @property
    def landed(self) -> list[ListedTask]:
        return [each for each in self.tasks if each.has_landed]

    def task(self, number: int) -> ListedTask:
        return self.tasks[number - 1]


class Task(Record):
    number: int
    branch: str
    base: str  # Its work rests on this commit of the night's branch.
    request: str | None = None  # After it had landed, a person asked for this change.
    moved: dict[str, str] = {}  # The person's checkout, and any Python environment outside it, have these stand-ins.
    python: str | None = None  # This is the stand-in of that environment.
    lent: dict[str, str] = {}  # These ignored folders are too large to copy, so its gates read the person's.
    excused: dict[str, list[str]] = {}  # By gate, these tests may go on failing.
    must_fix_one: bool = False
    awaits_proof: bool = False  # Its agent has ended a turn well, and no gate has found fault since.
    set_aside: str | None = None  # While its worktree is being moved, this commit has its work.
    is_rebased: bool = False  # Its agent has yet to hear of that.
    conflicts: list[str] = []
    commit: str | None = None  # It has landed as this.

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return it as the task's agent and gates get it, with nothing that leads to the person's code."""
        own = {name: relocated(value, self.moved) for name, value in given.items() if _NAMES_A_PLACE.fullmatch(name)}
        if self.python:
            programs = os.path.join(self.python, "Scripts" if os.name == "nt" else "bin")
            own |= {"VIRTUAL_ENV": self.python, "PATH": os.pathsep.join([programs, own.get("PATH", os.defpath)])}
        return {**given, **own}
