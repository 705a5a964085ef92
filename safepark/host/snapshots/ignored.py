"""This module says which files a checkpoint does not hold because they were ignored. An undo leaves those alone."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from safepark.host.files.git import Git
from safepark.host.files.listing import stand_in_repository
from safepark.host.snapshots.compare import Snapshot
from safepark.host.snapshots.layout import parents_of


class IgnoredThen:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._named = set(snapshot.manifest.ignored())

    def may_cover(self, path: str) -> bool:
        return path in self._named or any(f"{folder}/" in self._named for folder in (path, *parents_of(path)))

    def among(self, paths: Collection[str]) -> set[str]:
        """A checkpoint names a whole folder that had only ignored files, so within one its rules decide."""
        doubtful = [path for path in paths if path not in self._named and self.may_cover(path)]
        try:
            return self._named.intersection(paths) | (self._by_its_rules(doubtful) if doubtful else set())
        except OSError:
            return self._named.intersection(paths).union(doubtful)

    def _by_its_rules(self, paths: list[str]) -> set[str]:
        snapshot = self._snapshot
        files = snapshot.versions({path for path in snapshot.manifest.paths() if Path(path).name == ".gitignore"})
        contents = dict(snapshot.contents.of(files.values()))
        rules = {path: contents.get(version, b"") for path, version in files.items()}
        for prefix, repository in snapshot.repositories.items():
            if digest := repository.state.get("info/exclude"):
                name = f"{prefix}.gitignore"
                rules[name] = (snapshot.contents.stored(digest) or b"") + b"\n" + rules.get(name, b"")
        with tempfile.TemporaryDirectory() as scratch, stand_in_repository(scratch, scratch) as git:
            for path, content in rules.items():
                Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, path).write_bytes(content)
            return _checked(git, paths)


def _checked(git: Git, paths: list[str]) -> set[str]:
    names = os.fsencode("".join(f"./{path}\0" for path in paths))
    answer = git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=names, good_codes=(0, 1))
    return {path.removeprefix("./") for path in os.fsdecode(answer).split("\0")[:-1]}
