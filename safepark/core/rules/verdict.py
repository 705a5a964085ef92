"""These rules finish a run, and say when it is `proven`.

The outcome is the agent's word; the verdict is the server's.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Judged, Protection, Request, Run, Seal, Verdict
from safepark.core.model.scene import SavedWork
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.requests import raise_request
from safepark.text import name_some

Changes = Mapping[str, Protection]  # by gate, how its protected files differ now


def doubt_about(draft: Draft, judged: Judged) -> str | None:
    """Say why the run is not proven. Where only a person's acceptance is missing, they are asked for it."""
    flaw = judged.flaw or unknown_start(draft.run, judged.changes)
    if flaw:
        return flaw
    ask_for_acceptance(draft, judged.changes)
    return unaccepted_change(draft.run, judged.changes)


class Finish(NamedTuple):
    """This is all that the server has seen of a run's end. Every run that finishes does so through `record`."""

    outcome: str
    summary: str
    seals: Sequence[str]
    judged: Judged
    left_running: Sequence[str] = ()
    left_processes: list[str] | None = None
    work: SavedWork | None = None
    unsaved: str | None = None
    last_test: events.SeenCommand | None = None
    is_elsewhere: bool = False  # Its workspace is on another host, which has yet to look at it.

    def record(self, draft: Draft, by_server: bool = False) -> None:
        if self.work:
            draft.observe(events.WorkSaved(work=self.work.model_copy(update={"tally": None})))
        elif self.unsaved:
            draft.observe(events.WorkNotSaved(why=self.unsaved))
        doubt = doubt_about(draft, self.judged)
        finished = events.Finished(
            outcome=self.outcome,
            summary=self.summary,
            seals=list(self.seals),
            verdict=verdict_given(doubt),
            verdict_reason=doubt,
            left_running=list(self.left_running),
            left_processes=self.left_processes,
            tally=self.work.tally if self.work else None,
            judged=None if self.is_elsewhere else self.judged,
            last_test=self.last_test,
        )
        (draft.observe if by_server else draft.emit)(finished)
        if self.is_elsewhere:
            leave_to_its_host(draft, "list")
            leave_to_its_host(draft, "save")
            leave_to_its_host(draft, "judge")


def unknown_start(run: Run, now: Changes | None = None) -> str | None:
    """With nothing to compare them with, protected files cannot be shown to be unchanged."""
    for gate, protection in _protections(run, now):
        if not protection.start_known:
            why = f"gate {gate} protects files, and what the run began with is not known"
            if run.beginning and (digest := run.beginning.manifest):
                folder = "snapshots" if run.beginning.saved else "beginnings"
                return f"{why}: {folder}/{digest[:2]}/{digest[2:]} in the safepark home is missing or damaged"
            return f"{why}; start_run, `safepark run` and the hooks each note that"
    return None


def lacks_authority(seals: Sequence[Seal]) -> str | None:
    """Say why these seals are no proof, even if they verify. One from a gate that the user stands behind is enough."""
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
    return [(gate, protection) for gate, protection in _protections(run, now) if protection.key]


def _protections(run: Run, now: Changes | None) -> list[tuple[str, Protection]]:
    """Whichever seals the agent cites, each gate's latest has its say."""
    sealed = {seal.gate: seal.protection for seal in sorted(run.seals.values(), key=lambda seal: seal.seq)}
    return [(gate, each) for gate, each in (*sealed.items(), *(now or {}).items()) if each]


def acceptance_of(run: Run, protection: Protection | None) -> Request | None:
    key = protection and protection.key
    return next((each for each in reversed(run.requests.values()) if each.key == key), None)


def is_accepted(run: Run, key: str | None) -> bool:
    return any(each.key == key for each in run.requests_with("approved"))


def verdict_given(doubt: str | None) -> Verdict:
    if doubt:
        return "not_proven"
    return "proven"
