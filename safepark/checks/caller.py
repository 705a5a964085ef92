"""Who is calling, and which attempts they may speak for."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from safepark import markers
from safepark.clients.command import AgentCommand
from safepark.core.log.states import header_of
from safepark.core.model.run import Actor, Conversation, Owner, Run, supervisor_id
from safepark.errors import Refusal, invalid
from safepark.host.paths import is_inside, usable_workspace
from safepark.host.processes.identity import boot_id, identify, ticks_now
from safepark.host.workspace import ReportProgress, Workspace, silently
from safepark.remedies import Remedy
from safepark.text import shown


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
    origin: Callable[[], AgentCommand] | None = None  # how its client was started, for a caller on this host
    base_folder: str | None = None  # for relative paths where a run has no workspace

    @property
    def token(self) -> str | None:
        return self.owner.token if self.owner else None

    @property
    def agent(self) -> str | None:
        return self.owner.agent if self.owner else None

    @property
    def is_operator(self) -> bool:
        return bool(self.owner and self.owner.is_operator)

    def may_change(self, run: Run) -> bool:
        """A caller with no token is a local process, which has the store itself."""
        return self.agent in (None, run.agent) or self.is_operator

    def require_its_own(self, run: Run) -> None:
        """An agent also sees those children of its runs that are another's."""
        if not self.may_change(run):
            message = f"Run {run.id} belongs to {run.owner.describe() if run.owner else 'no token'}."
            raise Refusal("forbidden", message, Remedy("leave_it_to_its_token"), **header_of(run))

    def refuse_a_night(self, run: Run) -> None:
        if run.night:
            message = f"Run {run.id} is a night, which only safepark works on. Each of its tasks is a run of its own."
            raise Refusal("forbidden", message, Remedy("look_the_id_up"), **header_of(run))

    def confine(self, path: str, argument: str) -> str:
        """The real path, if the caller may name it."""
        real = os.path.realpath(path)
        if self.roots is not None and not is_inside(real, self.roots):
            raise Refusal(
                "forbidden",
                f"{argument}: {path} is outside the folders that you may work in.",
                Remedy("stay_within_the_roots"),
            )
        return real

    def confine_to(self, workspace: Workspace) -> None:
        """Refuse a run that works outside the configured roots."""
        if self.roots_bind_runs and workspace.folder:
            self.confine(workspace.folder, "run_id")

    def choose_workspace(self, given: str | None) -> str | None:
        if given is None:
            return storable_path(self.workspace, "workspace")
        path = self.confine(os.path.join(self.workspace or "", os.path.expanduser(given)), "workspace")
        if not os.path.isdir(path):
            raise invalid("workspace", f"{given} is not a folder")
        return storable_path(usable_workspace(path), "workspace")

    def joining(self, since: int | None = None) -> JoiningFields:
        """The event fields that make this caller the one working on a run."""
        now = ticks_now()
        fields = JoiningFields(owner=self.owner, ticks=now)
        if self.conversation:
            update = {"boot": boot_id(), "since": now if since is None else since}
            fields["conversation"] = self.conversation.model_copy(update=update)
        return fields

    def owns(self, run: Run) -> bool:
        return self.is_its_owner(run) or bool(self.agent and self.agent == run.agent)

    def is_its_owner(self, run: Run) -> bool:
        """Say whether it is this very caller, and not only one of the same agent."""
        return run.id == self.run_id or bool(self.owner and run.owner and self.owner.id == run.owner.id)

    def refuse_to_end_a_relative(self, run: Run) -> None:
        """A sub-agent parks or finishes neither its parent's run nor a sibling's."""
        own, other = self.conversation, run.conversation
        if own and own.within and other and other.id != own.id and own.within in (other.id, other.within):
            whose = "the agent that started you" if other.id == own.within else "another sub-agent"
            message = f"Run {run.id} is that of {whose}."
            raise Refusal("forbidden", message, Remedy("park_only_your_own_run"), **header_of(run))

    def was_displaced(self, run: Run) -> bool:
        """Whether another caller has taken this attempt from it, by ending its wait."""
        names = set()
        if self.owner:
            names.add(self.owner.id)
        if self.run_id == run.id:
            names.add(supervisor_id(run.id))
        return run.owner is not None and run.owner.id not in names and not names.isdisjoint(run.displaced_owners)

    def fence(self, run: Run, given: int | None) -> None:
        """Refuse a caller that speaks for any attempt but the current one."""
        if given is None and self.token and self.is_its_owner(run):  # it may have resumed through another server
            return
        stated = given or self.attempts.get(run.id)
        if stated == run.attempt:
            return
        if stated is None:
            if run.attempt == 1 or self.owns(run):
                return
            message = f"Run {run.id} has been resumed, and this call does not say which attempt it belongs to."
            raise Refusal("stale_attempt", message, Remedy("name_your_attempt"), **header_of(run))
        if stated > run.attempt:
            raise invalid("attempt", f"run {run.id} is only at attempt {run.attempt}")
        message = f"Attempt {stated} of run {run.id} is over; attempt {run.attempt} has taken its place."
        raise Refusal("stale_attempt", message, Remedy("stop_working_on_it"), **header_of(run))


def storable_path(path: str | None, argument: str) -> str | None:
    """A run's folder is stored and shown as text, which a name of other bytes cannot be."""
    if path and shown(path) != path:
        raise invalid(argument, f"the path {shown(path)} is not UTF-8; rename that folder")
    return path


def new_session() -> Owner:
    """This process, as the owner of runs for a caller that has no conversation."""
    return Owner(kind="session", id=f"session-{secrets.token_hex(6)}", process=identify(os.getpid()))


def supervised_attempts() -> dict[str, int]:
    """The attempt that a supervisor launched this process for, if one did."""
    run_id, attempt = os.environ.get(markers.RUN), os.environ.get(markers.ATTEMPT, "")
    if run_id and attempt.isdecimal():
        return {run_id: int(attempt)}
    return {}
