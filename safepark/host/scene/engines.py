"""This module asks Docker and Podman about their containers."""

import glob
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from safepark import markers
from safepark.clients.failures import MISREAD
from safepark.home import user_id
from safepark.home.activity import ContainerStart
from safepark.host.paths import is_inside
from safepark.host.processes.identity import status
from safepark.host.processes.table import ProcessTable
from safepark.text import clip, command_line, mask, masked_arguments

_PROJECT = "com.docker.compose.project"
_TIMEOUT = 1.8
_BEYOND_THE_GRACE = 15
_DOCKER_SOCKETS = (
    *("/var/run/docker.sock", "{runtime}/docker.sock"),
    *("{user}/.docker/run/docker.sock", "{user}/.docker/desktop/docker.sock"),
    *("{user}/.colima/default/docker.sock", "{user}/.orbstack/run/docker.sock", "{user}/.rd/docker.sock"),
)
_PODMAN_SOCKETS = (
    *("/run/podman/podman.sock", "{runtime}/podman/podman.sock"),
    # `podman machine` forwards its engine to these: the first two since Podman 5, and the last before.
    *("{runtime}/podman/*-api.sock", "{temporary}/podman/*-api.sock"),
    "{user}/.local/share/containers/podman/machine/*/podman.sock",
)


class Mount(NamedTuple):
    source: str
    destination: str
    writable: bool

    def describe(self) -> str:
        return f"{self.source} at {self.destination}" + ("" if self.writable else ", read-only")


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    image: str
    command: list[str]
    labels: dict[str, str]
    mounts: list[Mount]
    ports: list[str]
    started: float
    pid: int
    removes_itself: bool

    @classmethod
    def inspected(cls, facts: Any) -> "Container":
        config, published = facts["Config"], facts["NetworkSettings"].get("Ports") or {}
        return cls(
            id=facts["Id"],
            name=facts["Name"].lstrip("/"),
            image=config["Image"],
            command=config.get("Cmd") or [],
            labels=config.get("Labels") or {},
            mounts=[
                Mount(each.get("Source", ""), each["Destination"], each["RW"]) for each in facts.get("Mounts") or []
            ],
            ports=sorted(
                {
                    f"{inner.partition('/')[2]}:{each['HostPort']}"
                    for inner in published
                    for each in published[inner] or []
                }
            ),
            started=datetime.fromisoformat(facts["State"]["StartedAt"]).timestamp(),
            pid=facts["State"]["Pid"],
            removes_itself=bool(facts["HostConfig"].get("AutoRemove")),
        )

    @property
    def identity(self) -> str:
        return f"container/{self.id}"

    @property
    def project_folder(self) -> str | None:
        folder = self.labels.get(f"{_PROJECT}.working_dir")
        return folder and os.path.realpath(folder)

    def describe(self) -> str:
        return clip(command_line([self.image, *self.command]), 300)

    def is_called(self, name: str) -> bool:
        return name == self.name or (len(name) >= 12 and self.id.startswith(name))

    def answers_to(self, name: str) -> bool:
        return self.is_called(name) or name == self.labels.get("com.docker.compose.service")

    def mounts_of(self, workspace: str) -> list[Mount]:
        """Return those of the workspace, of a part of it, or of a folder above it."""

        def overlaps(source: str) -> bool:
            real = os.path.realpath(re.sub(r"^/host_mnt(?=/)", "", source))  # as Docker Desktop has the host's files
            return is_inside(real, [workspace]) or is_inside(workspace, [real])

        return [each for each in self.mounts if os.path.isabs(each.source) and overlaps(each.source)]

    def fits(self, start: ContainerStart) -> bool:
        """Say whether that command would have started this container."""
        if start.verb == "compose":
            if start.name:
                return self.labels.get(_PROJECT) == start.name
            return bool(self.project_folder and start.folder and is_inside(start.folder, [self.project_folder]))
        if start.verb == "start":
            return any(map(self.is_called, start.words))
        if start.name and "$" not in start.name:
            return self.name == start.name
        return any(self._is_run_by(word, start.words[index + 1 :]) for index, word in enumerate(start.words))

    def _is_run_by(self, image: str, command: Sequence[str]) -> bool:
        """A word with a variable may have been anything."""
        if not command:
            return _short(image) == _short(self.image)
        pairs = zip(command, masked_arguments(self.command), strict=False)
        is_same = len(command) == len(self.command) and all("$" in typed or typed == ran for typed, ran in pairs)
        return is_same and (image.startswith("$") or _short(image) == _short(self.image))


