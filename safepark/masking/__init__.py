"""This package masks credentials in text. Masking twice changes nothing more."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from safepark.masking import forms, tokens
from safepark.masking.layers import Span, within_each_layer

MASK = "***"
_BEFORE_A_SCRIPT = re.compile(r"-[a-z]*c|/[cC]|(?i:-command)")
_NAME_ALONE = re.compile(r"(?:[\w.-]+[=:]|-\w)?")
_FOR_CREDENTIALS = re.compile(
    r"(?:^|/)(?:\.env(?!\.(?:example|sample|template|dist)$)[^/]*|[^/]*\.env|\.(?:npm|pypi|net)rc|credentials)$"
)


def mask(text: str) -> str:
    return _hidden(text, _secrets_in(text))


def masked_arguments(argv: Sequence[str]) -> list[str]:
    """They are masked before they are quoted. A secret goes on to its argument's end, unless that is a script."""
    masked = []
    found = zip(["", *argv], argv, _by_word(argv), _by_word(list(map(shlex.quote, argv))), strict=False)
    for before, argument, in_the_line, once_quoted in found:
        spans = [*in_the_line, *_secrets_in(argument), *((0, len(argument)) for start, _ in once_quoted if start == 0)]
        if not _BEFORE_A_SCRIPT.fullmatch(before):
            spans += [(start, len(argument)) for start, _ in spans if _NAME_ALONE.fullmatch(argument[: max(0, start)])]
        masked.append(_hidden(argument, [(max(0, start), end) for start, end in spans]))
    return masked


def _by_word(words: Sequence[str]) -> Iterator[list[Span]]:
    """Some secrets are known only by the words before them."""
    spans = _secrets_in(" ".join(words))
    for word, at in zip(words, accumulate((len(each) + 1 for each in words), initial=0), strict=False):
        yield [(start - at, end - at) for start, end in spans if start < at + len(word) and end > at]


def masked_source(path: str, text: str) -> str:
    """It keeps its lines. In code, `token=value` is usual, so only what looks like a key is masked there."""
    spans = _secrets_in(text, bool if _FOR_CREDENTIALS.search(path) else forms.looks_like_a_key)
    lines = re.compile(r"[^\n]+")
    return _hidden(text, [each.span() for span in spans for each in lines.finditer(text, *span)])


def _secrets_in(text: str, is_sure: Callable[[str], bool] = bool) -> list[Span]:
    def find(layer: str) -> Iterator[Span]:
        yield from tokens.secrets_in(layer)
        for start, end in forms.secrets_in(layer):
            if is_sure(layer[start:end]) and not layer.startswith(MASK, start):
                yield start, end

    return list(within_each_layer(text, find))


def _hidden(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    reached = 0
    for start, end in sorted(spans):
        if start > reached or not parts:
            parts += [text[reached:start], MASK]
        reached = max(reached, end)
    return "".join(parts) + text[reached:]
