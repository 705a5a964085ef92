"""This module tells which processes are a run's own.

Some carry its tag and are not its work: safepark's own, shared daemons, other MCP servers, and a sub-agent's jobs.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from safepark import markers
from safepark.clients import client_named
from safepark.core.model.reports import KeptJob
from safepark.core.model.run import Conversation
from safepark.home import home_folder, user_id
from safepark.host.paths import is_inside
from safepark.host.processes.identity import start_of
from safepark.host.processes.table import Process, ProcessTable
from safepark.text import mask

_OWN_MODULES = {"safepark.watcher": "watcher", "safepark.supervision": "run"}
_OWN_COMMANDS = ("serve", "watcher", "wait", "hook", "run", "night", "exec", "inbox")
# Each hands its environment on to jobs that the user starts through it later.
_SHARED_NAME = re.compile(
    r"tmux.*|screen|zellij|sshd.*|ssh-agent|gpg-agent|dbus-daemon|watchman|sccache|adb|bazel.*|buck2?d?"
    r"|code(-server|-insiders)?|codium|cursor|zed.*|sublime_text|idea|pycharm|gnome-terminal.*"
    # Containers are stopped through their engine, and some of its helpers serve them all.
    r"|conmon|slirp4netns|pasta.*|rootlessport.*|aardvark-dns|fuse-overlayfs|podman pause",
    re.IGNORECASE,
)
_SHARED_COMMAND = re.compile(
    r"^ssh: .*\[mux\]|^\S*emacs\S* .*--(bg-|fg-)?daemon|^\S*java .*(Gradle|KotlinCompile)Daemon|catatonit -P$"
    r"|^\S*cline\S* --cline-hub-daemon"
)
_PRIVATE_TMUX = re.compile(r"\S*tmux\S*(?: -[2CDlNuv]+| -[cfT] \S+)* -[2CDlNuv]*[LS] ?(?!(?:\S*/)?default(?: |$))\S")
# Not cmd, through which MCP servers are often started.
_SHELLS = ("sh", "bash", "dash", "zsh", "fish", "powershell", "pwsh")
_NOT_TOLD_APART = "which of the conversation's agents started it cannot be told"


def _program_of(process: Process) -> str:
    return process.name.lower().removesuffix(".exe")


def _is_shell(process: Process) -> bool:
    return _program_of(process) in _SHELLS


def own_role(process: Process) -> str | None:
    """Return `serve`, `watcher`, `keeper` and so on, for a process of safepark itself."""
    argv = process.argv[:8]
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        if word.endswith(os.path.join("safepark", "supervision", "keeper.py")):
            return "keeper"
        if word in _OWN_MODULES:
            return _OWN_MODULES[word]
        if (
            os.path.basename(word).lower() in ("safepark", "safepark.exe", "safepark_server")
            and following in _OWN_COMMANDS
        ):
            return following
    return None


def is_wait_shell(process: Process) -> bool:
    """The exit of the shell around a background `safepark wait` is what wakes the agent."""
    return _is_shell(process) and bool(re.search(r"safepark wait \S", " ".join(process.argv)))


def is_idle_shell(process: Process) -> bool:
    return _is_shell(process) and all(word.startswith("-") for word in process.argv[1:])


def is_shared_daemon(process: Process) -> bool:
    if _PRIVATE_TMUX.match(" ".join(process.argv)):  # the user's own `tmux` does not lead to its socket
        return False
    return bool(_SHARED_NAME.fullmatch(_program_of(process)) or _SHARED_COMMAND.search(" ".join(process.argv)))


def speaks_stdio(table: ProcessTable, process: Process) -> bool:
    """Say whether a client's child is wired like an MCP server. A shell job reads from nothing, or a terminal."""
    is_shell, given = _is_shell(process), table.markers(process.pid)
    if is_idle_shell(process) or (is_shell and not given.keys().isdisjoint(markers.CLIENT_PID)):
        return False
    source, sink = table.stream(process.pid, 0), table.stream(process.pid, 1)
    if not source:  # descriptors cannot be seen here, and a job's shell may have replaced itself with its command
        inherited = table.markers(process.parent)
        return not is_shell and all(given.get(name) in (None, inherited.get(name)) for name in markers.ONLY_IN_JOBS)
    piped = all(each.startswith(("pipe:", "socket:")) for each in (source, sink))
    return piped and source != table.stream(process.parent, 0)


@dataclass
class Relatives:
    marker: str  # the id of the conversation at the top
    me: str
    since: int
    shell_times: Sequence[tuple[str, int, int]]
    worktrees: Mapping[str, str]
    apart: Mapping[str, str] = field(default_factory=dict)  # sub-agents whose jobs are their own, with their runs

    @property
    def is_sub_agent(self) -> bool:
        return self.me != self.marker

    @property
    def own_sub_agents(self) -> set[str]:
        """Return those whose jobs are the run's, since they have no live run of their own."""
        if self.is_sub_agent:
            return set()
        return {agent for agent, _, _ in self.shell_times} - self.apart.keys()

    def starters_of(self, table: ProcessTable, process: Process) -> set[str]:
        """Return every agent that may have started it."""
        start, folder = start_of(process.identity), working_folder(table, process)
        busy = {agent for agent, since, until in self.shell_times if since <= start <= until}
        at_home = {agent for agent, worktree in self.worktrees.items() if is_inside(folder, [worktree])}
        if at_home and (at_home & busy or not busy):
            return at_home
        return (busy - self.worktrees.keys()) or busy


