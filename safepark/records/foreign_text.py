"""An agent's text, for places that act on what it holds: chats, and pull requests."""

import re

from safepark.text import printable

# Chats share no way to escape, so their special characters give way to ones that look alike.
_LOOK_ALIKES = str.maketrans(
    {
        **{"<": "\u2039", ">": "\u203a", "@": "\uff20", "*": "\u2217", "~": "\u223c", "`": "\u02cb"},
        **{"|": "\u2223", "[": "\uff3b", "]": "\uff3d", "\\": "\u2216", "#": "\uff03"},
    }
)
_DEFUSED_BY_PLACE = {
    re.compile(r"(?<![^\W_])_|_(?![^\W_])"): "\uff3f",  # within a word it starts no emphasis
    re.compile(r":(?=//)|(?<=mailto):|(?<=\btel):", re.IGNORECASE): "\u2236",
    re.compile(r"(?<=\w)\.(?=[^\W\d_]{2}|\d+\.\d+\.\d)"): "\u00b7",  # a bare name such as example.com becomes a link
    re.compile(r"&(?=#?\w+;|\uff03)"): "\uff06",
}
# What a code host turns into a mention, a link, or the closing of an issue, whatever is escaped in it.
_LIVE_WORD = re.compile(r"(\S*(?:@|#\d|GH-\d|://|www\.|:[a-z][\w+-]*:)\S*)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#=+-]|(?<=^\d)[.)]")


def for_chat(text: str) -> str:
    """One line that cannot mention, link or format."""
    line = printable(" ".join(text.split())).translate(_LOOK_ALIKES)
    for special, look_alike in _DEFUSED_BY_PLACE.items():
        line = special.sub(look_alike, line)
    return line


def for_pull_request(text: str) -> str:
    """One line of Markdown that cannot mention, link, close an issue or format."""
    pieces = _LIVE_WORD.split(printable(" ".join(text.split())))
    return "".join(
        code_span(piece) if number % 2 else _MARKUP.sub(r"\\\g<0>", piece) for number, piece in enumerate(pieces)
    )


def code_span(text: str) -> str:
    ticks = backticks_around(text, 1)
    space = " " if "`" in text else ""
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def backticks_around(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
