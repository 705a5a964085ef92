"""What the server checks for an agent that is coming back."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from safepark.checks.seals import instrument_drift, try_seal
from safepark.core.model.conditions import Observation
from safepark.core.model.run import Request, Run, Waiter
from safepark.core.model.scene import Drift
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.files.git import top_of
from safepark.host.snapshots.compare import Snapshot
from safepark.text import name_some

_EVER = datetime.min.replace(tzinfo=UTC)


@dataclass
class Findings:
    drift: Drift = field(default_factory=Drift)
    compared: bool = False
    broken: list[str] = field(default_factory=list)
    sound: list[str] = field(default_factory=list)
    standing_requests: list[Request] = field(default_factory=list)
    fired: list[Waiter] = field(default_factory=list)
    waiters_now: dict[str, Observation] = field(default_factory=dict)
    since: datetime = _EVER  # when the agent last had a brief
    checkout: Snapshot | None = None
    running: list[str] = field(default_factory=list)
    children: list[Run] = field(default_factory=list)
    is_warm: bool = False  # the agent still has its conversation, and needs only the news
    ancestors: list[Run] = field(default_factory=list)

    def newly_decided(self, run: Run) -> list[Request]:
        """By a person."""
        decided = run.requests_with("approved", "denied", "revoked", "answered")
        return [each for each in decided if each.decided_at and each.decided_at > self.since]


async def gather_findings(engine: Engine, run: Run, is_warm: bool = False) -> Findings:
    findings = Findings(standing_requests=await engine.log.standing_requests(run), fired=run.fired_waiters)
    findings.ancestors = await engine.log.ancestors_of(run)
    findings.since = run.resume.at if run.resume else run.created_at
    workspace, checkpoints = engine.workspace_of(run), engine.checkpoints_of(run)
    drift, now = await checkpoints.drift()
    if drift:
        findings.drift = drift
        findings.compared = not (drift.unknown or drift.workspace_missing)
    if workspace.folder:
        await _check_evidence(engine, run, findings)
    findings.is_warm = is_warm
    if workspace.folder and not is_warm:
        findings.children = await engine.log.children_of(run.id)
        if top_of(workspace.folder):
            findings.checkout = now or await checkpoints.look()
        if run.live_park is None:  # a park's record has them
            findings.running = [f"{each.label} ({each.command})" for each, _ in await workspace.left_running()]
    return findings


async def _check_evidence(engine: Engine, run: Run, findings: Findings) -> None:
    """Whatever is wrong here is reported, and never blocks the resume."""
    for seal in run.latest_seals():
        name = f"{seal.id} ({seal.path}, gate {seal.gate})"
        check = await try_seal(engine, run, seal.id)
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
