import io
import os
import platform
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))

from benchmarks import calls, checkpoints, files, lists, nights, probes, proofs, scale, waiting
from harness import World

SUITES = {
    "calls": calls.park_and_resume,
    "start": calls.start_up,
    "hook": calls.hook,
    "long-run": scale.long_run,
    "many-runs": scale.many_runs,
    "park": files.park,
    "plain-park": files.plain_park,
    "checkpoints": checkpoints.checkpoints,
    "diff": files.diff,
    "seal": files.seal,
    "cheats": proofs.cheats,
    "releases": proofs.releases,
    "clean-copy": proofs.clean_copy,
    "wake": waiting.wake_on_sqlite,
    "wake-postgres": waiting.wake_on_postgres,
    "idle": waiting.idle,
    "http": probes.http,
    "https": probes.https,
    "handshake": probes.handshake,
    "hanging": probes.hanging,
    "night": nights.night,
    "tasks": lists.tasks,
}

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}\n")
print("| what | safepark | beside it | ratio |\n| --- | --- | --- | --- |")
for name in sys.argv[1:] or SUITES:
    # The tests' helpers print what would explain a failure, which is kept out of the table.
    with tempfile.TemporaryDirectory(prefix="safepark-bench-") as scratch, redirect_stdout(io.StringIO()):
        world = World(Path(scratch).resolve())
        os.environ.clear()
        os.environ.update(world.env)
        try:
            for figure in SUITES[name](world):
                print(figure.row(), file=sys.__stdout__, flush=True)
        finally:
            world.close()
