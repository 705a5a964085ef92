"""Content by its SHA-256: in files, and in the database too where other hosts need it."""

import asyncio
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from safepark.errors import Refusal
from safepark.home import private_folder, private_opener, sync_path, write_whole
from safepark.remedies import Remedy
from safepark.store.database import Database

Reader = Callable[[str], bytes]
_SYNCS_AT_ONCE = 32


class Batch:
    """New content that reaches the disk together, and only then takes its name."""

    def __init__(self, store: "ContentStore", staging: str) -> None:
        self._store = store
        self._staging = staging
        self.new: set[str] = set()
        self.used: set[str] = set()

    def add(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        if not self.has_whole(digest):
            with open(os.path.join(self._staging, digest), "wb", opener=private_opener) as file:
                file.write(content)
            self.new.add(digest)
            self.used.add(digest)
        return digest

    def has_whole(self, digest: str) -> bool:
        return digest in self.used or (self._store.is_whole(digest) and self.reuse(digest))

    def has_untouched(self, digest: str, size: int, since_ns: int) -> bool:
        """As `has_whole`, but content that nothing has written to since it was last found whole is not read.

        Nor is its time renewed: the caller has renewed that of a manifest which names it.
        """
        try:
            status = os.stat(self._store.path(digest))
        except FileNotFoundError:
            return digest in self.used
        if status.st_size == size and status.st_ctime_ns <= since_ns:
            self.used.add(digest)
            return True
        return self.has_whole(digest)

    def reuse(self, digest: str) -> bool:
        """Whether the content is there already. Its time is renewed, which keeps a concurrent `gc` off it."""
        if digest not in self.used:
            try:
                os.utime(self._store.path(digest))
            except FileNotFoundError:
                return False
            self.used.add(digest)
        return True

    def commit(self) -> None:
        _sync([os.path.join(self._staging, digest) for digest in self.new])
        folders = {os.path.dirname(self._store.path(digest)) for digest in self.new}
        for folder in folders:
            private_folder(folder)
        for digest in self.new:
            os.replace(os.path.join(self._staging, digest), self._store.path(digest))
        _sync([*folders, str(self._store.folder)])


def _sync(paths: Collection[str]) -> None:
    """A file system commits the syncs that wait together in one go."""
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(sync_path, paths))


def _lost(digest: str, problem: str) -> Refusal:
    return Refusal("not_found", f"The saved content {digest[:12]} {problem}.", Remedy("rely_on_the_log"))


class ContentStore:
    def __init__(self, database: Database, home: Path, name: str) -> None:
        self._database = database
        self._name = name
        self.folder = home / name
        self._prefix = os.path.join(self.folder, "")
        self.is_shared = database.shared

    def path(self, digest: str) -> str:
        return f"{self._prefix}{digest[:2]}{os.sep}{digest[2:]}"

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        private_folder(self.folder)
        staging = tempfile.mkdtemp(prefix="staging-", dir=self.folder)
        try:
            batch = Batch(self, staging)
            yield batch
            batch.commit()
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def read(self, digest: str) -> bytes:
        try:
            content = Path(self.path(digest)).read_bytes()
        except FileNotFoundError:
            raise _lost(digest, "is gone (`safepark gc` drops the work of long-finished runs)") from None
        if hashlib.sha256(content).hexdigest() != digest:
            raise _lost(digest, "is damaged")
        return content

    def read_if_there(self, digest: str) -> bytes | None:
        try:
            return self.read(digest)
        except Refusal:
            return None

    def was_used_since(self, digest: str, moment: float) -> bool:
        try:
            return os.stat(self.path(digest)).st_mtime > moment
        except FileNotFoundError:
            return False

    def is_whole(self, digest: str) -> bool:
        return self.read_if_there(digest) is not None

    async def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        await asyncio.to_thread(write_whole, self.path(digest), content)
        await self.share([digest])
        return digest

    async def get(self, digest: str) -> bytes:
        await self.bring([digest])
        return await asyncio.to_thread(self.read, digest)

    def reader(self) -> Reader:
        """Return `get` in a form that a worker thread can call."""
        if not self.is_shared:
            return self.read
        loop = asyncio.get_running_loop()

        def read(digest: str) -> bytes:
            with suppress(Refusal):
                return self.read(digest)
            return asyncio.run_coroutine_threadsafe(self.get(digest), loop).result()

        return read

    @property
    def is_being_written(self) -> bool:
        return any(self.folder.glob("staging-*"))

    def written_by(self, moment: float) -> set[str]:
        """Return the content on this host that was last used by then."""
        files = self.folder.glob("??/*")
        return {digest for each in files if not self.was_used_since(digest := each.parent.name + each.name, moment)}

    async def share(self, digests: Iterable[str]) -> None:
        if not self.is_shared:
            return
        wanted, now = list(digests), time.time()
        present = await self._database.write(
            "UPDATE blobs SET used_at = ? WHERE shelf = ? AND digest = ANY(?) RETURNING digest", now, self._name, wanted
        )
        missing = list(set(wanted) - {row[0] for row in present})
        while missing:
            sending, contents = await asyncio.to_thread(self._take_load, missing)
            await self._database.write(
                "INSERT INTO blobs SELECT ?, unnest(?::text[]), unnest(?::bytea[]), ? ON CONFLICT DO NOTHING",
                self._name,
                sending,
                contents,
                now,
            )

    def _take_load(self, digests: list[str]) -> tuple[list[str], list[bytes]]:
        taken, contents, size = [], [], 0
        while digests and size < 8 << 20:
            taken.append(digests.pop())
            contents.append(self.read(taken[-1]))
            size += len(contents[-1])
        return taken, contents

    async def bring(self, digests: Iterable[str]) -> None:
        """Fetch what another host saved."""
        if not self.is_shared:
            return
        for digest in digests:
            if not await asyncio.to_thread(self.is_whole, digest):
                sql = "SELECT content FROM blobs WHERE shelf = ? AND digest = ?"
                for (content,) in await self._database.fetch(sql, self._name, digest):
                    await asyncio.to_thread(write_whole, self.path(digest), content, durable=False)

    async def drop(self, digests: Collection[str], unused_since: float, dry_run: bool, everywhere: bool) -> int:
        """Returns the bytes freed on this host. With `everywhere`, a shared database loses them too."""
        paths = [Path(self.path(digest)) for digest in digests]
        paths = [each for each in paths if each.exists() and (self.is_shared or each.stat().st_mtime <= unused_since)]
        freed = sum(path.stat().st_size for path in paths)
        if dry_run:
            return freed
        for path in paths:
            path.unlink()
        for staging in self.folder.glob("staging-*"):
            if staging.stat().st_mtime < time.time() - 86400:  # left by a process that was killed
                shutil.rmtree(staging, ignore_errors=True)
        if self.is_shared and everywhere:
            sql = "DELETE FROM blobs WHERE shelf = ? AND digest = ANY(?) AND used_at <= ?"
            await self._database.write(sql, self._name, list(digests), unused_since)
        return freed
