"""Hosts, ports and URLs as conditions name them."""

import ipaddress
from urllib.parse import urlsplit

from safepark.errors import invalid


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_local_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def host_and_port(target: str) -> tuple[str, int]:
    host, _, port = target.strip().rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536 or "/" in host:
        raise invalid("target", f"{target[:80]!r} is not host:port")
    return host.strip("[]") or "localhost", int(port)
