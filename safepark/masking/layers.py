"""Text often comes coloured, or quoted once more for a shell or for JSON. A secret is looked for under each layer."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]
Find = Callable[[str], Iterable[Span]]
_DEEPEST = 3
# In each pattern, the one group that matches is what the rest stands for.
_COLOUR = r"(?:\x1b|\\(?:x1b|u001b|033))\[[0-?]*[ -/]*[@-~]()"
_QUOTING = {"'\"'\"'": r"""'"(')"'""", "'\\''": r"'\\(')'", "\\": r"""\\(["'\\/$`])"""}


def within_each_layer(text: str, find: Find) -> Iterator[Span]:
    """The spans are those of the text as it is given."""
    if "[" in text and ("\x1b" in text or "\\" in text) and re.search(_COLOUR, text):
        return _under(_COLOUR, text, lambda plain: _quoted_or_not(plain, find, _DEEPEST))
    return _quoted_or_not(text, find, _DEEPEST)


def _quoted_or_not(text: str, find: Find, depth: int) -> Iterator[Span]:
    yield from find(text)
    for hint, pattern in _QUOTING.items() if depth else ():
        if hint in text and re.search(pattern, text):
            yield from _under(pattern, text, lambda plain: _quoted_or_not(plain, find, depth - 1))


def _under(pattern: str, text: str, find: Find) -> Iterator[Span]:
    places: list[int] = []  # Something was taken out at each of these places of the plain text.
    taken = [0]

    def take_out(found: re.Match[str]) -> str:
        places.append(found.start() - taken[-1])
        taken.append(taken[-1] + len(found[0]) - len(found[1]))
        return found[1]

    for start, end in find(re.sub(pattern, take_out, text)):
        before = (
            bisect_right if pattern == _COLOUR else bisect_left
        )  # A colour stays, and an escape goes with its sign.
        yield start + taken[before(places, start)], end + taken[bisect_left(places, end)]
