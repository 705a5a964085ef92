"""This module knows where this host's inbox is, or will be in the morning.

A link that is sent at night must still lead there.
"""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from safepark.home.files import read_hint, write_file
from safepark.host.processes.identity import identify, is_alive
from safepark.settings import Settings

Server = Literal["inbox", "http"]
_FIRST_ADDRESS = "http://127.0.0.1:7275"


class _Served(NamedTuple):
    address: str
    process: str | None


def note_address(home: Path, server: Server, address: str) -> None:
    """A second server beside one that is running does not take its links."""
    earlier = _last_served(home, server)
    if not (earlier and is_alive(earlier.process)):
        write_file(_file(home, server), _Served(address, identify(os.getpid())))


def usual_inbox_port(home: Path) -> int:
    served = _last_served(home, "inbox")
    return int((served.address if served else _FIRST_ADDRESS).rpartition(":")[2])


def inbox_address(home: Path, settings: Settings) -> str:
    if settings.http.public_url:
        return settings.http.public_url.rstrip("/")
    known = list(filter(None, (_last_served(home, "inbox"), _last_served(home, "http"))))
    running = [each for each in known if is_alive(each.process)]
    return next((each.address for each in (*running, *known)), _FIRST_ADDRESS)


def run_page(home: Path, settings: Settings, run_id: str) -> str:
    return f"{inbox_address(home, settings)}/runs/{run_id}"


def _last_served(home: Path, server: Server) -> _Served | None:
    return read_hint(_file(home, server), _Served)


def _file(home: Path, server: Server) -> Path:
    return home / f"{server}-address.json"
