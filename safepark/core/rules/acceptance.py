"""A person is asked about an original test that no longer passes or a protected file, all in one request."""

from collections.abc import Mapping
from typing import Any

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.proof import Proof
from safepark.core.model.run import Protection, Request, Run
from safepark.core.rules.requests import raise_request
from safepark.text import name_some

Changes = Mapping[str, Protection]  # by gate, how its protected files differ now


def protections_of(run: Run, now: Changes | None) -> list[tuple[str, Protection]]:
    """Whichever seals the agent cites, each gate's latest has its say."""
    sealed = {seal.gate: seal.protection for seal in sorted(run.seals.values(), key=lambda seal: seal.seq)}
    return [(gate, each) for gate, each in {**sealed, **(now or {})}.items() if each]


def acceptance_of(run: Run, key: str | None) -> Request | None:
    return next((each for each in reversed(run.requests.values()) if key in each.keys), None)


def is_accepted(run: Run, key: str | None) -> bool:
    return any(key in each.keys for each in run.requests_with("approved"))


class Unaccepted:
    """This is all that a person has yet to accept of a run's work."""

    def __init__(self, run: Run, now: Changes | None = None) -> None:
        self._run = run
        self.proofs = [each for each in run.proofs.values() if each.key and not is_accepted(run, each.key)]
        self.protections = {
            gate: each for gate, each in protections_of(run, now) if each.key and not is_accepted(run, each.key)
        }
        self.keys = sorted(
            {each.key or "" for each in self.proofs} | {each.key or "" for each in self.protections.values()}
        )

    @property
    def request(self) -> Request | None:
        return next((each for each in reversed(self._run.requests.values()) if each.keys == self.keys), None)

    @property
    def clauses(self) -> list[str]:
        found = [clause for proof in self.proofs for clause in shortfall_of(proof)]
        found += [f"gate {gate} protects {name_some(each.paths)}" for gate, each in self.protections.items()]
        return list(dict.fromkeys(found))

    def doubt(self) -> str | None:
        if not self.keys:
            return None
        request = self.request
        asked = f" ({request.id} is {request.status}){request.their_words}" if request else ""
        return f"{'; '.join(self.clauses)}, and no person has accepted the change{asked}"

    def question(self) -> str:
        sentences = []
        if blamed := list(dict.fromkeys(name for proof in self.proofs for name in proof.blamed)):
            count = max(len(blamed), *(proof.counts.get("blamed", 0) for proof in self.proofs))
            how = "no longer passes or is gone" if count == 1 else "no longer pass or are gone"
            sentences.append(f"The agent changed your tests. {count} of them {how}: {_some(blamed, count)}.")
        if patched := [path for proof in self.proofs for path in proof.patched]:
            sentences.append(f"The agent edited installed dependencies, which no commit has: {name_some(patched, 3)}.")
        if paths := list(dict.fromkeys(path for each in self.protections.values() for path in each.paths)):
            sentences.append(f"The agent changed files that you protect: {name_some(paths)}.")
        return " ".join([*sentences, "Do you accept that?"])

    def subject(self, reason: str | None) -> dict[str, Any]:
        subject: dict[str, Any] = {"gate": [*(each.gate for each in self.proofs), *self.protections][0]}
        for name in ("changed", "removed", "added"):
            subject[name] = list(
                dict.fromkeys(path for each in self.protections.values() for path in getattr(each, name))
            )
        subject["unlisted"] = max([0, *(each.unlisted for each in self.protections.values())])
        subject["tests"] = {name: proof.remarks.get(name, "") for proof in self.proofs for name in proof.blamed}
        subject["patched"] = [path for proof in self.proofs for path in proof.patched]
        subject["whole_lists"] = [proof.whole_lists for proof in self.proofs if proof.whole_lists]
        subject["diffs"] = {path: diff for proof in self.proofs for path, diff in proof.diffs.items()}
        return {name: value for name, value in (subject | {"reason": reason}).items() if value}


def shortfall_of(proof: Proof) -> list[str]:
    """Say why its roll call is short."""
    failing = [name for name in (*proof.broken, *proof.still_failing) if name not in proof.missing]
    failures = max(len(failing), proof.counts.get("blamed", 0) - proof.counts.get("missing", 0))
    lists = {
        "the original tests fail on the new code": (failing, failures),
        "original tests are gone, skipped or not reported": (proof.missing, proof.counts.get("missing", 0)),
        "installed dependencies were edited": (proof.patched, proof.counts.get("patched", 0)),
    }
    return [f"{what}: {_some(names, count)}" for what, (names, count) in lists.items() if names]


def _some(names: list[str], count: int) -> str:
    return ", ".join(names[:10]) + (f" and {count - len(names[:10])} more" if count > len(names[:10]) else "")


def withdraw_what_is_past(draft: Draft, now: Changes | None = None) -> None:
    """A request about an earlier state of the files has nothing left to accept."""
    keys = Unaccepted(draft.run, now).keys
    for request in draft.run.requests_with("pending"):
        if request.kind == "change" and request.keys != keys:
            draft.observe(events.RequestWithdrawn(request_id=request.id))


def ask_for_acceptance(draft: Draft, now: Changes | None = None, reason: str | None = None) -> None:
    """`reason` is what the agent has said for it."""
    withdraw_what_is_past(draft, now)
    unaccepted = Unaccepted(draft.run, now)
    if unaccepted.keys:
        raise_request(draft, "change", unaccepted.question(), unaccepted.subject(reason), key=" ".join(unaccepted.keys))
