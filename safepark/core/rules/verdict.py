"""These rules finish a run, and say when it is `proven`.

The outcome is the agent's word; the verdict is the server's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.proof import LISTS, Proof, Verdict
from safepark.core.model.run import Judged, Run, Seal
from safepark.core.model.scene import SavedWork
from safepark.core.rules.acceptance import Changes, Unaccepted, ask_for_acceptance, protections_of
from safepark.core.rules.host_tasks import leave_to_its_host

NOTHING_CHANGED = "nothing has changed, and no test that failed at the start is shown to be fixed"


def verdict_of(proofs: Sequence[Proof], is_reviewed: bool = False) -> tuple[Verdict, str | None]:
    """Return it with its reason, for gates that have passed with a whole roll call."""
    if is_reviewed or any(proof.has_evidence for proof in proofs):
        return "proven", None
    if any(proof.has_changed for proof in proofs):
        return "unbroken", "no test shows the change"
    return "not_proven", NOTHING_CHANGED


def verdict_of_one(proof: Proof) -> Verdict:
    """This is what one gate shows by itself, with no person's acceptance."""
    return "not_proven" if proof.failure or proof.key or not proof.start else verdict_of([proof])[0]


def give_verdict(draft: Draft, judged: Judged, agents_words: str | None) -> tuple[Verdict, str | None]:
    """Where only a person's acceptance is missing, they are asked for it."""
    if flaw := judged.flaw or unknown_start(draft.run, judged.changes):
        return "not_proven", flaw
    ask_for_acceptance(draft, judged.changes, agents_words)
    if doubt := Unaccepted(draft.run, judged.changes).doubt():
        return "not_proven", doubt
    seals = [draft.run.seals[seal_id] for seal_id in judged.seals]
    return verdict_of([seal.proof for seal in seals if seal.proof], any(seal.authority == "person" for seal in seals))


def joined_proof(proofs: Sequence[Proof]) -> dict[str, Any] | None:
    """Return what several gates show together. `gates` has each one's own."""
    if len(proofs) < 2:
        return proofs[0].public() if proofs else None
    told = [proof.public() for proof in proofs]
    joined: dict[str, Any] = {name: [test for each in told for test in each[name]] for name in LISTS}
    counted = dict.fromkeys(name for proof in proofs for name in proof.counts)
    return joined | {
        "counts": {name: sum(each["counts"].get(name, 0) for each in told) for name in counted},
        "by": "tests" if any(proof.by == "tests" for proof in proofs) else "exit_code",
        "sandbox": "none" if any(proof.sandbox == "none" for proof in proofs) else proofs[0].sandbox,
        "gates": told,
    }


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
        verdict, reason = give_verdict(draft, self.judged, self.summary if draft.actor.kind == "agent" else None)
        finished = events.Finished(
            outcome=self.outcome,
            summary=self.summary,
            seals=list(self.seals),
            verdict=verdict,
            verdict_reason=reason,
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
    """With nothing to hold the work against, neither a test nor a protected file can be shown to be as it was."""
    is_known = all(each.start_known for _, each in protections_of(run, now))
    if is_known and all(proof.start for proof in run.proofs.values()):
        return None
    why = "what the run began with is not known"
    if run.beginning and (digest := run.beginning.manifest):
        folder = "snapshots" if run.beginning.saved else "beginnings"
        return f"{why}: {folder}/{digest[:2]}/{digest[2:]} in the safepark home is missing or damaged"
    return f"{why}; start_run, `safepark run` and the hooks each note that"


def lacks_authority(seals: Sequence[Seal]) -> str | None:
    """Say why these seals are no proof, even if they verify. One from a gate that the user stands behind is enough."""
    if all(seal.authority == "allowed_pattern" for seal in seals):
        return "the agent chose the gate's command; only a gate that the user named or approved is proof"
    return None
