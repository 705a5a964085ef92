"""How the parked work differs from HEAD. Git compares copies outside the repository, so none of its filters run."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from safepark.core.scene import Change, FileChange
from safepark.host.snapshots.git import Git
from safepark.text import shown

LISTED_FILES = 200
DIFFED_BYTES = 256 << 10
_PATCH_CHARACTERS = 1 << 20
_BYTES_AT_ONCE = 8 << 20
_DIFF = ("diff", "--no-index", "--no-prefix", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv", "--text")
_LAYOUT = ("--unified=3", "--diff-algorithm=myers", "--ignore-cr-at-eol")
_ONE_FILE = re.compile(r"(?m)^diff --git a/(\d+) b/\d+\n(?:[^@d].*\n)*")


class Diffstat:
    def __init__(self) -> None:
        self.count = 0
        self._changes: list[FileChange] = []
        self._patches: dict[str, str] = {}
        self._waiting: list[tuple[FileChange, bytes, bytes]] = []

    @property
    def room(self) -> int:
        return LISTED_FILES - len(self._changes)

    @property
    def changes(self) -> list[FileChange]:
        self._compare()
        return self._changes

    @property
    def patch(self) -> str:
        self._compare()
        patch = ""
        for change in self._changes:
            if len(patch) < _PATCH_CHARACTERS:
                patch += self._patches.get(change.path, "")
        return patch

    def add(self, path: str, change: Change, old: bytes | None, new: bytes | None) -> None:
        """None stands for content that is too large to compare."""
        entry = FileChange(path=shown(path), change=change)
        self._changes.append(entry)
        if old is None or new is None or b"\0" in old or b"\0" in new:
            return
        if not old:
            self._note(entry, _all_new(new))
            return
        self._waiting.append((entry, old, new))
        if sum(len(old) + len(new) for _, old, new in self._waiting) > _BYTES_AT_ONCE:
            self._compare()

    def _compare(self) -> None:
        waiting, self._waiting = self._waiting, []
        with suppress(OSError):  # without git, the files are listed and their lines are not counted
            for (entry, _, _), hunks in zip(waiting, _hunks([each[1:] for each in waiting]), strict=True):
                self._note(entry, hunks)

    def _note(self, entry: FileChange, hunks: str) -> None:
        entry.insertions, entry.deletions = hunks.count("\n+"), hunks.count("\n-")
        if hunks:
            self._patches[entry.path] = f"--- a/{entry.path}\n+++ b/{entry.path}\n{hunks}"


def _all_new(content: bytes) -> str:
    """There is nothing to compare, so git is spared."""
    lines = [f"+{line.decode(errors='replace')}\n" for line in content.splitlines()]
    return f"@@ -0,0 +1,{len(lines)} @@\n{''.join(lines)}" if lines else ""


def _hunks(pairs: list[tuple[bytes, bytes]]) -> list[str]:
    if not pairs:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        for side, name in enumerate("ab"):
            os.mkdir(os.path.join(scratch, name))
            for number, pair in enumerate(pairs):
                Path(scratch, name, str(number)).write_bytes(pair[side])
        alone = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "HOME": scratch, "XDG_CONFIG_HOME": scratch}
        output = Git(scratch, alone).run(*_DIFF, *_LAYOUT, "a", "b", good_codes=(0, 1))
    pieces = _ONE_FILE.split(output.decode(errors="replace").replace("\r\n", "\n"))
    by_number = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    return [by_number.get(str(number), "") for number in range(len(pairs))]
