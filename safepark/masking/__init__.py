"""This package masks credentials in text. Masking twice changes nothing more."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from safepark.masking import forms, tokens
from safepark.masking.layers import Span, within_each_layer

MASK = "***"
_BEFORE_A_SCRIPT = re.compile(r"-[a-z]*c|/[cC]|(?i:-command)")
_NAME_ALONE = re.compile(r"(?:[\w.-]+[=:]|-\w)?")
_FOR_CREDENTIALS = re.compile(
    r"(?:^|/)(?:\.env(?!\.(?:example|sample|template|dist)$)[^/]*|[^/]*\.env|\.(?:npm|pypi|net)rc|\.pgpass"
    r"|(?:\.git-)?credentials)$"
)
_IN_A_STORE = re.compile(r"(?m)(?:\bpassword[ \t]+(?!=)|^(?:[^:\s=]+:){4})(\S+)")
_LINE = re.compile(r"[^\n]+")
_STRETCH = re.compile(r"(?<![\w+/-])(?=[A-Za-z_+/-]*+\d)[\w+/-]{12,}")
_PRIVATE_KEY = re.compile(r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END |\Z)")
_AROUND = 200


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
    """A person reviews this, so it keeps its lines. In code, only a stretch that looks like a key is masked."""
    if _FOR_CREDENTIALS.search(path):
        spans = [*_secrets_in(text), *(found.span(1) for found in _IN_A_STORE.finditer(text))]
        return _hidden(text, [each.span() for span in spans for each in _LINE.finditer(text, *span)])
    spans, private_keys = list(tokens.secrets_in(text)), [found.span() for found in _PRIVATE_KEY.finditer(text)]
    for found in (each for each in _STRETCH.finditer(text) if _looks_like_a_key(each[0])):
        start, end = found.span()
        before = text[max(0, start - _AROUND) : start].rpartition("\n")[2]
        named = forms.secrets_in(before + text[start : end + _AROUND].partition("\n")[0])
        if any(first <= len(before) < last for first, last in named) or any(a <= start < b for a, b in private_keys):
            spans.append((start, end))
    return _hidden(text, spans)


def _looks_like_a_key(stretch: str) -> bool:
    """No name changes so often between letters and digits."""
    return len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", stretch)) >= 3


def _secrets_in(text: str) -> list[Span]:
    def find(layer: str) -> Iterator[Span]:
        for start, end in (*tokens.secrets_in(layer), *forms.secrets_in(layer)):
            if not layer.startswith(MASK, start):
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
