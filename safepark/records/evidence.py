"""This module words what a proof has shown, and what it has not."""

from collections.abc import Iterator, Mapping, Sequence

from safepark.core.model.proof import Proof
from safepark.text import counted, within

_LABELS = {
    "fixed": "Fixed",
    "added": "Added or changed, and failing on the old code",
    "broken": "Broken",
    "still_failing": "Still failing",
    "already_red": "Still red, as when the night began",
    "missing": "Gone, skipped or not reported",
    "replaced": "Renamed or replaced, and passing as you wrote them",
    "patched": "Edited among the installed dependencies",
    "flaky": "Flaky, so neither evidence nor blame",
    "no_evidence": "Added, but passing on the old code too",
}
_NAMED = 10


def evidence_of(proofs: Sequence[Proof]) -> list[str]:
    return [line for proof in proofs for line in _lines_of(proof)]


def _lines_of(proof: Proof) -> Iterator[str]:
    counts = proof.counts
    for name, label in _LABELS.items():
        if names := getattr(proof, name)[:_NAMED]:
            where = proof.whole_lists or "--json"
            rest = within(", and ", counts[name] - len(names), f" more in {where}")
            yield f"{label} ({counts[name]}): {', '.join(names)}{rest}"
    if counts.get("hidden"):
        yield "Hidden tests ({hidden}): {hidden_fixed} fixed, {hidden_failing} failing.".format_map(counts)
    place = "with no sandbox" if proof.sandbox == "none" else f"in a {proof.sandbox} sandbox"
    place += " with the network" * (proof.network and proof.sandbox != "none")
    passed = counts.get("tests", 0) - counts.get("already_red", 0)
    ending = proof.failure or ("passed" + within(" ", passed and counted(passed, "test")))
    yield f"{proof.title} ran on a clean copy, {place}, and {ending}."


def in_a_few_words(proofs: Sequence[Proof]) -> str:
    totals = {name: sum(each.counts.get(name, 0) for each in proofs) for name in ("fixed", "added", "hidden_fixed")}
    if all(each.by == "exit_code" for each in proofs):
        return "the gate fails on the old code, and passes now" if any(totals.values()) else ""
    parts = [
        within("", totals["fixed"] and counted(totals["fixed"], "test"), " fixed"),
        within("", totals["hidden_fixed"] and counted(totals["hidden_fixed"], "hidden test"), " fixed"),
        within("", totals["added"] and counted(totals["added"], "test"), " added, failing on the old code"),
    ]
    return ", ".join(filter(None, parts))


def not_checked(
    proofs: Sequence[Proof], done_when: Sequence[str] = (), open_boxes: Mapping[str, int] | None = None
) -> list[str]:
    lines = [f"Done when, in words: {each}" for each in done_when]
    lines += [f"{name} still has {count} open box{'es' * (count > 1)}." for name, count in (open_boxes or {}).items()]
    lines += [
        f"{proof.title} reports no tests by name, so it was judged by its exit code."
        for proof in proofs
        if proof.by == "exit_code"
    ]
    if any(proof.already_red for proof in proofs):
        lines.append("Whatever a gate runs only once all its tests pass, since some were red from the start.")
    if proofs and not any(proof.counts.get("hidden") for proof in proofs):
        lines.append("Whether the code special-cases the tests' inputs. Only hidden tests, or your review, can tell.")
    return lines
