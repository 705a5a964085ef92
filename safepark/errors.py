"""Refusals: every "no" has a stable code, its cause, and a way on."""

from typing import Any, Literal

from safepark.remedies import Remedy
from safepark.text import within

Code = Literal[
    "invalid_input",
    "too_large",
    "not_found",
    "wrong_state",
    "stale_attempt",
    "recovery_incomplete",
    "recovery_out_of_order",
    "recovery_available",
    "recovery_contradicted",
    "restart_contract_missing",
    "scene_not_clean",
    "condition_not_met",
    "already_resumed",
    "already_claimed",
    "needs_approval",
    "gate_failed",
    "gate_unusable",
    "artifact_changed",
    "seal_broken",
    "instrument_drifted",
    "forbidden",
    "bad_settings",
    "key_missing",
    "store_unavailable",
    "store_unusable",
    "system_error",
]


class Refusal(Exception):
    """A "no": its stable `code`, a `message` that names the cause, what to do `next`, and any `details`.

    Raised inside a change, it discards everything that the change had emitted.
    """

    next = ""  # Whoever shows a refusal that has a remedy puts it into words.

    def __init__(self, code: Code, message: str, next: Remedy | str, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details
        self.remedy: Remedy | None = None
        if isinstance(next, Remedy):
            self.remedy = next
        else:
            self.next = next

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, (self.code, self.message, self.next), {"details": self.details}

    def as_result(self) -> dict[str, Any]:
        return {"ok": False, "code": self.code, "message": self.message, "next": self.next, **self.details}


class RecordedRefusal(Refusal):
    """A refusal that keeps the events before it, such as the request that it raised to a person."""


def invalid(argument: str, problem: str) -> Refusal:
    return Refusal("invalid_input", f"{argument}: {problem}", Remedy("correct_the_argument", argument=argument))


def not_found(what: str, identifier: str) -> Refusal:
    remedy = Remedy("look_the_id_up")
    if what == "run":
        remedy.then(Remedy("or_start_a_run"))
    return Refusal("not_found", f"There is no {what} {identifier[:80]!r}.", remedy)


def as_refusal(error: Refusal | OSError) -> Refusal:
    if isinstance(error, Refusal):
        return error
    where = within(" (", error.filename, ")")
    return Refusal(
        "system_error",
        f"The operating system refused: {error.strerror or error}{where}. Nothing stored was harmed.",
        Remedy("try_again_once_mended"),
    )
