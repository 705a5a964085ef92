"""GET requests for probes: allowed hosts only, on every redirect, with credentials that never leave their origin."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx2

from safepark import __version__
from safepark.checks.connections import connections_of
from safepark.checks.kind import Context
from safepark.checks.permits import permit_host
from safepark.core.model.conditions import Observation
from safepark.errors import invalid
from safepark.text import mask

_MAX_BODY = 8 << 20
_MAX_REDIRECTS = 5


class Page(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_url: str | None

    def json(self, context: Context) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise NoPage(context.saw("ambiguous", f"HTTP {self.status}, but the body is not JSON")) from None


class Credential(NamedTuple):
    name: str  # of the variable, by which the settings say where it may go
    token: str

    @staticmethod
    def from_variable(name: str | None) -> "Credential | None":
        return Credential(name, os.environ.get(name, "").strip()) if name else None


class NoPage(Exception):
    """The request ended in something that is already the probe's result."""

    def __init__(self, observed: Observation) -> None:
        self.observed = observed


async def check_url(context: Context, text: str, credential: str | None) -> None:
    try:
        url = httpx2.URL(text)
    except (httpx2.InvalidURL, ValueError) as error:
        raise invalid("target", f"it is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or not 0 < (80 if url.port is None else url.port) < 65536:
        raise invalid("target", "it must be an http or https URL")
    if url.userinfo or mask(text) != text:
        raise invalid("target", "it holds a credential, which would be stored; name a variable in `token_env` instead")
    if (credential and not re.fullmatch(r"[A-Za-z_]\w*", credential)) or mask(credential or "") != (credential or ""):
        raise invalid("token_env", "it must be the name of an environment variable, not its value")
    await permit_host(context.engine, context.run, url.host, url.port, credential)


async def get(context: Context, address: str, credential: Credential | None, headers: Mapping[str, str]) -> Page:
    name, token = credential or (None, "")
    if name and not (token and token.isascii() and token.isprintable()):
        raise NoPage(context.saw("ambiguous", f"${name} holds no token in the environment of the prober"))
    first = url = httpx2.URL(address)
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            at_origin = (url.scheme, url.netloc) == (first.scheme, first.netloc)
            await permit_host(context.engine, context.run, url.host, url.port, name if at_origin else None)
            sent = {"User-Agent": f"safepark/{__version__}", **headers}
            if token and at_origin:
                sent["Authorization"] = f"Bearer {token}"
            page = await _get_once(context, url, sent)
            if page.status not in (301, 302, 303, 307, 308) or "location" not in page.headers:
                return page
            url = url.join(page.headers["location"])
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise NoPage(context.could_not_look(f"{url.host}: {str(error) or type(error).__name__}")) from None
    raise NoPage(context.saw("ambiguous", f"more than {_MAX_REDIRECTS} redirects"))


async def _get_once(context: Context, url: httpx2.URL, headers: Mapping[str, str]) -> Page:
    connections = connections_of(context.engine)
    try:
        async with connections.to(url) as connection:
            return await _read(context, connection.client, url, headers)
    except (httpx2.NetworkError, httpx2.RemoteProtocolError):
        if connection.is_new:
            raise
    async with connections.to(url, anew=True) as connection:  # the server had let the kept one go
        return await _read(context, connection.client, url, headers)


async def _read(context: Context, client: httpx2.AsyncClient, url: httpx2.URL, headers: Mapping[str, str]) -> Page:
    async with client.stream("GET", url, headers=headers) as response:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_BODY:
                raise NoPage(context.saw("ambiguous", f"the response is larger than {_MAX_BODY >> 20} MiB"))
        return Page(response.status_code, response.headers, bytes(body), response.links.get("next", {}).get("url"))


def retry_after(page: Page, now: datetime) -> datetime | None:
    """RFC 9110, section 10.2.3: a number of seconds, or an HTTP date."""
    value = page.headers.get("retry-after", "").strip()
    with suppress(ValueError, OverflowError):
        if value.isdecimal():
            return now + timedelta(seconds=int(value))
        moment = parsedate_to_datetime(value)
        if moment.tzinfo:
            return moment
        return moment.replace(tzinfo=UTC)
    return None


def rate_limited(context: Context, until: datetime | None) -> Observation:
    until = until or context.now + timedelta(minutes=1)
    return context.saw("pending", "rate limited").model_copy(update={"not_before": until})
