"""Text often comes coloured, or quoted once more for a shell or for JSON. A secret is looked for under each layer."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]
Find = Callable[[str], Iterable[Span]]
_DEEPEST = 3
# In each pattern, the group is what the whole stands for.
_COLOUR = r"(?:\x1b|\\(?:x1b|u001b|033))(?:\[[0-?]*[ -/]*[@-~]|\(B)()"
_QUOTING = {"'\"'\"'": "'\"(')\"'", "'\\''": r"'\\(')'", "\\": r"""\\(["'\\/$`nt])"""}
_ESCAPES = {"n": "\n", "t": "\t"}


def within_each_layer(text: str, find: Find) -> Iterator[Span]:
    """The spans are those of the text as it is given."""
    if ("\x1b" in text or "\\" in text) and re.search(_COLOUR, text):
        return _under(_COLOUR, text, lambda plain: _quoted_or_not(plain, find, _DEEPEST))
    return _quoted_or_not(text, find, _DEEPEST)


def _quoted_or_not(text: str, find: Find, depth: int) -> Iterator[Span]:
    yield from find(text)
    for hint, pattern in _QUOTING.items() if depth else ():
        for line in re.finditer(r".+", text) if hint in text else ():
            if hint in line[0] and re.search(pattern, line[0]):
                spans = _under(pattern, line[0], lambda plain: _quoted_or_not(plain, find, depth - 1))
                yield from ((line.start() + start, line.start() + end) for start, end in spans)


def _under(pattern: str, text: str, find: Find) -> Iterator[Span]:
    places: list[int] = []  # Something was taken out at each of these places of the plain text.
    taken = [0]

    def take_out(found: re.Match[str]) -> str:
        places.append(found.start() - taken[-1])
        taken.append(taken[-1] + len(found[0]) - len(found[1]))
        return _ESCAPES.get(found[1], found[1])

    before = bisect_right if pattern == _COLOUR else bisect_left  # A colour stays, and an escape goes with its sign.
    for start, end in find(re.sub(pattern, take_out, text)):
        yield start + taken[before(places, start)], end + taken[bisect_left(places, end)]
