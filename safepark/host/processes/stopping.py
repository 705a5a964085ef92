"""This module stops what a run owns. All of it is frozen first, since nothing frozen can respawn or fork away."""

import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from safepark.core.model.scene import PortOrLock, Stopped
from safepark.home import private_folder, private_opener
from safepark.host.processes.identity import is_alive, signal_process
from safepark.host.processes.ownership import Census, Ownership
from safepark.host.processes.table import Process, ProcessTable
from safepark.text import clip, command_line, shown

# Windows has none of these three: nothing is frozen there, and SIGTERM is a hard kill.
_STOP, _CONT = getattr(signal, "SIGSTOP", None), getattr(signal, "SIGCONT", None)
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_EMPTY_PASSES = 3
_BUSY_PASSES = 100
_FREEZE_SECONDS = 20
_KILL_ROUNDS = 5
_KILL_WAIT_SECONDS = 2


def describe(process: Process) -> str:
    return clip(command_line(process.argv), 300)


def find_owned(table: ProcessTable, ownership: Ownership) -> list[tuple[Process, str]] | None:
    """Return a look that signals nothing. Returns None if it found none, but one born meanwhile may have slipped by."""
    newest = table.newest_pid()
    found = list(Census(table, ownership).sweep())
    if found or (newest is not None and newest == table.newest_pid()):
        return found
    return None


def thaw(journal: Path) -> None:
    """Continue whatever a sweep that died had frozen."""
    with suppress(FileNotFoundError):
        for identity in journal.read_text().split("\n")[:-1]:
            if _CONT:
                signal_process(identity, _CONT)
        journal.unlink()


class Sweep:
    def __init__(self, table: ProcessTable, ownership: Ownership, journal: Path) -> None:
        self._table = table
        self._ownership = ownership
        self._journal = journal
        self._stopped: dict[str, Stopped] = {}
        self._lock_paths: set[str] = set()

    def run(self, grace_seconds: float) -> list[Stopped]:
        thaw(self._journal)
        try:
            frozen = self._freeze()
            if frozen:
                self._signal(frozen, signal.SIGTERM, "exited on SIGTERM")
                thaw(self._journal)
                _await_exit(frozen, grace_seconds)
                for _ in range(_KILL_ROUNDS):
                    frozen = self._freeze()
                    if not frozen:
                        break
                    self._signal(frozen, _KILL, "killed with SIGKILL")
                    _await_exit(frozen, _KILL_WAIT_SECONDS)
        finally:
            thaw(self._journal)
        self._check_freed()
        return list(self._stopped.values())

    def _freeze(self) -> list[str]:
        census = Census(self._table, self._ownership)
        frozen: list[tuple[Process, str]] = []
        give_up = time.monotonic() + _FREEZE_SECONDS
        private_folder(self._journal.parent)
        with open(self._journal, "ab", buffering=0, opener=private_opener) as journal:
            empty = still = 0
            # Passes that find nothing count for little while processes are being born, as a fork chain can dodge them.
            while still < _EMPTY_PASSES and empty < _BUSY_PASSES and time.monotonic() < give_up:
                newest, before = self._table.newest_pid(), len(frozen)
                frozen += _freeze_new(census, journal)
                empty, still = empty + 1, still + 1
                if len(frozen) > before:
                    empty = still = 0
                elif newest != self._table.newest_pid():
                    still = 0
                if frozen:
                    time.sleep(0.001)
        for process, why in frozen:
            self._note(process, why)
        return [process.identity for process, _ in frozen]

    def _note(self, process: Process, why: str) -> None:
        if process.identity in self._stopped:
            return
        self._ownership.remembered[process.identity] = why
        locks: set[str] = set()
        with suppress(PermissionError):
            locks = {
                use.path for use in self._table.file_uses(process.pid, os.path.isabs) if use.how == "holds a lock on"
            }
        self._lock_paths |= locks
        self._stopped[process.identity] = Stopped(
            pid=process.pid,
            command=describe(process),
            why=why,
            ended="exited by itself",
            ports=[PortOrLock(name=port) for port in sorted(self._table.ports(process.pid))[:20]],
            locks=[PortOrLock(name=shown(path)) for path in sorted(locks)[:20]],
        )

    def _signal(self, identities: Iterable[str], number: int, ending: str) -> None:
        for identity in identities:
            if signal_process(identity, number):
                self._stopped[identity].ended = ending

    def _check_freed(self) -> None:
        ports = set()
        if any(each.ports for each in self._stopped.values()):
            ports = self._table.ports_in_use()
        locked: set[str] = set()
        for pid in self._table.pids() if self._lock_paths else ():
            with suppress(PermissionError):
                file_uses = self._table.file_uses(pid, self._lock_paths.__contains__)
                locked |= {shown(use.path) for use in file_uses if use.how == "holds a lock on"}
        for identity, stopped in self._stopped.items():
            stopped.is_running = is_alive(identity)
            if stopped.is_running:
                stopped.ended = "still running"
            for each in stopped.ports + stopped.locks:
                each.free = each.name not in ports and each.name not in locked


def _freeze_new(census: Census, journal: BinaryIO) -> Iterator[tuple[Process, str]]:
    for process, why in census.sweep():
        journal.write(f"{process.identity}\n".encode())  # first, so that a crash cannot strand it
        if _STOP:
            signal_process(process.identity, _STOP)
        yield process, why


def _await_exit(identities: list[str], seconds: float) -> None:
    give_up = time.monotonic() + seconds
    for identity in identities:
        while is_alive(identity) and time.monotonic() < give_up:
            time.sleep(0.01)
