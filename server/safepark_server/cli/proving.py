"""`safepark prove`, and the options with which a command names its gates."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from safepark.checks.guard import require_person
from safepark.core.model.loop import LoopTerms
from safepark.core.model.proof import GateAuthority, LoopGate
from safepark.core.rules.verdict import joined_proof
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.records.document import Quoting, Section
from safepark.records.evidence import evidence_of, in_a_few_words, not_checked
from safepark.settings import PROJECT_GATE
from safepark.text import within
from safepark_server.cli.common import AsJson, with_engine
from safepark_server.cli.output import print_json, print_report, progress

Gates = Annotated[
    list[str] | None,
    typer.Option(
        "--gate",
        metavar="G",
        help="What the work must pass: `tests` for the project's own, a gate in the settings, or a command line. "
        "It can be repeated.",
    ),
]
Network = Annotated[bool, typer.Option("--network", help="Let the gates reach the network.")]


async def terms_with_gates(engine: Engine, gates: list[str], network: bool, proves_anyway: bool = False) -> LoopTerms:
    """A command line is a person's word only if no agent has typed it."""
    if not all(each.strip() for each in gates):
        raise invalid("--gate", "it is empty")
    if network:
        await require_person(engine, "run --network")
    authority: GateAuthority = "command_line" if proves_anyway else "allowed_pattern"
    with suppress(Refusal):
        if gates and await require_person(engine, "run --gate"):
            authority = "command_line"
    listed = [LoopGate(name=each, authority=authority) for each in dict.fromkeys(gates)]
    return LoopTerms(max_attempts=1, gate=gates[0] if gates else None, gates=listed or None, network=network or None)


@with_engine
async def prove_command(
    engine: Engine,
    since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="The branch or commit that the work began from. Default: the main branch."),
    ] = None,
    gate: Gates = None,
    network: Network = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown that is fit for a pull request.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Prove the working tree against a commit, with no agent. Exits 0 if it is proven or unbroken, and 1 if not."""
    from safepark.proof.prove import prove_working_tree

    if markdown and as_json:
        raise invalid("--markdown", "give it or --json, and not both")
    terms = await terms_with_gates(engine, gate or [PROJECT_GATE], network, proves_anyway=True)
    with progress("Proving"):
        verdict, reason, commit, trials = await prove_working_tree(engine, os.path.realpath(os.getcwd()), since, terms)
    proofs = [each.proof for each in trials]
    if as_json:
        output = "\n".join(each.output for each in trials if each.proof.failure) or None
        print_json(
            {
                "verdict": verdict,
                "verdict_reason": reason,
                "since": commit,
                "proof": joined_proof(proofs),
                "output": output,
            }
        )
        return int(verdict == "not_proven")
    said = [Quoting(each.proof.title, each.output.splitlines()) for each in trials if each.proof.failure]
    said += [Quoting(name, remark.splitlines()) for proof in proofs for name, remark in proof.remarks.items()]
    diffs = [Quoting(path, diff.splitlines()) for proof in proofs for path, diff in proof.diffs.items()]
    sections = [
        Section("Evidence", evidence_of(proofs)),
        Section("What failed", said),
        Section("Changes to the tests", diffs),
        Section("Not checked", not_checked(proofs) if verdict != "not_proven" else []),
    ]
    headline = f"It is {verdict.replace('_', ' ')}{within(': ', reason or in_a_few_words(proofs))}."
    print_report(f"The work since {commit[:12]}", [headline], sections, markdown)
    return int(verdict == "not_proven")
