"""A running container, as `docker inspect` and `podman inspect` both describe it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from safepark.home.container_commands import Start
from safepark.host.files.paths import is_inside
from safepark.text import clip, command_line, mask

_PROJECT = "com.docker.compose.project"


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
        """Those of the workspace, of a part of it, or of a folder above it."""

        def overlaps(source: str) -> bool:
            real = os.path.realpath(re.sub(r"^/host_mnt(?=/)", "", source))  # as Docker Desktop has the host's files
            return is_inside(real, [workspace]) or is_inside(workspace, [real])

        return [each for each in self.mounts if os.path.isabs(each.source) and overlaps(each.source)]

    def fits(self, start: Start) -> bool:
        """Whether that command would have started this container."""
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
        pairs = zip(command, self.command, strict=False)
        is_same = len(command) == len(self.command) and all("$" in typed or typed == mask(ran) for typed, ran in pairs)
        return is_same and (image.startswith("$") or _short(image) == _short(self.image))


def _short(image: str) -> str:
    return re.sub(r"^(docker\.io/(library/)?|localhost/)|:latest$", "", image)
