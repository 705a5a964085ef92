"""The rule for `proven`. The outcome is the agent's word; the verdict is the server's."""

from collections.abc import Mapping, Sequence

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Protection, Request, Run, Seal, Verdict
from safepark.core.rules.requests import raise_request
from safepark.text import name_some

Changes = Mapping[str, Protection]  # by gate, how its protected files differ now


def lacks_authority(seals: Sequence[Seal]) -> str | None:
    """Why these seals are no proof, even if they verify. One from a gate that the user stands behind is enough."""
    if all(seal.authority == "allowed_pattern" for seal in seals):
        return "the agent chose the gate's command; only a gate that the user named or approved is proof"
    return None


def unaccepted_change(run: Run, now: Changes | None = None) -> str | None:
    for gate, protection in _to_accept(run, now):
        acceptance = acceptance_of(run, protection)
        if not (acceptance and acceptance.status == "approved"):
            files = name_some([*protection.changed, *protection.removed])
            asked = f" ({acceptance.id} is {acceptance.status}){acceptance.their_words}" if acceptance else ""
            return f"gate {gate} protects {files}, and no person has accepted the change{asked}"
    return None


def ask_for_acceptance(draft: Draft, now: Changes | None = None) -> None:
    """A request about an earlier state of the files has nothing left to accept."""
    changes = _to_accept(draft.run, now)
    keys = {protection.key for _, protection in changes}
    for request in draft.run.requests_with("pending"):
        if request.kind == "change" and request.key not in keys:
            draft.observe(events.RequestWithdrawn(request_id=request.id))
    for gate, protection in changes:
        question = f"Gate {gate} is no longer on the same terms. {protection.describe()} Do you accept that?"
        listed = protection.model_dump(include={"changed", "removed", "added", "unlisted"}, exclude_defaults=True)
        raise_request(draft, "change", question, {"gate": gate, **listed}, key=protection.key)


def _to_accept(run: Run, now: Changes | None) -> list[tuple[str, Protection]]:
    """Whichever seals the agent cites, each gate's latest has its say."""
    sealed = {seal.gate: seal.protection for seal in sorted(run.seals.values(), key=lambda seal: seal.seq)}
    return [(gate, each) for gate, each in (*sealed.items(), *(now or {}).items()) if each and each.key]


def acceptance_of(run: Run, protection: Protection | None) -> Request | None:
    key = protection and protection.key
    return next((each for each in reversed(run.requests.values()) if each.key == key), None)


def is_accepted(run: Run, key: str | None) -> bool:
    return any(each.key == key for each in run.requests_with("approved"))


def verdict_given(doubt: str | None) -> Verdict:
    if doubt:
        return "not_proven"
    return "proven"
