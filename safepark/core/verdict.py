"""The rule for `proven`. The outcome is the agent's word; the verdict is the server's."""

from collections.abc import Sequence

from safepark.core.model import Seal, Verdict


def lacks_authority(seals: Sequence[Seal]) -> str | None:
    """Why these seals are no proof, even if they verify. One from a gate that the user stands behind is enough."""
    if all(seal.authority == "allowed_pattern" for seal in seals):
        return "the agent chose the gate's command; only a gate that the user named or approved is proof"
    return None


def verdict_given(doubt: str | None) -> Verdict:
    if doubt:
        return "not_proven"
    return "proven"
