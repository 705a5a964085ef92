"""Whether the other end of a connection is a process on this machine, and works in a given folder."""

import psutil
from starlette.requests import Request

from safepark.core.rules.kinds import is_loopback
from safepark.host.paths import is_inside
from safepark.host.processes.identity import unless_unreadable

_BY_PROXIES = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def is_direct_and_local(request: Request) -> bool:
    is_proxied = any(name in request.headers for name in _BY_PROXIES)
    return request.client is not None and is_loopback(request.client.host) and not is_proxied


def works_in(folder: str, own_port: int, server_port: int) -> bool:
    """For a peer on loopback, by the ports of its connection."""
    for process in psutil.process_iter():
        with unless_unreadable():
            if is_inside(process.cwd(), [folder]):
                ends = [(each.laddr.port, each.raddr.port) for each in process.net_connections("tcp") if each.raddr]
                if (own_port, server_port) in ends:
                    return True
    return False
