"""The journal of a conversation's shell commands: masked, small, and outside the log."""

from __future__ import annotations

import time

from safepark.home.lines import add_line, read_lines
from safepark.masking import mask

CUT = "…#"
_COMMAND_CHARACTERS = 500
_OUTPUT_CHARACTERS = 400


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
    """On one line. A long one is cut, and ends in a checksum, so that two that begin alike stay apart."""
    lines = mask(command[: 4 * _COMMAND_CHARACTERS].replace("\\\n", " ")).splitlines()
    text = " ; ".join(" ".join(line.split()) for line in lines if line.strip())
    if len(text) <= _COMMAND_CHARACTERS and len(command) <= 4 * _COMMAND_CHARACTERS:
        return text
    import zlib

    return f"{text[:_COMMAND_CHARACTERS]} {CUT}{zlib.crc32(command.encode(errors='replace')):08x}"


def note(home: str, key: str, what: str, command: str | None = None, **facts: object) -> None:
    """`began`, `ended`, `asked` or `refused` of a command; or `edit`."""
    if command is not None:
        facts["command"] = as_kept(command)
    add_line(home, "journal", key, {"what": what, "at": time.time(), **facts})


def note_ending(home: str, key: str, command: str, call_id: str, code: int | None, output: str) -> None:
    tail = "" if code == 0 else mask(output[-4 * _OUTPUT_CHARACTERS :].strip())[-_OUTPUT_CHARACTERS:]
    note(home, key, "ended", command, id=call_id, code=code, output=tail)


def commands_of(home: str, key: str, last_bytes: int = 1 << 20) -> list[Command]:
    commands: list[Command] = []
    after_edit = False
    for line in read_lines(home, "journal", key, last_bytes):
        if "command" not in line:
            after_edit = True
            continue
        call_id, what = line.get("id") or "", line["what"]
        command = None if what == "began" else _under_way(commands, line["command"], call_id)
        if command is None:
            command, after_edit = Command(line["command"], line["at"], call_id, after_edit), False
            commands.append(command)
        command.was_asked_about |= what == "asked"
        command.was_refused |= what == "refused"
        if what == "ended":
            command.has_ended, command.code, command.output = True, line["code"], line["output"]
    return commands


def _under_way(commands: list[Command], text: str, call_id: str) -> Command | None:
    for command in reversed(commands[-50:]):
        if not (command.has_ended or command.was_refused) and command.text == text and call_id in ("", command.call_id):
            return command
    return None


def complete(commands: list[Command], endings: dict[str, int | None]) -> None:
    """With what only the client's transcript tells, by a call's id or its command. None stands for a refusal."""
    for command in commands:
        key = command.call_id or command.text
        if command.code is None and key in endings and not (command.has_ended and endings[key] is None):
            command.code, command.was_refused = endings[key], endings[key] is None
