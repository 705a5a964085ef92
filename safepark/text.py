"""Keeping text as text: credentials masked, and nothing that a terminal or Markdown would act on."""

import os
import re
import shlex
from collections.abc import Sequence

from safepark.masking import MASK as MASK
from safepark.masking import mask as mask
from safepark.masking import masked_arguments as masked_arguments

NOTE_CHARACTERS = 2000
# Control characters, and the invisible ones that reorder or hide what a person reads. The joiners and the first
# variation selectors stay, since emoji and several scripts are written with them.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\u3164"
    "\ud800-\udfff\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_CONTROL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_MARKUP = re.compile(r"\\(?=[^\w\s])|<(?=[A-Za-z/!?])|(?<=\])[(\[:]|^[#>=]|^[-+*](?=[-* ])|^(?:`(?=``)|~(?=~~))")


def command_line(argv: Sequence[str]) -> str:
    """An argv as a person would type it, fit for the log."""
    masked = masked_arguments(list(map(shown, argv)))
    return " ".join(
        each if shlex.quote(plain := each.replace(MASK, "x")) == plain else shlex.quote(each) for each in masked
    )


def shown(name: str) -> str:
    """A name from the operating system, which may be any bytes, as valid Unicode."""
    return os.fsencode(name).decode(errors="backslashreplace")


def outside_text(text: str | None) -> str | None:
    """A note from a command line or form, fit for the log."""
    if not text:
        return None
    return clip(mask(shown(text.strip())), NOTE_CHARACTERS) or None


def clip(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return text[: max(0, width - 1)] + "…"


def printable(text: str) -> str:
    """One line, with every control character spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def plain_text(output: str) -> str:
    """A program's output without its colours, and with only the last state of a line that was redrawn."""
    lines = _CONTROL_CODES.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def inline(text: str) -> str:
    """One line of Markdown that cannot open a heading, link, image, fence or HTML tag."""
    return _MARKUP.sub(lambda found: "\\" + found[0], printable(" ".join(text.split())))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def within(before: str, text: object, after: str = "") -> str:
    """An optional part of a sentence: nothing where there is no text."""
    if not text:
        return ""
    return f"{before}{text}{after}"


def name_some(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def as_a_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
