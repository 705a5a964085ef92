"""This module finds a gate and its authority, and says whether the files that it protects have changed."""

import os
import re
import shlex
from collections.abc import Sequence

from safepark import markers
from safepark.canonical import fingerprint
from safepark.checks.permits import Permit, Unpermitted, permit_command
from safepark.core.model.night import relocated
from safepark.core.model.proof import Gate, GateAuthority, LoopGate
from safepark.core.model.run import Actor, Protection, Run
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.paths import Site
from safepark.host.snapshots.compare import Snapshot
from safepark.remedies import Remedy
from safepark.settings import PROJECT_GATE, GateSettings
from safepark.text import command_line, mask, name_some

_A_PERSONS_REVIEW = ("person", "review")  # An agent that names such a gate has asked for a person.
_SHELL_SYNTAX = re.compile(r"[;&|<>$`*?(~\n]|^\s*\w+=")


def site_of(engine: Engine, run: Run) -> Site:
    assert run.workspace is not None
    environment = engine.workspace_environment | {markers.RUN: run.id}
    site = Site(run.workspace, run.repository if run.project else None, engine.home, environment)
    if run.task is None:
        return site
    pythons = [each for pair in run.task.moved.items() if run.task.python in pair for each in pair]
    return site._replace(environment=run.task.environment(environment), pythons=pythons)


def places_of(run: Run, site: Site, root: str) -> list[str]:
    """Return the folders to which the project's Python environment may belong, the nearest first."""
    return list(dict.fromkeys(filter(None, [site.workspace, root, run.project, site.main_checkout])))


async def start_of(engine: Engine, run: Run) -> Snapshot | None:
    """Return what its work is held against. Where only a commit was noted, that will do."""
    checkpoints, start = engine.checkpoints_of(run), run.start
    if run.own_beginning and run.beginning and run.beginning.saved and not await checkpoints.if_kept(run.beginning):
        return None
    if start and start.commit and not start.saved:
        return await checkpoints.as_committed(start.commit)
    return await checkpoints.if_kept(start.saved if start else None)


def _as_gate(engine: Engine, run: Run, name: str, authority: GateAuthority, command: Sequence[str] | None) -> Gate:
    settings = engine.settings_for(run)
    own = settings.gates.get(name) or GateSettings()
    gate = Gate(name=name, authority=authority, **own.model_dump(exclude={"person", "timeout_seconds"}))
    gate.command, gate.timeout_seconds = (
        list(command) if command else None,
        own.timeout_seconds or settings.gate_timeout_seconds,
    )
    gate.network |= bool(run.loop and run.loop.network and authority != "allowed_pattern")
    if run.task and gate.command:
        gate.command = [relocated(word, run.task.moved) for word in gate.command]
        gate.excused, gate.must_fix_one = run.task.excused.get(name, []), run.task.must_fix_one
    return gate


async def gate_named(engine: Engine, run: Run, name: str) -> Gate:
    """Return one that a person stands behind: in the settings, in the loop's terms, or in the project."""
    gates = engine.settings_for(run).gates
    own = gates.get(name)
    of_the_loop = next((each for each in (run.loop.all_gates if run.loop else ()) if each.name == name), None)
    if own and own.command:
        return _as_gate(engine, run, name, "settings", own.command)
    if of_the_loop and of_the_loop.command:
        return _as_gate(engine, run, name, of_the_loop.authority, of_the_loop.command)
    if of_the_loop:
        raise Refusal("gate_unusable", f"The settings no longer have the gate {name}.", Remedy("correct_the_gate"))
    if name == PROJECT_GATE:
        return _as_gate(engine, run, name, "project", await _own_test_command(engine, run))
    known = name_some(list(dict.fromkeys([*gates, PROJECT_GATE])), 20)
    raise Refusal("invalid_input", f"There is no gate {name!r}. These are the gates: {known}.", Remedy("name_a_gate"))


async def _own_test_command(engine: Engine, run: Run) -> list[str]:
    from safepark.gates.discover import find_test_command  # Most calls never need it.

    site, files = site_of(engine, run), await start_of(engine, run) or await engine.checkpoints_of(run).look()
    if files is None:
        raise invalid("gate", f"the folder {run.workspace} is gone")
    return await find_test_command(files, site.workspace, places_of(run, site, files.root), site.environment)


async def choose_gate(
    engine: Engine, run: Run, name: str, command: Sequence[str] | None, wants_a_person: bool, is_remote: bool
) -> Gate:
    """Return the gate of a seal, as its caller has named it."""
    own = engine.settings_for(run).gates.get(name)
    is_fixed = (own and own.command) or any(each.name == name for each in (run.loop.all_gates if run.loop else ()))
    if (own and own.person) or (not (is_fixed or own or command) and (wants_a_person or name in _A_PERSONS_REVIEW)):
        return _as_gate(engine, run, name, "person", None)
    if command and not is_fixed:
        return _as_gate(engine, run, name, await permit_command(engine, run, command, "gate"), command)
    gate = await gate_named(engine, run, name)
    if command and list(command) != gate.command:
        runs = command_line(gate.command or ())
        raise invalid("gate.command", f"gate {name} runs `{runs}`, which cannot be replaced; leave it out")
    if gate.authority == "project" and is_remote and not own:  # A token does not get to run code by naming a folder.
        await permit_command(engine, run, gate.command or (), "gate")
    return gate


async def loop_gate(engine: Engine, run: Run, given: str, by_a_person: bool) -> LoopGate:
    """`given` names a gate, or is a command line. The project's own command is found once, at the start."""
    gates = engine.settings_for(run).gates
    if given in gates and gates[given].person:
        raise invalid("--gate", f"gate {given} is a person's review, and has no command")
    if given in gates or given == PROJECT_GATE:
        gate = await gate_named(engine, run, given)
        return LoopGate(
            name=given, authority=gate.authority, command=gate.command if gate.authority == "project" else None
        )
    try:
        words = shlex.split(given, posix=os.name == "posix")
    except ValueError as error:
        raise invalid("--gate", f"{given!r} is no command line: {str(error).lower()}") from None
    if not words or not given.isprintable() or mask(given) != given:
        raise invalid("--gate", "give a gate's name, or one line with a command and no secret in it")
    shell = ["sh", "-c"] if os.name == "posix" else ["cmd", "/c"]
    command = [*shell, given] if _SHELL_SYNTAX.search(re.sub(r"'[^']*'", "", given)) else words
    return LoopGate(name=given, authority="command_line" if by_a_person else "allowed_pattern", command=command)


def reviewer_of(engine: Engine, run: Run, gate: Gate, path: str, digest: str, occasion: object) -> Actor:
    """Return who approved these very bytes for this gate."""
    subject = {"gate": gate.name, "path": path, "sha256": digest}
    key = fingerprint("review", subject, occasion)
    for request in run.requests_with("approved"):
        if request.key == key and request.decided_by:
            return request.decided_by
    question = f"Does {path} (sha256 {digest[:16]}) pass your review for the gate {gate.name!r}?"
    raise Unpermitted(Permit("review", f"the review of {path}", question, subject, key))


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


async def protection_of(
    engine: Engine, run: Run, patterns: Sequence[str], now: Snapshot | None = None
) -> Protection | None:
    if not (patterns and run.workspace):
        return None
    (protection,) = await engine.checkpoints_of(run).protections([patterns], now)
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
