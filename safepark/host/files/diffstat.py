"""This module shows how files differ. Git compares copies outside the repository, so none of its filters run."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from safepark.core.model.scene import Change, FileChange
from safepark.host.files.git import Git
from safepark.text import shown

LISTED_FILES = 200
DIFFED_BYTES = 256 << 10
_PATCH_CHARACTERS = 1 << 20
_SMALL_PATCH = 16 << 10
_BYTES_AT_ONCE = 8 << 20
_DIFF = ("diff", "--no-index", "--no-prefix", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv", "--text")
_LAYOUT = ("--unified=3", "--diff-algorithm=myers", "--ignore-cr-at-eol")
_ONE_FILE = re.compile(r"(?m)^diff --git a/(\d+) b/\d+\n(?:[^@d].*\n)*")


class Diffstat:
    def __init__(self, patch_characters: int = _PATCH_CHARACTERS) -> None:
        self.count = 0
        self._room_for_hunks = patch_characters
        self._kept_for_small_ones = patch_characters // 4
        self._changes: list[FileChange] = []
        self._hunks: dict[str, str] = {}
        self._waiting: list[tuple[FileChange, bytes, bytes]] = []

    @property
    def room(self) -> int:
        return LISTED_FILES - len(self._changes)

    @property
    def changes(self) -> list[FileChange]:
        self._compare()
        return self._changes

    @property
    def hunks(self) -> dict[str, str]:
        """They are kept by path."""
        self._compare()
        return self._hunks

    @property
    def patch(self) -> str:
        return "".join(f"--- a/{path}\n+++ b/{path}\n{hunks}" for path, hunks in sorted(self.hunks.items()))

    def add(self, path: str, change: Change, old: bytes | None, new: bytes | None, note: str | None = None) -> None:
        """None stands for content that is not at hand: too large, unless the note says why."""
        entry = FileChange(path=shown(path), change=change, note=note)
        self._changes.append(entry)
        if old is None or new is None:
            entry.note = note or "too large to compare"
            return
        if old == new:
            entry.insertions = entry.deletions = 0
            entry.note = note or ("its mode or its staged version differs" if change == "modified" else "empty")
            return
        if b"\0" in old or b"\0" in new:
            _remark(entry, "binary")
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
        reserved = self._kept_for_small_ones if len(hunks) > _SMALL_PATCH else 0
        if not hunks:
            _remark(entry, "only its line endings changed")
        elif len(hunks) > self._room_for_hunks - reserved:
            _remark(entry, "its lines were not kept, for their size")
        else:
            self._room_for_hunks -= len(hunks)
            self._hunks[entry.path] = hunks


def _remark(entry: FileChange, note: str) -> None:
    entry.note = "; ".join(filter(None, [entry.note, note]))


def hunks_in(patch: str) -> dict[str, str]:
    """Return them by path.

    A removed line can look like a file's header, but is never followed by a hunk's own header too.
    """
    pieces = re.split(r"(?m)^--- a/(.*)\n\+\+\+ b/\1\n(?=@@ )", patch)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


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
