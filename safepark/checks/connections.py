"""The HTTP clients of probes. A TLS handshake costs twice what a request does, so such connections are kept a while."""

import os
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import httpx2

from safepark.core.rules.kinds import is_loopback
from safepark.engine import Engine

# A kept connection does not notice that its name now leads to another machine.
_LIFE_SECONDS = 120
_MOST_KEPT = 64


class Connection(NamedTuple):
    client: httpx2.AsyncClient  # one for each connection, since a client's own pool slows with a thousand of them
    origin: bytes
    ends: float
    is_new: bool


class Connections:
    def __init__(self) -> None:
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def to(self, url: httpx2.URL, *, anew: bool = False) -> AsyncIterator[Connection]:
        """Plain HTTP is never kept: it saves little, and a dev server may serve one connection at a time."""
        is_secure = url.scheme == "https"
        await self._close([each for each in self._idle if each.ends < time.monotonic()])
        kept = [each for each in self._idle if each.origin == url.netloc and is_secure and not anew]
        if kept:
            connection = kept[-1]
            self._idle.remove(connection)
        else:
            connection = _new_connection(url)
        try:
            yield connection
        except BaseException:
            await connection.client.aclose()
            raise
        if is_secure and len(self._idle) < _MOST_KEPT:
            connection.client.cookies.clear()  # the next request may be another run's
            self._idle.append(connection._replace(is_new=False))
        else:
            await connection.client.aclose()

    async def close(self) -> None:
        await self._close(list(self._idle))

    async def _close(self, connections: list[Connection]) -> None:
        self._idle = [each for each in self._idle if each not in connections]
        for connection in connections:
            await connection.client.aclose()


_BY_ENGINE: WeakKeyDictionary[Engine, Connections] = WeakKeyDictionary()


def connections_of(engine: Engine) -> Connections:
    if engine not in _BY_ENGINE:
        _BY_ENGINE[engine] = Connections()
        engine.closing.push_async_callback(_BY_ENGINE[engine].close)
    return _BY_ENGINE[engine]


def _new_connection(url: httpx2.URL) -> Connection:
    client = httpx2.AsyncClient(
        timeout=10,
        limits=httpx2.Limits(keepalive_expiry=_LIFE_SECONDS),
        verify=_authorities(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
        trust_env=not is_loopback(url.host),
    )
    return Connection(client, url.netloc, time.monotonic() + _LIFE_SECONDS, is_new=True)


@cache
def _authorities(*_named_by: str | None) -> ssl.SSLContext:
    """Once, since it costs many times what a request does."""
    return httpx2.create_ssl_context()
