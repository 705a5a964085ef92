"""Seals, the log's integrity, and keys."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from safepark.checks.caller import Caller, storable_path
from safepark.checks.guard import require_person
from safepark.engine import Engine
from safepark.entry.locate import Opening, Target, implicit, the_only
from safepark.errors import Refusal, invalid, not_found
from safepark.host.files.digest import read_artifact
from safepark.host.paths import is_inside, usable_workspace
from safepark.operations.work import new_run_id
from safepark.proof.bind import bind_seal
from safepark.proof.seal import SealCall, seal_artifact
from safepark.proof.verify import VerifiedEnvelope, verify_envelope_file, verify_seal
from safepark.settings import PROJECT_GATE
from safepark.store.hosts import known_hosts, report_alive
from safepark.text import command_line, counted, printable
from safepark.upkeep.audit import verify_log
from safepark_server.cli.common import AsJson, complete_run, complete_seal, confirm, require_terminal, with_engine
from safepark_server.cli.output import print_json, progress, say, warn
from safepark_tools.results import VerifyResult
from safepark_tools.seal_artifact import seal_result
from safepark_tools.verify_seal import verify_result


@with_engine
async def seal_command(
    engine: Engine,
    path: Annotated[Path, typer.Argument(help="A file or folder.")],
    gate: Annotated[str, typer.Option(help="`tests`, or a gate from the settings. Any other name is your own review.")],
    run_id: Annotated[
        str | None,
        typer.Option(
            "--run", help="Default: the live run whose workspace holds the path.", autocompletion=complete_run
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Seal an artifact as a person, also while its run is parked."""
    person = await require_person(engine, "seal")
    require_terminal()
    target = await _seal_target(engine, Caller(person), path, run_id)
    if (
        run_id
        and target.found
        and target.found.workspace
        and not is_inside(os.path.realpath(path), [target.found.workspace])
    ):
        path = Path(target.found.workspace, path)
    real = os.path.realpath(path)
    artifact = read_artifact(real)
    if artifact is None:
        raise invalid("path", f"nothing to digest at {path}")
    named_gate = engine.settings_for(target.found or target.rehearse().run).gates.get(gate)
    what_passes = "your own review of these bytes"
    if named_gate and named_gate.command:
        what_passes = f"runs {command_line(named_gate.command)}"
    elif gate == PROJECT_GATE and not (named_gate and named_gate.person):
        what_passes = "runs the project's own test command"
    lines = [f"{real}: {counted(len(artifact.stamps), 'file')}, sha256 {artifact.digest}", f"Run: {target.run_id}"]
    lines += [f"Gate {gate}: {what_passes}"]
    confirm([printable(line) for line in lines], "Seal it?")
    call = SealCall(real, gate, reviewed=(person, artifact.digest))
    with progress("Sealing") as target.caller.report:
        sealing = await seal_artifact(target, call)
        while sealing.seal is None:
            target.found = await engine.log.find(target.run_id)
            sealing = await seal_artifact(target, call)
    if as_json:
        print_json(seal_result(sealing))
    else:
        say(f"Sealed as {sealing.seal.id}; the envelope is {sealing.envelope_path}.", *sealing.remarks)


async def _seal_target(engine: Engine, caller: Caller, path: Path, run_id: str | None) -> Target:
    if run_id:
        runs = [await engine.log.load(await engine.log.expand("run", run_id))]
    else:
        real = Path(os.path.realpath(path))
        storable_path(str(real), "path")
        runs = [run for folder in (real, *real.parents) for run in await engine.log.live_in(str(folder))]
        runs = [
            run
            for run in runs
            if run.live_park and any(each.spec.kind == "seal" for each in run.live_park.contract.when)
        ] or runs
    if runs:
        run = the_only(runs)
        return Target(engine, caller, run.id, run, run.attempt)
    workspace = usable_workspace(os.getcwd())
    if workspace is None or not real.is_relative_to(workspace):
        workspace = str(real if real.is_dir() else real.parent)
    opening = Opening(objective=f"Seal {printable(real.name)}", workspace=workspace, only_for_seal=True)
    return await implicit(engine, caller, new_run_id(), opening)


@with_engine
async def verify_command(
    engine: Engine,
    seal: Annotated[
        str | None, typer.Argument(help="A seal's id, or an envelope file.", autocompletion=complete_seal)
    ] = None,
    log: Annotated[bool, typer.Option("--log", help="Check every run's chain, signed heads and stored state.")] = False,
    path: Annotated[Path | None, typer.Option(help="Check this copy of the artifact instead.")] = None,
    key: Annotated[Path | None, typer.Option(help="With an envelope file: the signer's public key.")] = None,
    as_json: AsJson = False,
) -> int:
    """Check a seal or the log. Exits 0 if it verifies, and 1 if not."""
    if log == (seal is not None):
        raise Refusal("invalid_input", "Give either a seal or --log.", "See `safepark verify --help`.")
    if seal is None:
        return await _verify_log(engine, as_json)
    at = os.path.realpath(path) if path else None
    result: VerifiedEnvelope | VerifyResult
    with progress("Verifying"):
        if os.path.isfile(seal):
            result = await verify_envelope_file(engine, Path(seal), at, key.read_bytes() if key else None)
        else:
            seal_id = await engine.log.expand("seal", seal)
            result = verify_result(await verify_seal(engine, seal_id, at), seal_id)
    if as_json:
        print_json(result)
    else:
        say(f"{result['seal_id']} verifies: gate {result['gate']} (authority: {result['authority']}).")
    return 0


async def _verify_log(engine: Engine, as_json: bool) -> int:
    with progress("Verifying the log"):
        audit = await verify_log(engine)
    if as_json:
        print_json({"ok": not audit.problems, **asdict(audit)})
    elif audit.problems:
        warn("The log does not verify:", *audit.problems)
    else:
        counts = map(counted, (audit.runs, audit.events, audit.signatures), ("run", "event", "signed head"))
        say(f"The log verifies: {', '.join(counts)}.")
    return int(bool(audit.problems))


@with_engine
async def bind_command(
    engine: Engine,
    seal: Annotated[str, typer.Argument(help="A seal's id, or its start.", autocompletion=complete_seal)],
    commit: Annotated[str, typer.Argument(help="A commit in the run's workspace.")] = "HEAD",
) -> None:
    """Bind a seal to the commit that has the same content."""
    seal_id = await engine.log.expand("seal", seal)
    say(f"{seal_id} is bound to commit {await bind_seal(engine, seal_id, commit)}.")


@with_engine
async def key_command(
    engine: Engine,
    new: Annotated[
        bool, typer.Option("--new", help="Start a new key. What the old one signed still verifies.")
    ] = False,
) -> None:
    """Print this host's public key as PEM."""
    if new:
        await require_person(engine, "key --new")
        engine.keys.replace_lost()
        await report_alive(engine.database, engine.host, engine.clock.now(), engine.keys.public_pem())
    print(engine.keys.public_pem(), end="")


@with_engine
async def trust_command(
    engine: Engine, source: Annotated[str, typer.Argument(help="A PEM file, or a host that shares the database.")]
) -> None:
    """Trust another host's public key, so that its seals and signed heads verify here."""
    await require_person(engine, "trust")
    published = {host.name: host.public_key for host in await known_hosts(engine.database, engine.clock.now())}
    if not (os.path.isfile(source) or published.get(source)):
        raise not_found("key file or host", source)
    if os.path.isfile(source):
        pem = Path(source).read_bytes()
    else:
        pem = (published[source] or "").encode()
    say(f"Key {engine.keys.trust(pem)} is trusted.")
