"""Whether the files that a gate protects are those that the run began with."""

from collections.abc import Sequence

from safepark.core.model.run import Protection, Run
from safepark.engine import Engine
from safepark.host.snapshots.since_start import SinceStart


async def changes_now(engine: Engine, run: Run) -> dict[str, Protection]:
    """Of every gate, since the files can change after a seal, and another gate can be the one that is sealed."""
    gates = {name: gate.protect for name, gate in engine.settings_for(run).gates.items() if gate.protect}
    if not run.workspace:
        return {}
    found = await SinceStart(run, engine.beginnings, engine.home).protections(list(gates.values()))
    return {name: protection for name, protection in zip(gates, found, strict=True) if protection.key}


async def protection_of(engine: Engine, run: Run, patterns: Sequence[str]) -> Protection | None:
    if not (patterns and run.workspace):
        return None
    (protection,) = await SinceStart(run, engine.beginnings, engine.home).protections([patterns])
    return protection
