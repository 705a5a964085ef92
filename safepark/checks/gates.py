"""This module finds a gate and its authority, and says whether the files that it protects have changed."""

from collections.abc import Sequence
from typing import NamedTuple

from safepark.canonical import fingerprint
from safepark.checks.permits import Permit, Unpermitted, permit_command
from safepark.core.model.run import Actor, GateAuthority, Protection, Run
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.host.snapshots.compare import Snapshot
from safepark.remedies import Remedy
from safepark.text import command_line, name_some


class Gate(NamedTuple):
    name: str
    authority: GateAuthority
    argv: Sequence[str] | None = None  # None for a person's review
    timeout: float = 0
    protect: Sequence[str] = ()


async def choose_gate(engine: Engine, run: Run, name: str, command: Sequence[str] | None) -> Gate:
    settings = engine.settings_for(run)
    named = settings.gates.get(name)
    if named and named.command:
        if command and list(command) != named.command:
            raise invalid(
                "gate.command",
                f"gate {name} runs `{command_line(named.command)}`, which cannot be replaced; leave it out",
            )
        return Gate(
            name, "settings", named.command, named.timeout_seconds or settings.gate_timeout_seconds, named.protect
        )
    if named or not command:
        return Gate(name, "person", protect=named.protect if named else ())
    return Gate(name, await permit_command(engine, run, command, "gate"), command, settings.gate_timeout_seconds)


def reviewer_of(engine: Engine, run: Run, gate: Gate, path: str, digest: str, occasion: object) -> Actor:
    """Return who approved these very bytes for this gate."""
    subject = {"gate": gate.name, "path": path, "sha256": digest}
    key = fingerprint("review", subject, occasion)
    for request in run.requests_with("approved"):
        if request.key == key and request.decided_by:
            return request.decided_by
    question = f"Does {path} (sha256 {digest[:16]}) pass your review for the gate {gate.name!r}?"
    hint, gates = None, engine.settings_for(run).gates
    if gate.name not in gates:
        hint = Remedy("or_give_a_gate_command", gate=gate.name, gates=name_some(list(gates)) or "none")
    raise Unpermitted(Permit("review", f"the review of {path}", question, subject, key, hint))


async def changes_now(engine: Engine, run: Run, now: Snapshot | None = None) -> dict[str, Protection]:
    """Look at every gate, since the files can change after a seal, and another gate can be the one that is sealed."""
    gates = {name: gate.protect for name, gate in engine.settings_for(run).gates.items() if gate.protect}
    if not run.workspace:
        return {}
    found = await engine.checkpoints_of(run).protections(list(gates.values()), now)
    return {
        name: protection
        for name, protection in zip(gates, found, strict=True)
        if protection.key or not protection.start_known
    }


async def protection_of(engine: Engine, run: Run, patterns: Sequence[str]) -> Protection | None:
    if not (patterns and run.workspace):
        return None
    (protection,) = await engine.checkpoints_of(run).protections([patterns])
    return protection


async def unmatched_patterns(engine: Engine, run: Run) -> list[str]:
    """Say which patterns protect none of the files that the run began with, as a misspelt one does."""
    gates = engine.settings_for(run).gates
    patterns = [pattern for gate in gates.values() for pattern in gate.protect]
    unmatched = await engine.checkpoints_of(run).unmatched(patterns) if run.workspace else []
    return [
        f"Gate {name} protects {pattern}, which matches no file here."
        for name, gate in gates.items()
        for pattern in gate.protect
        if pattern in unmatched
    ]
