"""The rule for `proven`. The outcome is the agent's word; the verdict is the server's."""

from collections.abc import Sequence

from safepark.core.model import Request, Run, Seal, Verdict
from safepark.text import name_some


def lacks_authority(seals: Sequence[Seal]) -> str | None:
    """Why these seals are no proof, even if they verify. One from a gate that the user stands behind is enough."""
    if all(seal.authority == "allowed_pattern" for seal in seals):
        return "the agent chose the gate's command; only a gate that the user named or approved is proof"
    return None


def unaccepted_change(run: Run) -> str | None:
    """Whichever seals the agent cites, each gate's latest has its say."""
    for seal in {each.gate: each for each in run.latest_seals()}.values():
        acceptance = acceptance_of(run, seal)
        if seal.protection and seal.protection.key and not (acceptance and acceptance.status == "approved"):
            files = name_some([*seal.protection.changed, *seal.protection.removed])
            asked = f" ({acceptance.id} is {acceptance.status})" if acceptance else ""
            return f"gate {seal.gate} protects {files}, and no person has accepted the change{asked}"
    return None


def acceptance_of(run: Run, seal: Seal) -> Request | None:
    key = seal.protection and seal.protection.key
    return next((each for each in reversed(run.requests.values()) if each.key == key), None)


def verdict_given(doubt: str | None) -> Verdict:
    if doubt:
        return "not_proven"
    return "proven"
