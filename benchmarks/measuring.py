import statistics
import subprocess
import time
from typing import NamedTuple

from harness import ROOT

PEERS = ROOT / ".tools" / "peers" / "bin"


class Figure(NamedTuple):
    what: str
    ours: float
    beside: str
    theirs: float
    most: float | None  # the highest ratio that meets the target
    unit: str = "ms"

    def row(self):
        ratio = self.ours / self.theirs
        target = f"≤ {self.most:.3g} | {'met' if ratio <= self.most else 'SHORT'}" if self.most else "none |"
        ours, theirs = (f"{each:,.0f}" if each >= 100 else f"{each:.3g}" for each in (self.ours, self.theirs))
        return f"| {self.what} | {ours} {self.unit} | {self.beside}: {theirs} {self.unit} | {ratio:.3g} | {target} |"


def timed(action, *arguments, **options):
    started = time.perf_counter()
    action(*arguments, **options)
    return (time.perf_counter() - started) * 1000


def interleaved(rounds, warm_up=1, **samplers):
    """The median of each sampler, taken in turns so that the machine's moods hit all of them alike."""
    samples = [{name: sample() for name, sample in samplers.items()} for _ in range(warm_up + rounds)][warm_up:]
    return {name: statistics.median(each[name] for each in samples) for name in samplers}


def peer(world, name, *arguments):
    """A sampler in the peers' environment: it answers each line with a time in milliseconds."""
    process = world.spawn(
        [PEERS / "python", ROOT / "benchmarks" / "peer.py", name, *arguments], stdin=subprocess.PIPE, cwd=world.folder
    )

    def sample():
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return sample


def peak_mib(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
