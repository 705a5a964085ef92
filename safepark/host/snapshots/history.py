"""Saving the commits that no remote has, as git packs. Each save adds only what is new since the last."""

import tempfile
from collections.abc import Sequence

from safepark.canonical import fingerprint
from safepark.host.files.git import Git, GitError
from safepark.host.files.manifest import History
from safepark.store.content import Batch

_PIECE_BYTES = 8 << 20
_MOST_PACKS = 20


class Packer:
    def __init__(self, git: Git, pushed: Sequence[str], batch: Batch, earlier: History | None) -> None:
        self._git = git
        self._pushed = sorted(set(pushed))
        self._batch = batch
        self.history = History(remotes=fingerprint(self._pushed))
        # Packs that rest on other remote branches may need commits that no remote has any more.
        usable = earlier and earlier.remotes == self.history.remotes and len(earlier.packs) < _MOST_PACKS
        if earlier and usable and all(batch.has_whole(piece) for pack in earlier.packs for piece in pack):
            self.history = earlier.model_copy(deep=True)

    def add(self, tips: Sequence[str], room: int, base: Sequence[str]) -> int:
        """`base` is what a clone will have. Returns the bytes that it took. Raises GitError if they cannot be saved."""
        new = sorted({*tips} - {*self.history.tips, *base})
        if not new:
            return 0
        known = [*base, *self._git.present(self.history.tips)]
        with tempfile.TemporaryFile() as wanted, tempfile.TemporaryFile() as pack:
            wanted.write("".join(f"{line}\n" for line in (*new, "--not", *known)).encode())
            wanted.seek(0)
            packing = (
                "pack-objects",
                "--revs",
                "--stdout",
                "--quiet",
                "--delta-base-offset",
                "--missing=allow-promisor",
            )
            if not self._git.stream(*packing, source=wanted, into=pack, most=room):
                raise GitError("they are past snapshot_total_mb")
            size = pack.tell()
            pack.seek(8)
            if int.from_bytes(pack.read(4)):  # its number of objects
                pack.seek(0)
                self.history.packs.append(
                    [self._batch.add(each) for each in iter(lambda: pack.read(_PIECE_BYTES), b"")]
                )
        self.history.tips += new
        return size

    def count(self, tips: Sequence[str]) -> int:
        if not (tips and self.history.packs):
            return 0
        revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{each}" for each in self._pushed)))
        return int(self._git.run("rev-list", "--count", "--stdin", stdin=revisions.encode()))
