"""Keeping text as text: credentials masked, and nothing that a terminal or Markdown would act on."""

import os
import re
import shlex
from collections.abc import Sequence

MASK = "***"
_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|api[_-]?key|access[_-]?key|private[_-]?key|credentials?|signature)"
_VALUE = r"""(?:"[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s"'&]+)"""
_SECRETS = re.compile(
    "|".join(
        [
            r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)",
            r"(https?://)[\w-]{20,500}(?=@)",
            rf"({_SECRET_WORD}(?:_key)?=){_VALUE}",
            rf"([?&](?:key|sig|auth)=){_VALUE}",
            rf"(--[\w-]{{0,30}}{_SECRET_WORD} +)(?!-){_VALUE}",
            rf"""({_SECRET_WORD}": *")[^"\n]+""",
            r"""((?:authorization|x-api-key|private-token): *(?:bearer |basic |token )?)[^\s"']{8,}""",
            r"(\bbearer )[\w.~+/=-]{16,}",
            r"""((?:\s-u|--user) +['"]?[\w.@-]{1,100}:)(?!\d+\s)[^\s"']+""",
            r"()\b(?-i:gh[pousr]_\w{20,}|github_pat_\w{20,}|sk-[\w-]{20,}|xox[abprs]-[\w-]{10,}|AKIA[A-Z0-9]{16})",
            r"()\bsafepark_(?:agent|operator|waiter|login|session)_[\w-]{40,}",
        ]
    ),
    re.IGNORECASE,
)
_MAY_HOLD_SECRET = re.compile(r"[:=_-]|[Bb][Ee][Aa][Rr]|AKIA")  # far quicker, and true of every form above
# Control characters, and the invisible ones that reorder or hide what a person reads.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]")
_MARKUP = re.compile(r"\\(?=[^\w\s])|<(?=[A-Za-z/!?])|(?<=\])[(\[:]|^[#>=]|^[-+*](?=[-* ])|^(?:`(?=``)|~(?=~~))")


def mask(text: str) -> str:
    if not _MAY_HOLD_SECRET.search(text):
        return text
    return _SECRETS.sub(lambda found: f"{found[found.lastindex or 0]}{MASK}", text)


def command_line(argv: Sequence[str]) -> str:
    """An argv as a person would type it, fit for the log."""
    return mask(shown(shlex.join(argv)))


def shown(name: str) -> str:
    """A name from the operating system, which may be any bytes, as valid Unicode."""
    return os.fsencode(name).decode(errors="backslashreplace")


def outside_text(text: str | None) -> str | None:
    """A note from a command line or form, fit for the log."""
    if not text:
        return None
    return clip(mask(shown(text.strip())), 2000) or None


def clip(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return text[: max(0, width - 1)] + "…"


def printable(text: str) -> str:
    """One line, with every control character spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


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