def working_folder(table: ProcessTable, process: Process) -> str:
    with suppress(PermissionError):
        return next((use.path for use in table.file_uses(process.pid, bool) if use.how == "works in"), "")
    return ""


@dataclass
class Ownership:
    """This is what a run may call its own."""

    run_id: str
    home: str
    conversations: Sequence[Conversation] = ()
    spared: frozenset[str] = frozenset()  # servers and clients at work on the run
    keep_running: Sequence[KeptJob] = ()
    remembered: dict[str, str] = field(default_factory=dict)  # owned earlier, perhaps by a parent that has died since
    began: float = math.inf  # when this stretch of its work began
    relatives: Relatives | None = None


class Judgement(NamedTuple):
    owned: str | None = None  # why it may be stopped
    shielded: str | None = None  # why it and its descendants are left alone despite a tag
    passes_on: str | None = None  # why its children are owned
    kept: KeptJob | None = None
    is_a_relatives: bool = False  # another agent of the conversation started it
    daemon: str | None = None  # the name of the shared daemon, started by the run, that it is or runs under


_FOREIGN = Judgement()


class Census:
    """This is one look at the machine. It remembers its answers, so take a new one once pids may have been reused."""

    def __init__(self, table: ProcessTable, ownership: Ownership) -> None:
        self._table = table
        self._ownership = ownership
        self._uid = user_id()
        self._run_tag = markers.limit_tag(ownership.home, ownership.run_id)
        self._conversation_tags = {
            markers.conversation_tag(ownership.home, each.id): each for each in ownership.conversations
        }
        self._needles = (
            f"{markers.RUN}={ownership.run_id}".encode(),
            *(f"={each.within or each.id}".encode() for each in ownership.conversations),
        )
        self._untagged: set[int] = set()
        self._announced: set[int] = set()
        self.judged: dict[int, tuple[Process, Judgement]] = {}

    def sweep(self) -> Iterator[tuple[Process, str]]:
        """Yield each owned process that earlier sweeps have not given as soon as it is found, the newest first."""
        for pid in self._newest_first():
            if pid not in self.judged and pid not in self._untagged:
                if self._may_be_tagged(pid):
                    yield from self._announce(pid)
                else:
                    self._untagged.add(pid)
        if self._ownership.remembered or any(judgement.passes_on for _, judgement in self.judged.values()):
            for pid in sorted(self._untagged | self.judged.keys(), reverse=True):
                yield from self._announce(pid)
            self._untagged &= self.judged.keys()

    def judge(self, pid: int) -> Judgement:
        if pid not in self.judged:
            process = self._table.read(pid) if pid > 0 else None
            if process is None:
                return _FOREIGN
            self.judged[pid] = process, _FOREIGN  # ends the recursion if a reused pid closes a loop
            self.judged[pid] = process, self._weigh(process, self.judge(process.parent))
        return self.judged[pid][1]

    def _newest_first(self) -> Iterator[int]:
        # Listing takes long enough for a fork chain to move on, so the very newest pid is tried before it.
        newest = self._table.newest_pid()
        if newest:
            yield newest
        yield from sorted(self._table.pids(), key=lambda pid: (pid <= (newest or pid) + 1000, pid), reverse=True)

    def _announce(self, pid: int) -> Iterator[tuple[Process, str]]:
        why = self.judge(pid).owned
        if why and pid not in self._announced:
            self._announced.add(pid)
            yield self.judged[pid][0], why

    def _may_be_tagged(self, pid: int) -> bool:
        tag = markers.read_limit_tag(pid)
        return tag == self._run_tag or tag in self._conversation_tags or self._table.may_carry(pid, self._needles)

    def _weigh(self, process: Process, parent: Judgement) -> Judgement:
        role = own_role(process)
        if process.pid == 1 or (role and process.identity in self._ownership.spared):
            return _FOREIGN
        if process.identity in self._ownership.spared:
            return Judgement(passes_on=parent.passes_on)
        if parent.shielded:
            return self._under_a_shield(process, parent)
        environment = self._table.markers(process.pid)
        among_relatives = None if role else self._weigh_among_relatives(process, parent, environment)
        return among_relatives or self._weigh_by_its_tags(process, parent, environment, role)

    def _weigh_among_relatives(
        self, process: Process, parent: Judgement, environment: Mapping[str, str]
    ) -> Judgement | None:
        """Return none where the usual rules decide."""
        ownership, relatives = self._ownership, self._ownership.relatives
        if relatives is None or relatives.marker not in map(environment.get, markers.CONVERSATION):
            return None
        if not relatives.is_sub_agent:
            return None if parent.owned or parent.daemon else self._shield_of_a_child(process, relatives)
        if environment.get(markers.RUN) == ownership.run_id:
            return None
        why = parent.passes_on or ownership.remembered.get(process.identity)
        if why:
            return self._weigh_job(process, environment, why)
        if parent.is_a_relatives or start_of(process.identity) < relatives.since or is_wait_shell(process):
            return Judgement(is_a_relatives=True)
        return self._weigh_for_a_sub_agent(process, environment, relatives)

    def _weigh_for_a_sub_agent(
        self, process: Process, environment: Mapping[str, str], relatives: Relatives
    ) -> Judgement:
        starters = relatives.starters_of(self._table, process)
        if starters == {relatives.me}:
            return self._weigh_job(process, environment, "the run's sub-agent started it")
        if relatives.me in starters or not starters:
            return Judgement(shielded=_NOT_TOLD_APART)
        return Judgement(is_a_relatives=True)

    def _shield_of_a_child(self, process: Process, relatives: Relatives) -> Judgement | None:
        starters = relatives.starters_of(self._table, process) if relatives.apart else set()
        children = sorted(relatives.apart[agent] for agent in starters if agent in relatives.apart)
        if not children:
            return None
        return Judgement(shielded=f"it is a job of child run {children[0]}" if len(starters) == 1 else _NOT_TOLD_APART)

    def _weigh_by_its_tags(
        self, process: Process, parent: Judgement, environment: Mapping[str, str], role: str | None
    ) -> Judgement:
        # A woken conversation keeps the marker of its wake when it goes on to another run.
        marker = environment.get(markers.RUN, self._ownership.run_id)
        if marker not in (self._ownership.run_id, environment.get(markers.WOKEN_RUN)):
            return _FOREIGN
        tag = self._tag(process, environment)
        if role == "keeper" and tag:
            return Judgement(passes_on="it ran under the run's keeper")
        if role or is_wait_shell(process):
            return _FOREIGN
        why = tag or parent.passes_on or self._ownership.remembered.get(process.identity)
        return self._weigh_job(process, environment, why)

    def _under_a_shield(self, process: Process, parent: Judgement) -> Judgement:
        if parent.daemon:
            for job in self._ownership.keep_running:
                if _is_job(process, job, owned=True):
                    return Judgement(shielded="named in keep_running", kept=job)
        return parent

    def _weigh_job(self, process: Process, environment: Mapping[str, str], why: str | None) -> Judgement:
        """`why` is what makes it the run's, if anything does."""
        for job in self._ownership.keep_running:
            if _is_job(process, job, owned=why is not None):
                return Judgement(shielded="named in keep_running", passes_on=why, kept=job)
        if why is None:
            return _FOREIGN
        if process.uid != self._uid:
            return Judgement(shielded="it has the run's tag but is another user's")
        if is_shared_daemon(process):
            shielded = "it is, or runs under, a shared daemon that may also hold the user's own jobs"
            return Judgement(shielded=shielded, daemon=process.name)
        if self._is_other_server(process, environment):
            return Judgement(shielded="it is, or runs under, another MCP server of the client")
        return Judgement(owned=why, passes_on=f"it descends from pid {process.pid}, which the run owns")

    def _tag(self, process: Process, environment: Mapping[str, str]) -> str | None:
        ownership = self._ownership
        limit = markers.read_limit_tag(process.pid)
        if limit == self._run_tag:
            return "it ran under the run's keeper"
        other_home = "SAFEPARK_HOME" in environment and home_folder(environment) != ownership.home
        if environment.get(markers.RUN) == ownership.run_id and not other_home:
            return f"it carries {markers.RUN}={ownership.run_id}"
        for conversation in ownership.conversations:
            marked = any(environment.get(name) == conversation.id for name in markers.CONVERSATION)
            tagged = self._conversation_tags.get(limit) is conversation
            in_its_shell = tagged and client_named(conversation.client).shell_variable in environment
            start = start_of(process.identity)
            if (marked or in_its_shell) and conversation.since <= start <= (conversation.until or start):
                return f"the run's {conversation.client} conversation started it"
        return None

    def _is_other_server(self, process: Process, environment: Mapping[str, str]) -> bool:
        """A client's other MCP servers inherit the same markers as its shell jobs."""
        if process.parent not in self.judged or self.judged[process.parent][0].identity not in self._ownership.spared:
            return False
        given_marker = markers.RUN in environment and markers.RUN not in self._table.markers(process.parent)
        return not given_marker and speaks_stdio(self._table, process)


def _is_job(process: Process, job: KeptJob, owned: bool) -> bool:
    """Part of a command line could match anyone's process, so it names only the run's own."""
    if job.pid == process.pid:
        return True
    line = " ".join(process.argv)
    return owned and job.command is not None and (job.command in line or job.command in mask(line))
