"""This module tells whose a container is, and what it means for a park."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from safepark.core.model.reports import KeptJob
from safepark.core.model.scene import Disturbance, PortOrLock, Seen, Stopped
from safepark.home.activity import ContainerCommand, container_commands_of, note_ended
from safepark.home.container_commands import starts_of
from safepark.host.paths import is_inside
from safepark.host.processes.identity import moment_of, start_of
from safepark.host.processes.ownership import Census, Ownership, working_folder
from safepark.host.processes.table import Process, ProcessTable
from safepark.host.scene.engines import Container, Engines
from safepark.text import name_some, within

LABEL = "safepark.run"
_SLACK_SECONDS = 1  # an engine in a virtual machine has a clock of its own
_MONITORS = ("conmon", "containerd-shim")


@dataclass
class ContainerFindings:
    remaining: list[Disturbance] = field(default_factory=list)
    reported: list[Seen] = field(default_factory=list)
    kept_jobs: list[str] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    kept: list[KeptJob] = field(default_factory=list)
    kept_own: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Containers:
    def __init__(self, engines: Engines, table: ProcessTable, ownership: Ownership, workspace: str | None) -> None:
        self._engines = engines
        self._table = table
        self._ownership = ownership
        self._workspace = workspace

    def own(self) -> list[tuple[Container, str]]:
        """Return those that the run may stop, each with why it is the run's."""
        return [(each, why) for each, why in self._judged() if why and not self._job_keeping(each, is_own=True)]

    def perhaps_own(self) -> list[Seen]:
        """Return those near its workspace that began during the run, but were not seen to be the run's."""
        unknown = [each for each, why in self._judged() if not why and self._is_new_and_unclaimed(each)]
        return [self._as_unknown(each) for each in unknown if self._is_near(each)]

    def stop(self, grace_seconds: float) -> list[Stopped]:
        own = self.own()
        if not own:
            return []
        self._engines.stop([container for container, _ in own], grace_seconds)
        left, in_use = {each.id for each in self._engines.running()}, self._table.ports_in_use()
        records = []
        for container, why in own:
            survived = container.id in left or not self._engines.is_answering(container)
            ended = (
                "stopped, and removed since it ran with --rm" if container.removes_itself else "stopped, not removed"
            )
            records.append(
                Stopped(
                    **dict(seen(container, why)),
                    ended="still running" if survived else ended,
                    is_running=survived,
                    ports=[PortOrLock(name=port, free=not survived and port not in in_use) for port in container.ports],
                    mounts=[mount.describe() for mount in container.mounts[:20]],
                )
            )
        return records

    def look(self) -> ContainerFindings:
        found = ContainerFindings()
        for container, why in self._judged():
            job = self._job_keeping(container, is_own=why is not None)
            if job:
                found.kept.append(job)
                found.kept_own += [container.identity] if why else []
                reason = job.reason or "no reason given"
                found.kept_jobs.append(
                    f"container {container.name} ({container.describe()}) was kept running: {reason}"
                )
            elif why:
                found.remaining.append(self._disturbance(container, f"is still running, though {why}"))
            else:
                self._weigh_unknown(container, found)
        for trouble in self._engines.troubles:
            (found.doubts if trouble.is_doubt else found.notes).append(trouble.what)
        return found

    def _weigh_unknown(self, container: Container, found: ContainerFindings) -> None:
        mounts = container.mounts_of(self._workspace) if self._workspace else []
        writable = name_some([mount.describe() for mount in mounts if mount.writable])
        if container.started < self._ownership.began:
            if writable:
                found.exceptions.append(f"container {container.name} was there before the run, and mounts {writable}")
        elif writable:
            found.remaining.append(self._disturbance(container, f"began during the run, and can write to {writable}"))
        elif self._is_new_and_unclaimed(container):
            found.reported.append(self._as_unknown(container))

    def _is_new_and_unclaimed(self, container: Container) -> bool:
        return container.started >= self._ownership.began and LABEL not in container.labels

    def _is_near(self, container: Container) -> bool:
        if self._workspace is None:
            return False
        return bool(container.mounts_of(self._workspace)) or is_inside(
            container.project_folder or "", [self._workspace]
        )

    def _as_unknown(self, container: Container) -> Seen:
        why = "it began during the run" + within(" and listens on ", name_some(container.ports))
        why += f", but was not seen to be the run's; `{self._engines.stop_command(container)}` stops it"
        return seen(container, why).model_copy(update={"may_be_own": self._is_near(container) or None})

    def _disturbance(self, container: Container, why: str) -> Disturbance:
        why += f"; `{self._engines.stop_command(container)}` stops it"
        return Disturbance(why=why, container=container.name, command=container.describe())

    def _job_keeping(self, container: Container, is_own: bool) -> KeptJob | None:
        """As with processes, part of a command names only the run's own."""
        for job in self._ownership.keep_running:
            name = job.container or job.command or ""
            if container.answers_to(name) or (is_own and job.command and job.command in container.describe()):
                return job
        return None

    def _judged(self) -> list[tuple[Container, str | None]]:
        running = self._engines.running()
        if not running:
            return []
        census = Census(self._table, self._ownership)
        owned = [process for process, _ in census.sweep()]
        tagged = [process for process, judgement in census.judged.values() if judgement.owned or judgement.daemon]
        monitors = [process for process in tagged if process.name.startswith(_MONITORS)]
        commands = [*self._noted(), *(each for process in owned for each in self._under_way(process))]
        running.sort(key=lambda container: container.started)
        judged = [(container, self._why_own(container, monitors, commands)) for container in running]
        self._ownership.remembered.update({container.identity: why for container, why in judged if why})
        return judged

    def _why_own(self, container: Container, monitors: list[Process], commands: list[ContainerCommand]) -> str | None:
        run_id = self._ownership.run_id
        was_seen = self._take_command(container, commands)
        if LABEL in container.labels:
            return f"it has the label {LABEL}={run_id}" if container.labels[LABEL] == run_id else None
        if container.identity in self._ownership.remembered:
            return self._ownership.remembered[container.identity]
        if any(container.id in process.argv for process in monitors):
            return "a process of the run started it"
        return "the run's own command started it" if was_seen else None

    def _take_command(self, container: Container, commands: list[ContainerCommand]) -> bool:
        """One `run` starts one container, so it is then used up, also for later looks."""
        for each in commands:
            in_time = each.since - _SLACK_SECONDS <= container.started <= each.until + _SLACK_SECONDS
            if in_time and container.fits(each.start):
                if each.start.verb == "run":
                    commands.remove(each)
                    if each.key and each.until > container.started:
                        note_ended(self._ownership.home, each.key, each.mark, container.started - _SLACK_SECONDS / 2)
                return True
        return False

    def _noted(self) -> Iterator[ContainerCommand]:
        home = self._ownership.home
        yield from container_commands_of(home, self._ownership.run_id)
        for conversation in self._ownership.conversations:
            since = moment_of(conversation.since) - 0.05  # a start time is cut to hundredths
            until = moment_of(conversation.until) if conversation.until else float("inf")
            relatives = self._ownership.relatives
            for agent in {conversation.id, *(relatives.own_sub_agents if relatives else ())}:
                yield from (each for each in container_commands_of(home, agent) if since <= each.since <= until)

    def _under_way(self, process: Process) -> Iterator[ContainerCommand]:
        """Find commands such as `docker compose up`, in the foreground of a job."""
        if not any("docker" in word or "podman" in word for word in process.argv[:2]):
            return
        for start in starts_of(process.argv, working_folder(self._table, process)):
            yield ContainerCommand(start, moment_of(start_of(process.identity)), float("inf"))


def seen(container: Container, why: str) -> Seen:
    return Seen(pid=container.pid, command=container.describe(), why=why, container=container.name)
