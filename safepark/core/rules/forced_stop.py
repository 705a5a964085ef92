"""A stop that no agent weighed: a person's, a supervisor's or the server's own."""

from collections.abc import Sequence

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.reports import Account, Blocker, KeptJob
from safepark.core.model.run import Contract
from safepark.core.rules.settle import read_all_from_log


def stop_without_recovery(
    draft: Draft,
    why: str,
    outcome: str = "blocked",
    *,
    by_server: bool = False,
    failing_command: str | None = None,
    contract: Contract | None = None,
    keep_running: Sequence[KeptJob] = (),
) -> None:
    run, progress = draft.run, draft.run.progress
    contract = contract or Contract()
    if not contract.final:
        open_steps = [*progress.started, *progress.remaining, "Where the last recorded progress ends."]
        contract.resume_at = open_steps[0]
    decided = events.StopDecided(
        outcome=outcome,
        recovery_skipped=True,
        unfinished_recovery=run.recovery,
        blocker=Blocker(cause="environment", summary=why, failing_command=failing_command),
        account=Account(observed=[why, f"Last progress seen: {progress.latest or 'none was recorded'}"]),
        contract=contract,
        checks=read_all_from_log(contract.when, run, draft.now),
        keep_running=list(keep_running) or None,
    )
    if by_server:
        draft.observe(decided)
    else:
        draft.emit(decided)
