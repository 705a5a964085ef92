"""Tokens that are known by their own shape. The patterns in tokens.json are CredSweeper's."""

import json
import os
import re
from collections.abc import Iterator
from functools import cache

_LONG_WORD = re.compile(r"\S{15,}")


def secrets_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each begins and ends."""
    words = " ".join(_LONG_WORD.findall(text))
    if not words:
        return
    for pattern in {pattern for hint, pattern in _hinted_patterns() if hint in words}:
        for found in re.finditer(pattern, text):
            yield found.span("value")


@cache
def _hinted_patterns() -> list[tuple[str, str]]:
    """A pattern is compiled only once a text holds its hint, such as `glpat-`."""
    with open(os.path.join(os.path.dirname(__file__), "tokens.json"), "rb") as file:
        rules = json.load(file)["rules"]
    return [(hint, f"(?<![0-9A-Za-z]){rule['pattern']}") for rule in rules for hint in rule["hints"]]
