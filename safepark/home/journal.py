"""The journal lists a conversation's shell commands, and shows when an agent goes round in circles.

It is masked and small, and stays outside the log.
"""

import re
import time
import zlib
from typing import NamedTuple

from safepark.home.activity import add_line, read_lines
from safepark.masking import mask

CUT = "…#"
_COMMAND_CHARACTERS = 500
_OUTPUT_CHARACTERS = 400
_REPEATS = 3
_LONG_SLEEP_SECONDS = 60
_SLEEP_IN_A_LOOP_SECONDS = 5
_AS_A_COMMAND = r"""(?:^|(?<=[;&|(])|(?<=[;&|({] )|(?<=\bdo )|(?<=\bthen )|(?<=\belse )|(?<=c ["']))"""
_SLEEP = _AS_A_COMMAND + r"sleep (\d+(?:\.\d+)?)([smh]?)\b"
_LOOKERS = {"cat", "cd", "date", "echo", "find", "grep", "head", "ls", "pwd", "rg", "sleep", "stat", "tail", "wc"}
_GIT_LOOKERS = {"diff", "log", "show", "status"}


class _Line(NamedTuple):
    what: str
    at: float
    command: str | None = None
    id: str | None = None
    code: int | None = None
    output: str = ""


class Command:
    def __init__(self, text: str, at: float, call_id: str, after_edit: bool) -> None:
        self.text = text
        self.at = at
        self.call_id = call_id
        self.after_edit = after_edit  # files may have changed since the command before
        self.has_ended = False
        self.code: int | None = None
        self.output = ""
        self.was_asked_about = False
        self.was_refused = False

    @property
    def has_failed(self) -> bool:
        return bool(self.code)

    def describe_ending(self) -> str:
        if self.was_refused:
            return "refused by the client"
        return "ending not seen" if self.code is None else f"exit {self.code}"


def as_kept(command: str) -> str:
    """Put it on one line. A long one is cut, and ends in a checksum, so that two that begin alike stay apart."""
    lines = mask(command[: 4 * _COMMAND_CHARACTERS].replace("\\\n", " ")).splitlines()
    text = " ; ".join(" ".join(line.split()) for line in lines if line.strip())
    if len(text) <= _COMMAND_CHARACTERS and len(command) <= 4 * _COMMAND_CHARACTERS:
        return text
    return f"{text[:_COMMAND_CHARACTERS]} {CUT}{zlib.crc32(command.encode(errors='replace')):08x}"


def note(home: str, key: str, what: str, command: str | None = None, **facts: object) -> None:
    """Note an `edit`, or that a command has `began`, `ended`, was `asked` about or was `refused`."""
    if command is not None:
        facts["command"] = as_kept(command)
    add_line(home, "journal", key, {"what": what, "at": time.time(), **facts})


def note_ending(home: str, key: str, command: str, call_id: str, code: int | None, output: str) -> None:
    tail = "" if code == 0 else mask(output[-4 * _OUTPUT_CHARACTERS :].strip())[-_OUTPUT_CHARACTERS:]
    note(home, key, "ended", command, id=call_id, code=code, output=tail)


def commands_of(home: str, key: str, last_bytes: int = 1 << 20) -> list[Command]:
    commands: list[Command] = []
    after_edit = False
    for line in read_lines(home, "journal", key, _Line, last_bytes):
        if line.command is None:
            after_edit = True
            continue
        command = None if line.what == "began" else _under_way(commands, line.command, line.id or "")
        if command is None:
            command, after_edit = Command(line.command, line.at, line.id or "", after_edit), False
            commands.append(command)
        command.was_asked_about |= line.what == "asked"
        command.was_refused |= line.what == "refused"
        if line.what == "ended":
            command.has_ended, command.code, command.output = True, line.code, line.output
    return commands


def _under_way(commands: list[Command], text: str, call_id: str) -> Command | None:
    for command in reversed(commands[-50:]):
        if not (command.has_ended or command.was_refused) and command.text == text and call_id in ("", command.call_id):
            return command
    return None


def complete(commands: list[Command], endings: dict[str, int | None]) -> None:
    """Fill in what only the client's transcript tells, by a call's id or its command. None stands for a refusal."""
    for command in commands:
        key = command.call_id or command.text
        if command.code is None and key in endings and not (command.has_ended and endings[key] is None):
            command.code, command.was_refused = endings[key], endings[key] is None


def repeats_of_the_last(commands: list[Command]) -> list[Command]:
    """Return its last three runs, if nothing that could have changed a file came between them."""
    last, runs = commands[-1], []
    for command in reversed(commands):
        if command.text == last.text:
            runs.append(command)
        elif not _only_looks(command.text):
            return []
        if len(runs) == _REPEATS:
            return runs
        if command.after_edit:
            return []
    return []


def all_failed(runs: list[Command]) -> bool:
    """Some clients tell the latest exit code only later. The same output as a failure's then counts as one."""
    last, *earlier = runs
    is_same = last.code is None and last.has_ended and last.output == earlier[0].output
    return all(each.has_failed for each in earlier) and (last.has_failed or is_same)


def _only_looks(text: str) -> bool:
    if ">" in text.replace("2>&1", "").replace(">/dev/null", "") or any(
        each in text for each in ("-delete", "-exec", CUT)
    ):
        return False
    parts = [part.split() for part in text.replace("2>&1", "").replace("&&", "|").replace(";", "|").split("|")]
    return all(words[0] in _LOOKERS or (words[0] == "git" and _GIT_LOOKERS & {*words[1:2]}) for words in parts if words)


def is_polling(commands: list[Command]) -> bool:
    """A short pause, as after starting a server, is no polling."""
    last = commands[-1].text
    if "sleep " not in last or not (found := re.search(_SLEEP, last)) or last.rstrip().endswith("&"):
        return False
    if "<<" in last[: found.start()]:  # a script that is being written
        return False
    seconds = float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)
    if seconds >= _LONG_SLEEP_SECONDS and not re.search(r"\b(?:nohup|setsid)\b", last):
        return True
    if seconds >= _SLEEP_IN_A_LOOP_SECONDS and re.search(r"\b(?:while|until|for)\b.*\bdo\b.*\bsleep\b", last):
        return True
    return _sleeps_between_the_same_looks(commands)


def _sleeps_between_the_same_looks(commands: list[Command]) -> bool:
    sleeps, looks = 0, set()
    for command in reversed(commands):
        look, count = re.subn(_SLEEP, "", command.text)
        sleeps += bool(count)
        looks.add(look.strip(" ;&"))
        if len(looks - {""}) > 1:
            return False
        if sleeps == _REPEATS:
            return True
        if command.after_edit:
            return False
    return False
