"""A night keeps its worktrees in the safepark home, and gives each what git does not check out.

    worktrees/NAME/N/           a task's worktree, and beside it any stand-in for a Python environment
    worktrees/NAME/loan/        the checkout's ignored files and its clients' uncommitted settings, as in the evening
    worktrees/NAME/installed/   the dependencies, once a task that has landed has changed them
    worktrees/NAME/spare/       those of a task that has landed, which the next takes over to spare a copy

Each counts only once it has its record, which is written last.
"""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from safepark.clients import CLIENTS
from safepark.core.model.night import Night
from safepark.gates.dependencies import identity_of_installed
from safepark.gates.files import remove_folder
from safepark.gates.ignored import sort_ignored
from safepark.home import private_folder
from safepark.home.files import read_hint, write_file
from safepark.host.paths import is_inside, prefix_in
from safepark.host.snapshots.compare import Snapshot
from safepark.night.environments import copy_with_links, interpreter, lay_over, relocate
from safepark.night.repository import Repository

FOLDER = "worktrees"
_RECORD = "record.json"
_PYTHON = ".python"
_BUILDS = "target"  # It is no dependency, but cargo takes minutes to make it again.


class Loan(NamedTuple):
    """This is what the worktrees get from the person's checkout. Paths start at its top."""

    installed: dict[str, str]
    settings: list[str]  # These are no part of the work, though git does not ignore them.
    lent: dict[str, str]  # These are too large to copy.
    prefix: str  # This is the Python environment outside the checkout, if the project has one.


class _Stock(NamedTuple):
    """These are installed dependencies. The paths in them lead into `place`."""

    place: str
    folders: list[str]
    identity: str


