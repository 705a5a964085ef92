"""These records hold a gate, and what running it on the work has shown."""

from typing import Any, Literal

from safepark.core.model.record import Record
from safepark.core.model.scene import Checkpoint

Verdict = Literal["proven", "unbroken", "not_proven"]
GateAuthority = Literal["settings", "command_line", "project", "approved_command", "allowed_pattern", "person"]
SandboxKind = Literal["bubblewrap", "landlock", "seatbelt", "none"]
LISTS = (
    *("fixed", "added", "broken", "missing", "replaced", "flaky", "still_failing", "already_red", "no_evidence"),
    "patched",
)


class Gate(Record):
    """This is what the work must pass. The settings explain the fields."""

    name: str
    authority: GateAuthority
    command: list[str] | None = None  # A person's review has none.
    timeout_seconds: float = 0
    protect: list[str] = []
    junit: str | None = None
    hidden: str | None = None
    network: bool = False
    readable: list[str] = []
    pass_env: list[str] = []
    sandbox: bool = True
    excused: list[str] | None = None  # For a night's task, these tests may go on failing.
    must_fix_one: bool = False


class LoopGate(Record):
    name: str
    authority: GateAuthority = "settings"
    command: list[str] | None = None  # With none, the settings have it.


class Proof(Record):
    """Each list has names of tests, and `counts` has its full length."""

    gate: str
    command: str
    authority: GateAuthority
    checkpoint: Checkpoint  # This is the state of the work that was tested.
    by: Literal["tests", "exit_code"] = "exit_code"
    sandbox: SandboxKind = "none"
    network: bool = False
    failure: str | None = None  # The gate has not passed, and this says how.
    start: str | None = None  # This is the manifest that the work was held against. With none, nothing is shown.
    has_changed: bool = False
    steps: list[str] = []  # These are the runs of the gate, in order.

    fixed: list[str] = []  # These failed at the start, and pass now as the person wrote them.
    added: list[str] = []  # These are new or changed, and fail on the old code.
    broken: list[str] = []
    missing: list[str] = []  # These are gone, skipped or not reported.
    replaced: list[str] = []  # These pass as they were, and their files have new tests in their place.
    flaky: list[str] = []
    still_failing: list[str] = []
    already_red: list[str] = []  # These failed when its night began, and are not this task's to mend.
    no_evidence: list[str] = []  # These are new, and pass on the old code too.
    patched: list[str] = []  # These are files of installed dependencies.
    counts: dict[str, int] = {}  # It also has `tests`, `blamed`, and `hidden`, `hidden_fixed` and `hidden_failing`.
    whole_lists: str | None = None  # Where a list is cut, this file has all of it.

    key: str | None = None  # The roll call is short, and a request with this key accepts exactly that.
    remarks: dict[str, str] = {}  # By test, this is why it did not pass.
    diffs: dict[str, str] = {}  # These are the changes to tests and harness that a person must see.

    @property
    def title(self) -> str:
        return f"Gate `{self.gate}`" if " " in self.gate else f"Gate {self.gate} (`{self.command}`)"

    @property
    def has_evidence(self) -> bool:
        return bool(self.fixed or self.added or self.counts.get("hidden_fixed"))

    @property
    def blamed(self) -> list[str]:
        return list(dict.fromkeys([*self.broken, *self.still_failing, *self.missing]))

    def public(self) -> dict[str, Any]:
        """Return what results, reports and seals show of it."""
        told = self.model_dump(mode="json", exclude={"authority", "checkpoint", "key", "remarks", "diffs"})
        if self.already_red:
            told["still_failing"] += self.already_red
            told["counts"]["still_failing"] += self.counts["already_red"]
        return told


class Trial(Record):
    """This is a proof, with how the gate's run on the work itself has ended."""

    proof: Proof
    exit_code: int | None
    problem: str
    seconds: float
    output: str