def _short(image: str) -> str:
    return re.sub(r"^(docker\.io/(library/)?|localhost/)|:latest$", "", image)


class Trouble(NamedTuple):
    what: str
    is_doubt: bool  # false where this user could not have started a container there either


class ContainerEngine(ABC):
    name: str
    program: str  # with the options that reach this engine, as a person would type it

    @abstractmethod
    def inspect_running(self) -> list[Any]: ...

    @abstractmethod
    def stop(self, container_id: str, grace_seconds: int) -> None: ...


class _Socket(ContainerEngine):
    """This is docker's API, which Podman serves too."""

    def __init__(self, path: str, program: str) -> None:
        self.name = self._path = path
        self.program = program

    def inspect_running(self) -> list[Any]:
        listed = self._ask("GET", "/containers/json", _TIMEOUT)
        return list(filter(None, (self._ask("GET", f"/containers/{each['Id']}/json", _TIMEOUT) for each in listed)))

    def stop(self, container_id: str, grace_seconds: int) -> None:
        self._ask("POST", f"/containers/{container_id}/stop?t={grace_seconds}", grace_seconds + _BEYOND_THE_GRACE)

    def _ask(self, method: str, path: str, timeout: float) -> Any:
        """Return none for a container that has gone meanwhile."""
        import http.client
        import socket

        if sys.platform == "win32":
            raise OSError("Windows has no such socket")
        connection = http.client.HTTPConnection("engine")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(timeout)
            connection.sock.connect(self._path)
            try:
                connection.request(method, path)
                response = connection.getresponse()
                body = response.read()
            except http.client.HTTPException as error:
                raise OSError(f"its answer is not HTTP ({error!r:.100})") from None
        if response.status >= 400 and response.status != 404:
            raise OSError(f"it answered {response.status}: {body.decode(errors='replace').strip()[:200]}")
        return json.loads(body) if response.status == 200 else None


