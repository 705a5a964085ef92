"""Parking and sealing large trees."""

import itertools
import os
import time

from benchmarks.measuring import Figure, interleaved, peak_mib, peer, timed
from harness import ok, parking

QUIET_SECONDS = 2


def grow(world, first, last, size):
    for number in range(first, last):
        world.write({f"d{number // 100}/f{number}.txt": os.urandom(size // 2).hex()})


def commit(world):
    time.sleep(0.05)
    world.git("init")
    world.git("-c", "core.bigFileThreshold=1", "-c", "core.compression=0", "add", "-A")  # straight into a pack
    world.git("-c", "gc.auto=0", "commit", "-qm", "work")
    os.sync()


def lstat_walk(folder):
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            os.lstat(os.path.join(parent, name))


def park(world):
    world.configure(quiet_seconds=QUIET_SECONDS)
    world.spawn("for i in $(seq 500); do sleep 3600 & done; echo; wait", cwd=world.folder).stdout.readline()
    server, numbers, grown = world.server(), itertools.count(), 0

    def beyond_the_window():
        world.write({f"d{n}/f{n * 100}.txt": os.urandom(100).hex() for n in range(50)})
        ok(server.call("start_run", run_id=(run_id := f"r{next(numbers)}"), objective="x"))
        took = timed(lambda: ok(server.call("park_run", **parking(run_id=run_id))))
        assert (world.run(run_id).park.scene.verdict, world.run(run_id).park.work.changed) == ("clean", 50)
        return took - QUIET_SECONDS * 1000

    for files, rounds in ((20_000, 5), (200_000, 3)):
        grow(world, grown, grown := files, 200)
        commit(world)
        took = interleaved(rounds, park=beyond_the_window, walk=lambda: timed(lstat_walk, world.workspace))
        yield Figure(
            f"a park of {files:,} files, beyond its quiet window", took["park"], "one `lstat` walk", took["walk"], 6
        )
    yield Figure("memory for that park", peak_mib(server.process.pid), "the limit", 300, 1, "MiB")


def seal(world):
    world.configure(gates={"nothing": {"command": ["true"]}})
    grow(world, 0, 20_000, 20_000)
    commit(world)
    numbers = itertools.count()

    def sealed(server, path):
        ok(server.call("start_run", run_id=(run_id := f"r{next(numbers)}"), objective="x"))
        return timed(lambda: ok(server.call("seal_artifact", run_id=run_id, path=path, gate={"name": "nothing"})))

    server = world.server()
    took = interleaved(5, ours=lambda: sealed(server, "."), theirs=peer(world, "in-toto", world.workspace))
    yield Figure("sealing 20,000 files of 400 MB", took["ours"], "in-toto's recording", took["theirs"], 1)
    memory = {}
    for size in (1 << 20, 2 << 30):
        with open(world.workspace / "large", "wb") as file:
            file.truncate(size)
        sealed(server := world.server(), "large")
        memory[size] = peak_mib(server.process.pid)
    yield Figure("memory, sealing a 2 GiB file", memory[2 << 30], "a 1 MiB file", memory[1 << 20], 1.1, "MiB")
