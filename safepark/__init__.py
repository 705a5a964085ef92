"""Let an unattended agent stop well and come back. Only the names in `__all__` are public.

They are loaded on first use, because client hooks import this package before every tool call.
"""

__version__ = "0.3.0"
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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from safepark_tools.api import (
        Account,
        ApprovalResult,
        Blocker,
        BlockingSafepark,
        CancelResult,
        ClaimResult,
        Condition,
        FinishResult,
        Gate,
        InstrumentResult,
        KeptJob,
        ListResult,
        ParkResult,
        RecoveryResult,
        Refusal,
        Restart,
        ResumeResult,
        RunDetails,
        RunPage,
        RunResult,
        RunSummary,
        Safepark,
        SealResult,
        StartResult,
        Step,
        VerifyResult,
        WaiterResult,
        WaitResult,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'safepark' has no attribute {name!r}")
        from safepark_tools import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
