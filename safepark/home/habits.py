"""Telling from the latest commands that an agent is going round in circles."""

from __future__ import annotations

import re

from safepark.home.journal import CUT, Command

_REPEATS = 3
_LONG_SLEEP_SECONDS = 60
_SLEEP_IN_A_LOOP_SECONDS = 5
_AS_A_COMMAND = r"""(?:^|(?<=[;&|(])|(?<=[;&|({] )|(?<=\bdo )|(?<=\bthen )|(?<=\belse )|(?<=c ["']))"""
_SLEEP = _AS_A_COMMAND + r"sleep (\d+(?:\.\d+)?)([smh]?)\b"
_LOOKERS = {"cat", "cd", "date", "echo", "find", "grep", "head", "ls", "pwd", "rg", "sleep", "stat", "tail", "wc"}
_GIT_LOOKERS = {"diff", "log", "show", "status"}


def repeats_of_the_last(commands: list[Command]) -> list[Command]:
    """Its last three runs, if nothing that could have changed a file came between them."""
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
