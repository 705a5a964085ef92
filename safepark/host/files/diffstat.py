"""This module shows how files differ. Git compares copies outside the repository, so none of its filters run."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from safepark.core.model.scene import FileChange
from safepark.host.files.git import Git
from safepark.masking import masked_source

_PATCH_CHARACTERS = 1 << 20
_SMALL_PATCH = 16 << 10
_BYTES_AT_ONCE = 8 << 20
_DIFF = ("diff", "--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--no-textconv")
_LAYOUT = ("--no-renames", "--text", "--unified=3", "--diff-algorithm=myers", "--ignore-cr-at-eol")
CREDENTIAL = "seems to hold a credential"
TOO_LARGE = "too large to compare"
_WITH_NO_LINES = {
    "modified": "its mode or its staged version differs",
    "added": "empty",
    "removed": "empty",
    "renamed": None,
}
_ONE_FILE = re.compile(r"(?m)^diff --git a/(\d+) b/\d+\n(?:[^@d].*\n)*")


class Diffstat:
    def __init__(self, patch_characters: int = _PATCH_CHARACTERS) -> None:
        self._room_for_hunks = patch_characters
        self._kept_for_small_ones = patch_characters // 4
        self._changes: list[FileChange] = []
        self._hunks: dict[str, str] = {}
        self._waiting: list[tuple[FileChange, bytes, bytes]] = []

    @property
    def changes(self) -> list[FileChange]:
        self._compare()
        return self._changes

    @property
    def hunks(self) -> dict[str, str]:
        """They are kept by path."""
        self._compare()
        return self._hunks

    def add(self, entry: FileChange, old: bytes | None, new: bytes | None) -> None:
        """None stands for content that is not at hand: too large, unless the note says why."""
        self._changes.append(entry)
        if old is None or new is None:
            entry.note = entry.note or TOO_LARGE
            return
        if old == new:
            entry.insertions = entry.deletions = 0
            entry.note = entry.note or _WITH_NO_LINES[entry.change]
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
        hunks, adds_a_credential = _masked(entry.path, hunks)
        if adds_a_credential:
            _remark(entry, CREDENTIAL)
        reserved = self._kept_for_small_ones if len(hunks) > _SMALL_PATCH else 0
        if not hunks:
            _remark(entry, "only its line endings changed")
        elif len(hunks) > self._room_for_hunks - reserved:
            _remark(entry, "its lines were not kept, for their size")
        else:
            self._room_for_hunks -= len(hunks)
            self._hunks[entry.path] = hunks


def _masked(path: str, hunks: str) -> tuple[str, bool]:
    """Also say whether a line that it adds has something masked."""
    lines = hunks.split("\n")
    masked = masked_source(path, "\n".join(line[1:] for line in lines)).split("\n")
    masked = [line[:1] + each for line, each in zip(lines, masked, strict=True)]
    return "\n".join(masked), any(line != each and line[0] == "+" for line, each in zip(lines, masked, strict=True))


def _remark(entry: FileChange, note: str) -> None:
    entry.note = "; ".join(filter(None, [entry.note, note]))


def patch_of(hunks: Mapping[str, str]) -> str:
    return "".join(f"--- a/{path}\n+++ b/{path}\n{hunks[path]}" for path in sorted(hunks))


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
    olds, news = ({str(number): pair[side] for number, pair in enumerate(pairs)} for side in (0, 1))
    output = _git_diff(olds, news, _LAYOUT)
    pieces = _ONE_FILE.split(output.decode(errors="replace").replace("\r\n", "\n"))
    by_number = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    return [by_number.get(str(number), "") for number in range(len(pairs))]


def similar_pairs(removed: Sequence[bytes], added: Sequence[bytes]) -> dict[int, int]:
    """Return each added file that git takes for a renamed one, with that one, by their positions."""
    olds, news = (
        {f"{side}{n}": each for n, each in enumerate(files)} for side, files in (("o", removed), ("n", added))
    )
    with suppress(OSError):
        output = _git_diff(olds, news, ("--find-renames", "--name-status")).decode() if olds and news else ""
        return {int(new): int(old) for old, new in re.findall(r"(?m)^R\d+\ta/o(\d+)\tb/n(\d+)$", output)}
    return {}


def _git_diff(olds: Mapping[str, bytes], news: Mapping[str, bytes], options: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        for side, files in (("a", olds), ("b", news)):
            os.mkdir(os.path.join(scratch, side))
            for name, content in files.items():
                Path(scratch, side, name).write_bytes(content)
        alone = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "HOME": scratch, "XDG_CONFIG_HOME": scratch}
        return Git(scratch, alone).run(*_DIFF, *options, "a", "b", good_codes=(0, 1))
