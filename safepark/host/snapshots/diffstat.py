"""How the parked work differs from HEAD, worked out here because `git diff` would run the repository's filters."""

import difflib

from safepark.core.scene import Change, FileChange
from safepark.text import shown

LISTED_FILES = 200
DIFFED_BYTES = 256 << 10
_PATCH_CHARACTERS = 1 << 20


class Diffstat:
    def __init__(self) -> None:
        self.changes: list[FileChange] = []
        self.count = 0
        self.patch = ""

    def add(self, path: str, change: Change, old: bytes | None, new: bytes | None) -> None:
        """None stands for content that is too large to compare."""
        entry = FileChange(path=shown(path), change=change)
        self.changes.append(entry)
        if old is None or new is None or b"\0" in old or b"\0" in new:
            return
        before, after = (content.decode(errors="replace").splitlines() for content in (old, new))
        lines = list(difflib.unified_diff(before, after, f"a/{entry.path}", f"b/{entry.path}", lineterm=""))
        entry.insertions = sum(line.startswith("+") for line in lines[2:])
        entry.deletions = sum(line.startswith("-") for line in lines[2:])
        if len(self.patch) < _PATCH_CHARACTERS:
            self.patch += "".join(f"{line}\n" for line in lines)
