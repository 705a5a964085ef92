"""What the server checks for an agent that is coming back."""

from dataclasses import dataclass, field

from safepark.checks.instruments import instrument_drift
from safepark.checks.seals import check_seal
from safepark.core.conditions import Observation
from safepark.core.model import Request, Run, Waiter
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.snapshots.drift import Drift
from safepark.text import name_some


@dataclass
class Findings:
    drift: Drift = field(default_factory=Drift)
    compared: bool = False
    broken: list[str] = field(default_factory=list)
    sound: list[str] = field(default_factory=list)
    standing_requests: list[Request] = field(default_factory=list)
    fired: list[Waiter] = field(default_factory=list)
    newly_decided: list[str] = field(default_factory=list)  # requests, since the agent last had a brief
    elders: list[Run] = field(default_factory=list)
    waiters_now: dict[str, Observation] = field(default_factory=dict)


async def gather_findings(engine: Engine, run: Run) -> Findings:
    findings = Findings(standing_requests=await engine.log.standing_requests(run), fired=run.fired_waiters)
    findings.elders = await engine.log.ancestors_of(run)
    since = run.resume.at if run.resume else run.created_at
    findings.newly_decided = [each.id for each in run.requests.values() if each.decided_at and each.decided_at > since]
    workspace = engine.workspace_of(run)
    drift = await workspace.drift()
    if drift:
        findings.drift = drift
        findings.compared = not (drift.unknown or drift.workspace_missing)
    if workspace.folder:
        await _check_evidence(engine, run, findings)
    return findings


async def _check_evidence(engine: Engine, run: Run, findings: Findings) -> None:
    """Whatever is wrong here is reported, and never blocks the resume."""
    for seal in run.latest_seals():
        name = f"{seal.id} ({seal.path}, gate {seal.gate})"
        try:
            check = await check_seal(engine, run, seal.id)
        except (Refusal, OSError) as error:
            findings.broken.append(f"{name} could not be checked: {error}")
            continue
        if check.differences or check.unchecked:
            state = "is broken" if check.differences else "could not be checked"
            findings.broken.append(f"{name} {state}: {name_some([*check.differences, *check.unchecked], 3)}")
        else:
            findings.sound.append(f"{name} verifies")
    for instrument in run.instruments.values():
        try:
            drift = await instrument_drift(engine, run, instrument)
            if drift:
                findings.broken.append(f"instrument {instrument.name} has drifted: {name_some(drift, 3)}")
        except (Refusal, OSError) as error:
            findings.broken.append(f"instrument {instrument.name} could not be checked: {error}")
