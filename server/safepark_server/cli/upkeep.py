"""Saved work, and the store's upkeep."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from safepark.clock import parse_span
from safepark.engine import Engine
from safepark.text import counted, name_some
from safepark.upkeep.audit import rebuild
from safepark.upkeep.backup import back_up
from safepark.upkeep.gc import collect_garbage
from safepark.upkeep.restore import restore_work
from safepark_server.cli.common import AsJson, RunId, with_engine
from safepark_server.cli.output import print_json, progress, say, warn


@with_engine
async def restore_command(
    engine: Engine,
    run_id: RunId,
    into: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    at: Annotated[
        str | None,
        typer.Option(metavar="WHERE", help="`start`, or a checkpoint's number. Default: as it was last left."),
    ] = None,
    repo: Annotated[Path | None, typer.Option(help="A clone of the remote, if the checkout is gone.")] = None,
    as_json: AsJson = False,
) -> int:
    """Rebuild a checkpoint in a new folder. Exits 1 if content that was saved could not be found."""
    with progress("Restoring"):
        restored = await restore_work(engine, await engine.log.expand("run", run_id), into, repo, at)
    if as_json:
        print_json(asdict(restored))
    else:
        say(f"Restored {counted(restored.files, 'file')} into {restored.folder}.", *restored.notes)
        for label, paths in (
            ("Logs", restored.logs),
            ("Not copied at the park", restored.not_copied),
            ("Missing", restored.missing),
        ):
            if paths:
                say(f"{label}: {name_some(paths, 20)}")
    return int(bool(restored.missing))


@with_engine
async def backup_command(
    engine: Engine,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file. A name that ends in gz compresses it.")],
    as_json: AsJson = False,
) -> None:
    """Copy the store, saved work, seals, keys and settings into a tar file. Runs can go on meanwhile."""
    with progress("Backing up"):
        backup = await back_up(engine, file)
    if as_json:
        print_json(backup._asdict())
    else:
        say(
            f"Wrote {counted(backup.files, 'file')} to {backup.file} ({backup.bytes / 2**20:.1f} MiB).",
            "It holds the signing key, so keep it private.",
        )


@with_engine
async def gc_command(
    engine: Engine,
    older_than: Annotated[str, typer.Option(help="How long ago a run must have finished.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Drop the snapshots of long-finished runs, and old locks, notes and output. The log and seals stay."""
    with progress("Collecting"):
        collected = await collect_garbage(engine, parse_span(older_than, "--older-than"), dry_run)
    if as_json:
        print_json({"dry_run": dry_run, **asdict(collected)})
    else:
        verb = "Would drop" if dry_run else "Dropped"
        say(
            f"{verb} the snapshots of {counted(len(collected.runs), 'run')} and {counted(collected.files, 'old file')} "
            f"({collected.bytes / 2**20:.1f} MiB).",
            *(f"  {run_id}" for run_id in collected.runs),
        )


@with_engine
async def rebuild_command(engine: Engine) -> int:
    """Rebuild every run's stored state and watches from the log."""
    with progress("Rebuilding"):
        audit = await rebuild(engine)
    await engine.revive_watcher()
    say(f"Rebuilt {counted(audit.runs, 'run')} from {audit.events} events.")
    if audit.problems:
        warn("Left as they were:", *audit.problems)
    return int(bool(audit.problems))
