"""Checkpoints of large repositories, each with as many ignored files as tracked ones."""

import os
import subprocess
import time

from benchmarks.files import commit, cpu_seconds, grow, lstat_walk
from benchmarks.measuring import Figure, interleaved, timed
from harness import SAFEPARK
from safepark.entry.checkpoints import save_work

CHANGED = 50
FILE_BYTES = 2000
ROUNDS = 50


def stored_bytes(world):
    return sum(each.stat().st_size for each in (world.home / "snapshots").rglob("*") if each.is_file())


def checkpoints(world):
    world.configure(gates={"tests": {"command": ["true"]}})
    world.write({".gitignore": "node_modules/\n"})
    grown = 0
    for files in (5_000, 50_000):
        world.write({f"node_modules/p{number // 50}/m{number}.js": "1" for number in range(grown, files)})
        grow(world, grown, grown := files, FILE_BYTES)
        commit(world)
        world.git("update-ref", "refs/remotes/origin/main", "HEAD")
        time.sleep(2)  # A file that was written just now is read again in any case.
        yield from figures(world, f"{files:,} files", f"r{files}")


def figures(world, size, run_id):
    def night():
        for pointer in world.home.glob("last-saves/*"):  # So each is the folder's first.
            pointer.unlink()
        before = cpu_seconds()
        loop = [SAFEPARK, "run", "--until-done", "--gate", "tests", "--", "sh", "-c", "date +%N > d0/f0.txt"]
        subprocess.run(loop, cwd=world.workspace, env=world.env, check=True, capture_output=True)
        return cpu_seconds() - before

    def checkpoint():
        world.write({f"d{n}/f{n * 100}.txt": os.urandom(FILE_BYTES // 2).hex() for n in range(CHANGED)})
        took = timed(world.do, save_work, world.run(run_id), "round")
        assert world.run(run_id).work.differs == CHANGED
        return took

    yield Figure(f"CPU for a night of one round, {size}", interleaved(3, night=night)["night"], unit="s")
    world.started(run_id)
    before = stored_bytes(world)
    took = interleaved(ROUNDS - 1, checkpoint=checkpoint, walk=lambda: timed(lstat_walk, world.workspace))
    yield Figure(
        f"a checkpoint after {CHANGED} changed files, {size}", took["checkpoint"], "one `lstat` walk", took["walk"]
    )
    added, changed = (stored_bytes(world) - before) / 1024, ROUNDS * CHANGED * FILE_BYTES / 1024
    yield Figure(f"what {ROUNDS} such rounds store, {size}", added, "the changed files", changed, "KiB")
