"""Holding frozen instruments against what is in the workspace now."""

from collections.abc import Sequence

from safepark.core.model.run import Instrument, Run
from safepark.engine import Engine
from safepark.errors import Refusal, not_found
from safepark.host.files.digest import compare_manifests
from safepark.remedies import Remedy
from safepark.text import name_some


async def instrument_drift(engine: Engine, run: Run, instrument: Instrument) -> list[str]:
    artifact = await engine.workspace_of(run).digest(instrument.path)
    frozen = await engine.manifests.get(instrument.digest)
    return compare_manifests(frozen, artifact.manifest if artifact else b"", instrument.path)


async def require_frozen(engine: Engine, run: Run, names: Sequence[str]) -> list[dict[str, str]]:
    for name in names:
        if name not in run.instruments:
            raise not_found(f"frozen instrument of run {run.id} named", name)
        instrument = run.instruments[name]
        drift = await instrument_drift(engine, run, instrument)
        if drift:
            raise Refusal(
                "instrument_drifted",
                f"The instrument {name} has drifted since it was frozen: {name_some(drift, 10)}.",
                Remedy("restore_the_instrument", copy=instrument.copy_path),
                differences=drift[:50],
            )
    return [
        {"name": name, "path": run.instruments[name].path, "sha256": run.instruments[name].digest} for name in names
    ]
