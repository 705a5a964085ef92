"""This module binds a seal of uncommitted work to the commit that has the same content."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress

from safepark.checks.manifests import sealed_manifest
from safepark.checks.seals import SealCheck, logged_envelope, require_sound
from safepark.core.log import events
from safepark.core.model.run import Run, Seal
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.files.digest import compare_manifests
from safepark.host.files.git import Git
from safepark.host.files.index import quoted
from safepark.host.files.listing import GITLINK
from safepark.host.keys import BINDING_PREDICATE, sign_statement, statement_of
from safepark.host.snapshots.compare import Snapshot, is_work


async def bind_seal(engine: Engine, seal_id: str, revision: str) -> str:
    """Returns the commit, which a signed statement in the log then ties to the seal."""
    run = await engine.log.run_holding("seal", seal_id)
    seal = run.seals[seal_id]
    folder = engine.workspace_of(run).folder
    git = await asyncio.to_thread(Git.containing, folder) if folder else None
    commit = git.resolve(f"{revision}^{{commit}}") if git else None
    if git is None or commit is None:
        raise invalid("commit", f"{revision!r} is not a commit in the run's workspace on this host")
    if commit == seal.commit:
        return commit
    committed = await asyncio.to_thread(_manifest_at, git, commit, seal.path)
    statement = statement_of(await logged_envelope(engine, run, seal_id))
    if statement["predicate"]["artifact"]["kind"] == "tree":
        differences = compare_manifests(await sealed_manifest(engine, statement), committed, seal.path)
    else:
        differences = [] if committed.endswith(f" {seal.digest} \n".encode()) else [f"modified: {seal.path}"]
    require_sound(SealCheck(differences), f"{seal_id} against commit {commit[:12]}")
    binding = binding_of(engine, seal, commit)
    async with engine.change(run.id) as draft:
        draft.observe(binding)
    return commit


def binding_of(engine: Engine, seal: Seal, commit: str) -> events.SealBound:
    predicate = {"seal_id": seal.id, "path": seal.path, "sha256": seal.digest}
    envelope = sign_statement(engine.keys, seal.path, {"gitCommit": commit}, BINDING_PREDICATE, predicate)
    return events.SealBound(seal_id=seal.id, commit=commit, envelope=envelope)


async def bind_to_head(engine: Engine, run: Run, seals: Sequence[Seal], now: Snapshot | None) -> None:
    """Bind those whose content has been committed."""
    uncommitted = [os.path.join(now.root, path) for path in filter(is_work, now.uncommitted)] if now else []
    for seal in seals:
        place = os.path.normpath(os.path.join(run.workspace or "", seal.path))
        if any(f"{os.path.normpath(each)}{os.sep}".startswith(place + os.sep) for each in uncommitted):
            continue
        with suppress(Refusal, OSError):
            await bind_seal(engine, seal.id, "HEAD")


def _manifest_at(git: Git, commit: str, path: str) -> bytes:
    lines = _lines(git, commit, path)
    cut = 0 if path == "." else len(path) + 1
    return "".join(f"{mode} {digest} {quoted(name[cut:])}\n" for name, (mode, digest) in lines.items()).encode()


def _lines(git: Git, commit: str, path: str) -> dict[str, tuple[str, str]]:
    rows = [
        (*summary.split(), name)
        for summary, _, name in (
            row.partition("\t") for row in git.names("--literal-pathspecs", "ls-tree", "-r", "-z", commit, "--", path)
        )
    ]
    blobs = [row for row in rows if row[0] != GITLINK]
    contents = git.blobs([row[2] for row in blobs])
    lines = {
        row[3]: (row[0], hashlib.sha256(content or b"").hexdigest())
        for row, content in zip(blobs, contents, strict=True)
    }
    for mode, _, inner_commit, name in rows:
        if mode == GITLINK and os.path.exists(os.path.join(git.folder, name, ".git")):
            inner = _lines(Git(os.path.join(git.folder, name)), inner_commit, ".")
            lines |= {f"{name}/{inner_name}": line for inner_name, line in inner.items()}
    return lines
