"""What `import safepark` offers. It stands on the tools, so that both have one set of arguments and results."""

from safepark.errors import Refusal
from safepark.records.shapes import RunDetails, RunPage, RunSummary
from safepark_tools.api.arguments import Account, Blocker, Condition, Gate, KeptJob, Restart, Step
from safepark_tools.api.asynchronous import Safepark
from safepark_tools.api.blocking import BlockingSafepark
from safepark_tools.results import (
    ApprovalResult,
    CancelResult,
    ClaimResult,
    FinishResult,
    InstrumentResult,
    ListResult,
    ParkResult,
    RecoveryResult,
    ResumeResult,
    RunResult,
    SealResult,
    StartResult,
    VerifyResult,
    WaiterResult,
    WaitResult,
)

__all__ = [
    "Account",
    "ApprovalResult",
    "Blocker",
    "BlockingSafepark",
    "CancelResult",
    "ClaimResult",
    "Condition",
    "FinishResult",
    "Gate",
    "InstrumentResult",
    "KeptJob",
    "ListResult",
    "ParkResult",
    "RecoveryResult",
    "Refusal",
    "Restart",
    "ResumeResult",
    "RunDetails",
    "RunPage",
    "RunResult",
    "RunSummary",
    "Safepark",
    "SealResult",
    "StartResult",
    "Step",
    "VerifyResult",
    "WaitResult",
    "WaiterResult",
]
