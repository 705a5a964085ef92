"""One save, from the settings to the content store."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from safepark.core.model.scene import SavedWork
from safepark.host.snapshots.capture import Capture
from safepark.host.snapshots.copier import Limits
from safepark.host.snapshots.earlier import EarlierSave, remember
from safepark.settings import Settings
from safepark.store.content import ContentStore


async def save_folder(
    store: ContentStore,
    folder: str | None,
    stamps: Mapping[str, bytes],
    logs: Sequence[str],
    settings: Settings,
    new_since: float,
) -> tuple[SavedWork, list[str]]:
    """With the paths that differ from HEAD."""
    limits = Limits(
        file_bytes=int(settings.snapshot_file_mb * 2**20),
        total_bytes=int(settings.snapshot_total_mb * 2**20),
        copy_committed=store.is_shared,  # other hosts cannot reach this repository
        new_since=new_since,
    )

    def capture() -> tuple[SavedWork, list[str], set[str]]:
        began, earlier = time.time_ns(), EarlierSave.of(store, folder or "")
        with store.batch() as batch:
            saving = Capture(folder, stamps, batch, limits, earlier)
            work = saving.save(logs, str(store.folder.parent))
        if folder:
            remember(store, folder, work.manifest, began)
        return work, saving.differing, batch.used

    work, differing, digests = await asyncio.to_thread(capture)
    await store.share(digests)
    return work, differing
