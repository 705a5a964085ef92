"""A seal's envelope: in the log for good, and in a file for other tools."""

import json
from pathlib import Path
from typing import Any

from safepark.core.log import events
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.home import write_whole
from safepark.host.envelope import statement_of


def envelope_path(engine: Engine, seal_id: str) -> Path:
    return engine.home / "seals" / f"{seal_id}.json"


async def logged_envelope(engine: Engine, run: Run, seal_id: str) -> dict[str, Any]:
    (logged,) = await engine.log.events(run.id, after=run.seals[seal_id].seq - 1, limit=1)
    sealed = logged.event
    assert isinstance(sealed, events.Sealed)
    return sealed.envelope


async def export_seal(engine: Engine, run: Run, seal_id: str, overwrite: bool = False) -> Path:
    """A tree's manifest goes beside the envelope: it is the file that the statement's digest is of."""
    path = envelope_path(engine, seal_id)
    if overwrite or not path.exists():
        envelope = await logged_envelope(engine, run, seal_id)
        if statement_of(envelope)["predicate"]["artifact"]["kind"] == "tree":
            write_whole(path.with_suffix(".manifest"), await engine.manifests.get(run.seals[seal_id].digest))
        write_whole(path, json.dumps(envelope).encode())
    return path
