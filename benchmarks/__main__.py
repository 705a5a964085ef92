import os
import platform
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from benchmarks import calls, files, probes, scale, waiting
from harness import World

SUITES = {
    "calls": calls.park_and_resume,
    "start": calls.start_up,
    "hook": calls.hook,
    "long-run": scale.long_run,
    "many-runs": scale.many_runs,
    "park": files.park,
    "plain-park": files.plain_park,
    "diff": files.diff,
    "seal": files.seal,
    "wake": waiting.wake_on_sqlite,
    "wake-postgres": waiting.wake_on_postgres,
    "idle": waiting.idle,
    "http": probes.http,
    "https": probes.https,
    "handshake": probes.handshake,
    "hanging": probes.hanging,
    "tokens": waiting.tokens,
}

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}\n")
print("| what | safepark | beside it | ratio | target | |\n| --- | --- | --- | --- | --- | --- |")
for name in sys.argv[1:] or SUITES:
    with tempfile.TemporaryDirectory(prefix="safepark-bench-") as scratch:
        world = World(Path(scratch).resolve())
        os.environ.clear()
        os.environ.update(world.env)
        try:
            for figure in SUITES[name](world):
                print(figure.row(), flush=True)
        finally:
            world.close()
