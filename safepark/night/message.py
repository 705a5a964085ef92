"""A task's commit message is in the person's own words, in the style of the project's history, with its evidence."""

import re
import textwrap
from collections.abc import Sequence

from safepark.core.model.proof import Proof
from safepark.text import name_some, printable

_WIDTH = 72
_CONVENTIONAL = re.compile(r"[a-z]+(?:\([^)]*\))?!?: ")
_TYPES = {
    "fix": r"fix|mend|repair|correct|handle|prevent|stop",
    "docs": r"document|.*\b(?:readme|docs|documentation|docstrings?|changelog)",
    "test": r"test|cover|(?:add|write) (?:\w+ )?tests?",
    "refactor": r"refactor|rename|move|extract|split|simplify|clean|tidy",
    "chore": r"bump|upgrade|pin",
}


def subject_of(title: str, history: Sequence[str] = (), has_fixed: bool = False) -> str:
    """`history` has the subjects of the project's latest commits."""
    subject = re.split(r"(?<=\w{3}[.!?])\s+(?=[A-Z])", printable(title))[0].rstrip(".:")
    if not _CONVENTIONAL.match(subject):
        is_conventional = _mostly([bool(_CONVENTIONAL.match(each)) for each in history])
        is_lower = _mostly([_CONVENTIONAL.sub("", each, count=1)[:1].islower() for each in history])
        if re.match(r"[A-Za-z][a-z]*(?: |$)", subject):  # A name from the code keeps its case.
            subject = (subject[0].lower() if is_lower else subject[0].upper()) + subject[1:]
        if is_conventional:
            kinds = (kind for kind, words in _TYPES.items() if re.match(rf"(?i)(?:{words})\b", title))
            subject = f"{next(kinds, 'fix' if has_fixed else 'feat')}: {subject}"
    short = textwrap.shorten(subject, _WIDTH, placeholder="...")
    return short if short != "..." else subject[: _WIDTH - 3] + short


def _mostly(votes: Sequence[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def message_of(title: str, text: str, proofs: Sequence[Proof], seals: Sequence[str], history: Sequence[str]) -> str:
    subject = subject_of(title, history, any(each.fixed for each in proofs))
    first, _, rest = text.partition("\n")
    body = rest if _words(subject).endswith(_words(first)) else text
    lines = [
        folded
        for line in body.strip("\n").splitlines()
        for folded in _folded(printable(line.expandtabs(4)).replace("[ ] ", "", 1))
    ]
    evidence = [folded for proof in proofs for folded in _folded(_evidence_of(proof))]
    parts = [subject, "\n".join(lines), "\n".join(evidence), "\n".join(f"Safepark-Seal: {each}" for each in seals)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _words(line: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", line.casefold()))


def _evidence_of(proof: Proof) -> str:
    shown = name_some([*proof.fixed, *proof.added], 3) if proof.by == "tests" else ""
    if proof.has_evidence:
        return f"Passes now, and fails without this change: {printable(shown or proof.gate)}."
    return f"Gate {proof.gate} finds nothing broken. No test shows the change."


def _folded(line: str) -> list[str]:
    return textwrap.wrap(line, _WIDTH, break_long_words=False, break_on_hyphens=False) or [""]
