"""Parking and sealing large trees."""

import itertools
import os
import resource
import time

from benchmarks.measuring import Figure, interleaved, peak_mib, peer, timed
from harness import ok, parking
from safepark.core.model.scene import FileChange
from safepark.host.files.diffstat import Diffstat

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
            f"a park of {files:,} files, beyond its quiet window", took["park"], "one `lstat` walk", took["walk"]
        )
        yield Figure("memory for that park", peak_mib(server.process.pid), unit="MiB")


def plain_park(world):
    grow(world, 0, 20_000, 200)
    time.sleep(2)  # a file that was written just now is read again in any case
    server, numbers = world.server(), itertools.count()

    def whole_park():
        ok(server.call("start_run", run_id=(run_id := f"r{next(numbers)}"), objective="x"))
        took = timed(lambda: ok(server.call("park_run", **parking(run_id=run_id))))
        assert world.run(run_id).park.work.files_copied == 20_000
        return took

    took = interleaved(7, park=whole_park, walk=lambda: timed(lstat_walk, world.workspace))
    yield Figure("a second park of a plain folder of 20,000 files", took["park"], "one `lstat` walk", took["walk"])


def diff(world):
    def cpu_for(lines):
        old, new = (b"".join(b"%d\n" % (n + mark * (n % 2)) for n in range(lines)) for mark in (0, 100_000))
        before = cpu_seconds()
        stat = Diffstat()
        stat.add(FileChange(path="file", change="modified"), old, new)
        assert stat.changes[0].insertions == lines // 2
        return (cpu_seconds() - before) * 1000

    took = interleaved(9, few=lambda: cpu_for(4000), many=lambda: cpu_for(40_000))
    yield Figure("CPU for a diff of 20,000 changed lines", took["many"], "2,000 lines", took["few"])


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def seal(world):
    world.configure(gates={"nothing": {"command": ["true"]}}, gate_reply_seconds=600)
    grow(world, 0, 20_000, 20_000)
    commit(world)
    numbers = itertools.count()

    def sealed(server, path):
        ok(server.call("start_run", run_id=(run_id := f"r{next(numbers)}"), objective="x"))
        return timed(lambda: ok(server.call("seal_artifact", run_id=run_id, path=path, gate="nothing"))["seal_id"])

    server = world.server()
    took = interleaved(5, ours=lambda: sealed(server, "."), theirs=peer(world, "in-toto", world.workspace))
    yield Figure("sealing 20,000 files of 400 MB, with its proof", took["ours"], "in-toto's recording", took["theirs"])
    memory = {}
    for size in (1 << 20, 2 << 30):
        with open(world.workspace / "large", "wb") as file:
            file.truncate(size)
        sealed(server := world.server(), "large")
        memory[size] = peak_mib(server.process.pid)
    yield Figure("memory, sealing a 2 GiB file", memory[2 << 30], "a 1 MiB file", memory[1 << 20], "MiB")