class Folders:
    def __init__(self, home: Path, night: Night) -> None:
        self.root, self._night = home / FOLDER / night.name, night
        self.repository, self._name = Repository(night.checkout), os.path.basename(night.checkout)
        self._borrowed = self.root / "loan" / self._name
        self._lock = threading.Lock()

    def top_of(self, number: int) -> str:
        return str(self.root / str(number) / self._name)

    def workspace_of(self, number: int) -> str:
        return os.path.normpath(os.path.join(self.top_of(number), self._night.within or ""))

    def python_of(self, number: int) -> str | None:
        return str(self.root / str(number) / _PYTHON) if self._night.python else None

    def moved(self, number: int, loan: Loan) -> dict[str, str]:
        """Say by each of the person's folders what stands in for it."""
        top, python = self.top_of(number), self.python_of(number)
        moved = {source: os.path.join(top, path) for path, source in loan.installed.items()}
        moved = {source: each for source, each in moved.items() if not is_inside(source, [self._night.checkout])}
        return {self._night.checkout: top, **moved, **({loan.prefix: python} if python else {})}

    # The loan

    def loan(self) -> Loan | None:
        return read_hint(self.root / "loan" / _RECORD, Loan)

    def borrow(self, checkout: Snapshot) -> Loan:
        night, folder = self._night, self.root / "loan"
        ignored = sort_ignored(checkout, float("inf"), (), None)
        places = {"", prefix_in(night.checkout, os.path.join(night.checkout, night.within or ""))}
        names = [
            name for client in CLIENTS.values() if client.program for name in (*client.own_folders, *client.own_files)
        ]
        own = tuple(f"{place}{name}/" for place in places for name in names)
        settings = [path for path, version in checkout.uncommitted.items() if version and f"{path}/".startswith(own)]
        prefix = interpreter(night.python, night.checkout).prefix if night.python else ""
        loan = Loan(ignored.installed, sorted(settings), ignored.lent, prefix)
        with self._lock:
            remove_folder(folder)
            private_folder(folder / self._name)
            for path in (*ignored.copied, *ignored.secrets, *settings):
                self._copy(night.checkout, str(folder / self._name), path)
            write_file(folder / _RECORD, loan._asdict())
        return loan

    def restore_settings(self, number: int, loan: Loan) -> None:
        top = self.top_of(number)
        for path in loan.settings:
            if not self._is_as_lent(number, path) and is_inside(os.path.realpath(Path(top, path).parent), [top]):
                self._copy(str(self._borrowed), top, path)

    def edited_instructions(self, number: int, loan: Loan) -> list[str]:
        """A client may write the other files in its folders by itself, so those are just put back."""
        own_files = tuple(name for client in CLIENTS.values() for name in client.own_files)
        return [
            each for each in loan.settings if each.endswith((".md", *own_files)) and not self._is_as_lent(number, each)
        ]

    def is_on_loan(self, path: str) -> bool:
        return (self._borrowed / path).is_file()

    def _is_as_lent(self, number: int, path: str) -> bool:
        files = self._borrowed / path, Path(self.top_of(number), path)
        lent, now = (each.read_bytes() if each.is_file() else None for each in files)
        return lent == now

    @staticmethod
    def _copy(old_top: str, new_top: str, path: str) -> None:
        copy_with_links(os.path.normpath(os.path.join(old_top, path)), os.path.join(new_top, path), old_top, new_top)

    # A task's

    def is_whole(self, number: int) -> bool:
        return (self.root / str(number) / _RECORD).exists() and self.repository.worktree(self.top_of(number)).exists

    def is_outdated(self, number: int) -> bool:
        """A task that has landed has changed the dependencies, and this one has not changed its own."""
        supplied, latest = self._stock(str(number)), self._stock("installed")
        if not (supplied and latest) or latest.identity == supplied.identity:
            return False
        return self._stock_in(self.root / str(number), supplied.folders).identity == supplied.identity

    def create(self, number: int, commit: str, loan: Loan) -> None:
        """Whatever was in its place is removed."""
        place, top = self.root / str(number), self.top_of(number)
        with self._lock:
            self._remove(number)
            private_folder(place)
            self.repository.worktree(top).create(commit)
            os.makedirs(self.workspace_of(number), exist_ok=True)
            folders = self._supply(number, loan)
            for name in os.listdir(self._borrowed):
                self._copy(str(self._borrowed), top, name)
            write_file(place / _RECORD, self._stock_in(place, folders)._asdict())

    def _supply(self, number: int, loan: Loan) -> list[str]:
        place, top, spare = self.root / str(number), self.top_of(number), self.root / "spare"
        moved = self.moved(number, loan)
        if stock := self._stock("spare"):
            (spare / _RECORD).unlink()
            _move(spare, place, [*stock.folders, os.path.join(self._name, _BUILDS)])
        elif stock := self._stock("installed"):
            for folder in stock.folders:
                self._copy(str(self.root / "installed"), str(place), folder)
        else:
            for path, source in loan.installed.items():
                old_top = self._night.checkout if is_inside(source, [self._night.checkout]) else source
                copy_with_links(source, os.path.join(top, path), old_top, moved[old_top])
            if self._night.python:
                lay_over(self._night.python, self._night.checkout, moved.pop(loan.prefix))
        folders = stock.folders if stock else self._with_python(list(loan.installed))
        for folder in folders:
            relocate(str(place / folder), {stock.place: str(place)} if stock else moved)
        return folders

    def _with_python(self, installed: Sequence[str]) -> list[str]:
        return [*(os.path.join(self._name, path) for path in installed), *([_PYTHON] if self._night.python else [])]

    def _stock(self, name: str) -> _Stock | None:
        return read_hint(self.root / name / _RECORD, _Stock)

    def _stock_in(self, place: Path, folders: list[str]) -> _Stock:
        return _Stock(str(place), folders, identity_of_installed(str(place / each) for each in sorted(folders)))

    def clear(self, number: int, installed: Sequence[str] | None = None) -> None:
        """Remove its worktree. Those `installed` folders are of a task that has landed, so later tasks get them."""
        place = self.root / str(number)
        with self._lock:
            if installed is not None and (supplied := self._stock(str(number))):
                self._pass_on(place, supplied, self._stock_in(place, self._with_python(installed)))
            self._remove(number)

    def _pass_on(self, place: Path, supplied: _Stock, stock: _Stock) -> None:
        latest, spare = self.root / "installed", self.root / "spare"
        if stock.identity != supplied.identity:
            (spare / _RECORD).unlink(missing_ok=True)
            (latest / _RECORD).unlink(missing_ok=True)
            remove_folder(latest)
            for folder in stock.folders:
                self._copy(str(place), str(latest), folder)
            write_file(latest / _RECORD, stock._asdict())
        (place / _RECORD).unlink()
        if not self._stock("spare") and stock.identity == (self._stock("installed") or stock).identity:
            remove_folder(spare)
            has_builds = (place / self._name / _BUILDS / "CACHEDIR.TAG").exists()
            _move(place, spare, [*stock.folders, *([os.path.join(self._name, _BUILDS)] if has_builds else [])])
            write_file(spare / _RECORD, stock._asdict())

    def _remove(self, number: int) -> None:
        if (place := self.root / str(number)).exists():
            (place / _RECORD).unlink(missing_ok=True)
            self.repository.worktree(self.top_of(number)).remove()
            remove_folder(place)

    def clear_the_rest(self) -> None:
        """A worktree stays if its work could not be committed."""
        for name in ("loan", "installed", "spare"):
            remove_folder(self.root / name)
        if self.root.exists() and not any(self.root.iterdir()):
            self.root.rmdir()


def _move(old: Path, new: Path, folders: Sequence[str]) -> None:
    for folder in folders:
        if (old / folder).exists() and not (new / folder).exists():
            (new / folder).parent.mkdir(parents=True, exist_ok=True)
            (old / folder).rename(new / folder)
