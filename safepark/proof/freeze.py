"""A frozen instrument is a test harness or evaluator pinned by manifest, so that verdicts stay comparable."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from safepark.core.log import events
from safepark.core.log.states import require
from safepark.core.model.run import Run
from safepark.entry.locate import Target
from safepark.errors import Refusal, invalid
from safepark.home import private_folder
from safepark.host.files.digest import Artifact, place_in_workspace
from safepark.remedies import Remedy
from safepark.text import name_some


async def freeze_instrument(target: Target, name: str, path: str) -> Run:
    engine, run = target.engine, target.rehearse().run
    require(run, events.InstrumentFrozen)
    place = place_in_workspace(run, os.path.expanduser(path), "path")
    target.caller.confine(run.workspace or "", "path")
    workspace = engine.workspace_of(run)
    artifact = await workspace.digest(place) if workspace.is_here else None
    if artifact is None:
        raise invalid("path", f"nothing to digest at {place} on this host")
    digest = await engine.manifests.put(artifact.manifest)
    copy = await asyncio.to_thread(_keep_copy, artifact, engine.home / "instruments" / digest[:32])
    async with target.change() as draft:
        earlier = draft.run.instruments.get(name)
        if earlier is None:
            draft.emit(events.InstrumentFrozen(name=name, path=place, digest=digest, copy_path=str(copy)))
        elif (earlier.path, earlier.digest) != (place, digest):
            raise Refusal(
                "instrument_drifted",
                f"The instrument {name} is already frozen with other content, and stays as it was frozen.",
                Remedy("restore_or_rename_the_instrument", copy=earlier.copy_path),
            )
    return draft.run


def _keep_copy(artifact: Artifact, folder: Path) -> Path:
    if folder.exists():
        return folder
    private_folder(folder.parent)
    with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
        draft = Path(staging, "copy")
        for name in artifact.stamps:
            source = Path(artifact.path, name)
            copy = draft / (name or source.name)
            private_folder(copy.parent)
            shutil.copyfile(source, copy, follow_symlinks=False)
            if not copy.is_symlink():
                copy.chmod(source.stat().st_mode & 0o100 | 0o400)
        changed = artifact.changes_since_read()
        if changed:
            raise Refusal(
                "artifact_changed", f"Written while it was copied: {name_some(changed)}.", Remedy("call_again")
            )
        if not folder.exists():
            draft.rename(folder)
    return folder
