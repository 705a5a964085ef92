"""Who is calling, and which attempts they may speak for."""

import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

from safepark.conversations import has_moved_on
from safepark.core.model import Actor, Conversation, Owner, Run
from safepark.core.states import header_of
from safepark.errors import Refusal, invalid
from safepark.host.scene.identity import boot_id, is_alive, ticks_now

ReportProgress = Callable[[str], Awaitable[None]]


async def silently(_: str) -> None:
    return None


class JoiningFields(TypedDict):
    owner: Owner | None
    ticks: int
    conversation: NotRequired[Conversation]


@dataclass
class Caller:
    actor: Actor
    owner: Owner | None = None
    conversation: Conversation | None = None
    workspace: str | None = None  # the default for new runs
    roots: Sequence[str] | None = None  # the only folders this caller may name; None for any
    roots_bind_runs: bool = False  # configured roots also keep it from runs that were started outside them
    run_id: str | None = None  # the run whose process the caller is
    attempts: dict[str, int] = field(default_factory=dict)  # opened by this caller, and supplied on its behalf
    claim: str = field(default_factory=lambda: secrets.token_hex(8))
    base_url: str | None = None
    person_may_answer: bool = True  # whether an answer from this client's user counts as a person's
    report: ReportProgress = silently

    def confine(self, path: str, argument: str) -> str:
        """The real path, if the caller may name it."""
        real = os.path.realpath(path)
        if self.roots is not None and not is_inside(real, self.roots):
            raise Refusal(
                "forbidden",
                f"{argument}: {path} is outside the folders that this server works in.",
                "Use a path inside them. An operator sets them with `roots` under [http] in config.toml.",
            )
        return real

    def confine_run(self, run: Run, host: str) -> None:
        if self.roots_bind_runs and run.workspace and run.host == host:
            self.confine(run.workspace, "run_id")

    def choose_workspace(self, given: str | None) -> str | None:
        if given is None:
            return self.workspace
        path = self.confine(os.path.join(self.workspace or "", os.path.expanduser(given)), "workspace")
        if not os.path.isdir(path):
            raise invalid("workspace", f"{given} is not a folder")
        return usable_workspace(path)

    def joining(self, since: int | None = None) -> JoiningFields:
        """The event fields that make this caller the one working on a run."""
        now = ticks_now()
        fields = JoiningFields(owner=self.owner, ticks=now)
        if self.conversation:
            update = {"boot": boot_id(), "since": now if since is None else since}
            fields["conversation"] = self.conversation.model_copy(update=update)
        return fields

    def owns(self, run: Run) -> bool:
        if run.id == self.run_id:
            return True
        return bool(self.owner and run.owner and self.owner.id == run.owner.id)

    def fence(self, run: Run, given: int | None) -> None:
        """Refuse a caller that speaks for any attempt but the current one."""
        attempt = given or self.attempts.get(run.id) or (run.attempt if self.owns(run) else 1)
        if attempt == run.attempt:
            return
        if attempt > run.attempt:
            raise invalid("attempt", f"run {run.id} is only at attempt {run.attempt}")
        if given or run.id in self.attempts:
            message = f"Attempt {attempt} of run {run.id} is over; attempt {run.attempt} has taken its place."
            next_call = "Stop working on this run, and change nothing more in its workspace."
        else:
            message = f"Run {run.id} has been resumed, and this call does not say which attempt it belongs to."
            next_call = "If resume_run gave you the run, call again with the `attempt` it returned. Otherwise stop."
        raise Refusal("stale_attempt", message, next_call, **header_of(run))


def is_inside(path: str, folders: Sequence[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)


def usable_workspace(folder: str) -> str | None:
    """Clients start servers in `/` or the home folder when they have no project; neither is a workspace."""
    real = os.path.realpath(folder)
    return None if real in (os.path.dirname(real), os.path.realpath(os.path.expanduser("~"))) else real


def owner_is_present(run: Run, home: Path, host: str) -> bool:
    """An owner on another host cannot be seen from here, and counts as present."""
    owner = run.owner
    if owner is None or run.host != host:
        return owner is not None
    return is_alive(owner.process) and not has_moved_on(str(home), owner.process, owner.id)


def is_worked_on(run: Run, home: Path, host: str) -> bool:
    return run.owner is not None and run.owner.kind != "session" and owner_is_present(run, home, host)


def is_interrupted(run: Run, home: Path, host: str) -> bool:
    crashable = run.owner is not None and run.owner.kind != "session"
    return run.state == "active" and crashable and not owner_is_present(run, home, host)
