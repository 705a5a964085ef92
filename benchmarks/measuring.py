import statistics
import subprocess
import time
from typing import NamedTuple

from harness import ROOT

PEERS = ROOT / ".tools" / "peers" / "bin"


class Figure(NamedTuple):
    what: str
    ours: float
    beside: str | None = None
    theirs: float | None = None
    unit: str = "ms"

    def row(self):
        if self.beside is None:
            return f"| {self.what} | {self._spelt(self.ours)} | | |"
        beside = f"{self.beside}: {self._spelt(self.theirs)}"
        return f"| {self.what} | {self._spelt(self.ours)} | {beside} | {self._ratio} |"

    @property
    def _ratio(self):
        return f"{self.ours / self.theirs:.3g}" if self.theirs else ""

    def _spelt(self, amount):
        return (f"{amount:,.0f} {self.unit}" if amount >= 100 else f"{amount:.3g} {self.unit}").rstrip()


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
