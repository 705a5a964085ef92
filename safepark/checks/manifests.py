"""The manifests of sealed trees are kept for good. A large one is stored as its difference from the one before."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from safepark.engine import Engine
from safepark.home import write_whole
from safepark.host.files.digest import Artifact
from safepark.host.snapshots.earlier import last_layers, remember
from safepark.store.layers import LayerReader, LayerWriter

_LARGE_BYTES = 64 << 10
_LARGE_EXPORTS = 3


async def store_manifest(engine: Engine, artifact: Artifact) -> dict[str, str]:
    """Return what the seal must say of the artifact for its manifest to be found."""
    store = engine.manifests
    if len(artifact.manifest) < _LARGE_BYTES:
        await store.put(artifact.manifest)
        return {}

    def write() -> list[str]:
        writer = LayerWriter(last_layers(store, artifact.path, LayerReader(store.read))[0])
        for line in artifact.manifest.decode().splitlines():
            writer.add(line)
        with store.batch() as batch:
            digests = writer.finish(b"", batch.add).digests
        remember(store, artifact.path, digests[0], 0)
        return digests

    digests = await asyncio.to_thread(write)
    await store.share(digests)
    return {"stored_as": digests[0]}


async def sealed_manifest(engine: Engine, statement: dict[str, Any]) -> bytes:
    stored_as = statement["predicate"]["artifact"].get("stored_as")
    if stored_as is None:
        return await engine.manifests.get(statement["subject"][0]["digest"]["sha256"])
    lines = (await asyncio.to_thread(LayerReader(engine.manifests.reader()), stored_as)).records
    return "".join(f"{line}\n" for line in sorted(lines, key=lambda line: line.rpartition(" ")[2])).encode()


def export_manifest(file: Path, manifest: bytes) -> None:
    """Only the latest large exports stay. `safepark verify SEAL` writes any other again."""
    write_whole(file, manifest)
    if len(manifest) >= _LARGE_BYTES:
        for older in _surplus_exports(file.parent):
            older.unlink(missing_ok=True)


def _surplus_exports(folder: Path) -> list[Path]:
    written = {}
    for file in folder.glob("*.manifest"):
        with suppress(FileNotFoundError):
            if (status := file.stat()).st_size >= _LARGE_BYTES:
                written[file] = status.st_mtime_ns
    return sorted(written, key=written.__getitem__)[:-_LARGE_EXPORTS]