class _Program(ContainerEngine):
    """Podman needs no daemon, and a remote engine is reached as its own program would."""

    def __init__(self, program: str) -> None:
        self.name = self.program = program

    def inspect_running(self) -> list[Any]:
        running = self._run(_TIMEOUT, "ps", "--quiet", "--no-trunc", check=True).split()
        if not running:
            return []
        # It fails for one that has gone meanwhile, and still describes the others.
        inspected: list[Any] = json.loads(self._run(_TIMEOUT, "container", "inspect", *running, check=False))
        return inspected

    def stop(self, container_id: str, grace_seconds: int) -> None:
        self._run(grace_seconds + _BEYOND_THE_GRACE, "stop", "-t", str(grace_seconds), container_id, check=True)

    def _run(self, timeout: float, *arguments: str, check: bool) -> str:
        try:
            done = subprocess.run(
                [self.program, *arguments],
                cwd=os.sep,
                env=markers.unmarked(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError("timed out") from None
        if check and done.returncode:
            raise OSError(mask(done.stderr.strip())[-200:])
        return done.stdout


def find_engines(table: ProcessTable) -> list[ContainerEngine]:
    """A variable that names an engine takes the place of the usual sockets."""
    docker_host, podman_host = os.environ.get("DOCKER_HOST"), os.environ.get("CONTAINER_HOST")
    engines = _named_or_usual("docker", "-H", docker_host, _DOCKER_SOCKETS)
    engines += _named_or_usual("podman", "--url", podman_host, _PODMAN_SOCKETS)
    if not docker_host:
        engines += _docker_contexts()
    if (
        not podman_host
        and shutil.which("podman")
        and (os.environ.get("CONTAINER_CONNECTION") or _podman_is_at_work(table))
    ):
        engines.insert(0, _Program("podman"))
    by_name: dict[str, ContainerEngine] = {}
    for each in engines:
        by_name.setdefault(each.name, each)
    return list(by_name.values())


def _named_or_usual(program: str, option: str, named: str | None, usual: tuple[str, ...]) -> list[ContainerEngine]:
    if named and not named.startswith("unix://"):
        return [_Program(program)]
    if named:
        return _sockets([named.removeprefix("unix://")], f"{program} {option} {named}")
    if sys.platform == "win32":
        return [_Program(program)] if shutil.which(program) else []
    places = {
        "runtime": glob.escape(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"),
        "temporary": glob.escape(tempfile.gettempdir()),
        "user": glob.escape(os.path.expanduser("~")),
    }
    return _sockets([path for each in usual for path in glob.glob(each.format(**places))], program)


def _sockets(paths: list[str], program: str) -> list[ContainerEngine]:
    return [_Socket(os.path.realpath(path), program) for path in paths if os.path.exists(path)]


def _docker_contexts() -> list[ContainerEngine]:
    """Return each context that is on this machine, and the current one wherever it is."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    engines: list[ContainerEngine] = []
    try:
        for file in sorted(folder.glob("contexts/meta/*/meta.json")):
            context = json.loads(file.read_bytes())
            name, host = context["Name"], context["Endpoints"]["docker"]["Host"]
            if host.startswith("unix://"):
                engines += _sockets([host.removeprefix("unix://")], command_line(["docker", "--context", name]))
            elif name == (os.environ.get("DOCKER_CONTEXT") or _current_context(folder)):
                engines.append(_Program("docker"))
    except (OSError, *MISREAD):
        engines.append(_Program("docker"))  # It knows its own files, or says what is wrong with them.
    return engines


def _current_context(folder: Path) -> Any:
    with suppress(FileNotFoundError):
        return json.loads((folder / "config.json").read_bytes()).get("currentContext")
    return None


def _podman_is_at_work(table: ProcessTable) -> bool:
    """Each of its containers has a `conmon`. Asking Podman itself is slow, and sets up its storage."""
    monitors = (table.read(pid) for pid in table.pids() if (status(pid) or [""])[0] == "conmon")
    return any(each and each.uid == user_id() for each in monitors)


class Engines:
    def __init__(self, engines: list[ContainerEngine]) -> None:
        self._engines = engines
        self._engine_of: dict[str, ContainerEngine] = {}
        self.troubles: list[Trouble] = []

    def __bool__(self) -> bool:
        return bool(self._engines or self.troubles)

    def running(self) -> list[Container]:
        """Ask them side by side, so that several that hang take no longer than one."""
        engines = list(self._engines)
        if not engines:
            return []
        found: dict[str, Container] = {}
        with ThreadPoolExecutor(len(engines)) as threads:
            for engine, containers in zip(engines, threads.map(self._ask, engines), strict=True):
                for container in containers:
                    found.setdefault(container.id, container)
                    self._engine_of.setdefault(container.id, engine)
        return list(found.values())

    def _ask(self, engine: ContainerEngine) -> list[Container]:
        try:
            return [Container.inspected(each) for each in engine.inspect_running()]
        except ConnectionRefusedError:
            pass  # the socket of an engine that is not running
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            what = f"the container engine {engine.name} could not be asked: {error}"
            self.troubles.append(Trouble(what, not isinstance(error, PermissionError)))
        self._engines.remove(engine)
        return []

    def stop(self, containers: list[Container], grace_seconds: float) -> None:
        def stop_one(container: Container) -> None:
            with suppress(OSError):  # the next look finds it still running
                self._engine_of[container.id].stop(container.id, math.ceil(grace_seconds))

        with ThreadPoolExecutor(16) as threads:
            list(threads.map(stop_one, containers))

    def is_answering(self, container: Container) -> bool:
        return self._engine_of[container.id] in self._engines

    def stop_command(self, container: Container) -> str:
        return f"{self._engine_of[container.id].program} stop {container.name}"
