"""Whether the files that a gate protects are those that the run began with."""

import asyncio
from collections.abc import Sequence

from safepark.canonical import fingerprint
from safepark.core.model import Protection, Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.snapshots.manifest import Manifest
from safepark.host.snapshots.stock import differences_since

_LISTED = 100


async def changes_now(engine: Engine, run: Run) -> dict[str, Protection]:
    """Of every gate, since the files can change after a seal, and another gate can be the one that is sealed."""
    found = {
        name: await protection_of(engine, run, gate.protect) for name, gate in engine.settings_for(run).gates.items()
    }
    return {name: protection for name, protection in found.items() if protection and protection.key}


async def protection_of(engine: Engine, run: Run, patterns: Sequence[str]) -> Protection | None:
    if not (patterns and run.workspace):
        return None
    if run.beginning is None or run.beginning.files is None:
        return Protection(patterns=list(patterns), start_known=False)
    try:
        stock = Manifest(await engine.beginnings.get(run.beginning.files))
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise
        return Protection(patterns=list(patterns), start_known=False)
    changed, removed, added = await asyncio.to_thread(
        differences_since, stock, run.workspace, str(engine.home), patterns, run.beginning.within
    )
    return Protection(
        patterns=list(patterns),
        start_known=True,
        changed=list(changed)[:_LISTED],
        removed=removed[:_LISTED],
        added=added[:_LISTED],
        unlisted=sum(max(0, len(each) - _LISTED) for each in (changed, removed, added)),
        key=fingerprint("change", changed, removed) if changed or removed else None,
    )
