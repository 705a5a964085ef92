"""Masking credentials in text. Masking twice changes nothing more."""

from safepark.masking import forms, tokens

MASK = "***"


def mask(text: str) -> str:
    found = [*forms.secrets_in(text), *tokens.secrets_in(text)]
    hidden = sorted((start, end) for start, end in found if not text.startswith(MASK, start))
    if not hidden:
        return text
    parts: list[str] = []
    reached = 0
    for start, end in hidden:
        if start > reached or not parts:
            parts += [text[reached:start], MASK]
        reached = max(reached, end)
    return "".join(parts) + text[reached:]
