"""Frozen instruments: a test harness or evaluator pinned by manifest, so that verdicts stay comparable."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safepark.core import events
from safepark.core.model import Instrument, Run
from safepark.core.states import require, success
from safepark.engine import Engine
from safepark.errors import Refusal, invalid, not_found
from safepark.home import private_folder
from safepark.host.digest import Artifact, compare_manifests, place_in_workspace, read_artifact
from safepark.operations.locate import Target
from safepark.text import name_some


async def freeze_instrument(target: Target, name: str, path: str) -> dict[str, Any]:
    engine, run = target.engine, target.rehearse().run
    require(run, events.InstrumentFrozen)
    place = place_in_workspace(run, os.path.expanduser(path), "path")
    target.caller.confine(run.workspace or "", "path")
    if run.host != engine.host or (artifact := await _read(run, place)) is None:
        raise invalid("path", f"nothing to digest at {place} on this host")
    digest = await engine.manifests.put(artifact.manifest)
    copy = await asyncio.to_thread(_keep_copy, artifact, engine.home / "instruments" / digest[:32])
    async with target.change() as draft:
        if (earlier := draft.run.instruments.get(name)) is None:
            draft.emit(events.InstrumentFrozen(name=name, path=place, digest=digest, copy_path=str(copy)))
        elif (earlier.path, earlier.digest) != (place, digest):
            raise Refusal(
                "instrument_drifted",
                f"The instrument {name} is already frozen with other content, and stays as it was frozen.",
                f"Put it back from {earlier.copy_path}, or freeze the new version under another name.",
            )
    return success(draft.run, f"Name {name!r} in seal_artifact's `instruments`.", digest=digest, copy_path=str(copy))


async def instrument_drift(engine: Engine, run: Run, instrument: Instrument) -> list[str]:
    artifact = await _read(run, instrument.path)
    frozen = await engine.manifests.get(instrument.digest)
    return compare_manifests(frozen, artifact.manifest if artifact else b"", instrument.path)


async def require_frozen(engine: Engine, run: Run, names: Sequence[str]) -> list[dict[str, str]]:
    for name in names:
        if name not in run.instruments:
            raise not_found(f"frozen instrument of run {run.id} named", name)
        if drift := await instrument_drift(engine, run, instrument := run.instruments[name]):
            raise Refusal(
                "instrument_drifted",
                f"The instrument {name} has drifted since it was frozen: {name_some(drift, 10)}.",
                f"Put it back as it was (a copy is in {instrument.copy_path}), then call seal_artifact again.",
                differences=drift[:50],
            )
    return [
        {"name": name, "path": run.instruments[name].path, "sha256": run.instruments[name].digest} for name in names
    ]


async def _read(run: Run, place: str) -> Artifact | None:
    return await asyncio.to_thread(read_artifact, os.path.normpath(os.path.join(run.workspace or "", place)))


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
        if changed := artifact.changes_since_read():
            raise Refusal("artifact_changed", f"Written while it was copied: {name_some(changed)}.", "Call again.")
        if not folder.exists():
            draft.rename(folder)
    return folder
