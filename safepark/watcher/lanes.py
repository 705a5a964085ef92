"""How many watches are served at once. Probes that can hang have their own lanes, so nothing waits behind them."""

import asyncio
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

# A probe that has gone on for this long is waiting for its answer, and no longer needs the processor.
_STARTING_SECONDS = 0.1
_STARTING_AT_ONCE = 48
NETWORK_PROBES = 2048


@dataclass
class Lane:
    width: int
    starting_at_once: int
    began: dict[object, float] = field(default_factory=dict)
    # One write at a time, or a thousand time-outs would stand before another lane's commit.
    turn_to_write: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def room(self) -> int:
        recently = time.monotonic() - _STARTING_SECONDS
        starting = sum(moment > recently for moment in self.began.values())
        return min(self.width - len(self.began), self.starting_at_once - starting)


def new_lanes() -> dict[str, Lane]:
    return {
        "": Lane(256, 256),
        "network": Lane(min(NETWORK_PROBES, _open_file_limit() // 4), _STARTING_AT_ONCE),
        "program": Lane(64, _STARTING_AT_ONCE),
    }


def make_room_for_lanes() -> None:
    """For the watcher's own process. Each probe has a socket, and a name that does not resolve holds a thread."""
    from concurrent.futures import ThreadPoolExecutor

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(NETWORK_PROBES + 32))
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 4 * NETWORK_PROBES if hard == resource.RLIM_INFINITY else min(hard, 4 * NETWORK_PROBES)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):  # the lane is then narrower
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _open_file_limit() -> int:
    if sys.platform == "win32":
        return 1024
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else 4 * NETWORK_PROBES
