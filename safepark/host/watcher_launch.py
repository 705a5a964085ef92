"""The watcher is started on demand, one for each home and host."""

import asyncio
import logging
import os
import re
import signal
from pathlib import Path
from typing import NamedTuple

from safepark import __version__, markers
from safepark.home.files import read_hint, write_file
from safepark.home.locks import try_lock
from safepark.host.processes.commands import detach, own_module
from safepark.host.processes.identity import identify, is_alive, signal_process

logger = logging.getLogger(__name__)
_ANSWER_SECONDS = 15


class WatcherRecord(NamedTuple):
    """This is who the watcher is, or is about to be. Its lock, not this, is what keeps it single."""

    process: str
    version: str


def record_path(home: Path, host: str) -> Path:
    return home / f"watcher-{host}.json"


def write_record(home: Path, host: str, pid: int) -> None:
    write_file(record_path(home, host), WatcherRecord(identify(pid) or "", __version__)._asdict())


def running_watcher(home: Path, host: str) -> WatcherRecord | None:
    record = read_hint(record_path(home, host), WatcherRecord)
    return record if record and is_alive(record.process) else None


class _Folders(NamedTuple):
    folders: list[str]


async def unreadable_by_watcher(home: Path, host: str, folders: list[str]) -> list[str] | None:
    """Ask the running watcher, which under a service manager has other rights. Returns None if it does not answer."""
    question, answer = _mailbox(home, host)
    answer.unlink(missing_ok=True)
    write_file(question, _Folders(folders)._asdict())
    for _ in range(_ANSWER_SECONDS * 10):
        await asyncio.sleep(0.1)
        if answered := read_hint(answer, _Folders):
            return answered.folders
        if not running_watcher(home, host):
            break
    return None


def answer_about_folders(home: Path, host: str) -> None:
    question, answer = _mailbox(home, host)
    if asked := read_hint(question, _Folders):
        question.unlink(missing_ok=True)
        write_file(answer, _Folders([each for each in asked.folders if _is_closed(each)])._asdict())


def _mailbox(home: Path, host: str) -> tuple[Path, Path]:
    return home / f"watcher-{host}.question", home / f"watcher-{host}.answer"


def _is_closed(folder: str) -> bool:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


class Launcher:
    def __init__(self, home: Path, host: str) -> None:
        self._home = home
        self._host = host

    def ensure(self) -> None:
        """This never fails: what was committed stands, and the next server or command tries again."""
        try:
            if not self._is_current(running_watcher(self._home, self._host)):
                self._start()
        except OSError as error:
            logger.warning("The watcher could not be started: %s", error)

    def _start(self) -> None:
        turn = try_lock(self._home, f"start-watcher-{self._host}")
        if turn is None:
            return
        try:
            record = running_watcher(self._home, self._host)
            if self._is_current(record):
                return
            if record:
                signal_process(record.process, signal.SIGTERM)
            environment = markers.unmarked() | {"SAFEPARK_HOME": str(self._home), markers.BORROWED: "1"}
            process = detach(
                own_module("safepark.watcher"), self._home, self._home / "logs" / "watcher.log", environment
            )
            markers.set_limit_tag(process.pid, None)
            write_record(self._home, self._host, process.pid)
        finally:
            turn.release()

    @staticmethod
    def _is_current(record: WatcherRecord | None) -> bool:
        return record is not None and _release(record.version) >= _release(__version__)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
