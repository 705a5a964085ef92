"""This module signs in to GitHub's REST API and reads from it."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from safepark.checks import web
from safepark.checks.kind import Context
from safepark.checks.permits import GITHUB_TOKENS, Unpermitted, permit_host
from safepark.checks.web import Credential
from safepark.core.model.conditions import Observation
from safepark.text import within

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_MAX_PAGES = 30
_CACHED_PAGES = 256
_KEPT_IN_RESERVE = 0.1  # of the limit, for the checks at a registration and a resume


async def usual_credential(context: Context, api: str) -> Credential | None:
    """It is sent unasked only where the settings allow the host."""
    address = urlsplit(api)
    host = address.hostname or ""
    name = next((name for name in GITHUB_TOKENS if os.environ.get(name)), None)
    if name is None and not context.engine.settings.github_cli:
        return None
    try:
        await permit_host(context.engine, context.run, host, address.port, name or GITHUB_TOKENS[0])
    except Unpermitted:
        return None
    if name:
        return Credential.from_variable(name)
    token = await asyncio.to_thread(_token_of_gh, host.removeprefix("api."))
    return Credential(GITHUB_TOKENS[0], token) if token else None


def _token_of_gh(host: str) -> str:
    """It is empty where `gh` is missing or signed out, and the probe then goes without."""
    try:
        argv = ["gh", "auth", "token", "--hostname", host]
        return subprocess.run(
            argv, cwd=os.sep, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


class Refused(web.NoPage):
    def __init__(self, observed: Observation, status: int) -> None:
        super().__init__(observed)
        self.status = status


@dataclass
class Repository:
    """This is one probe's requests."""

    url: str
    context: Context
    credential: web.Credential | None
    cache: dict[str, web.Page]  # with a token, a 304 costs none of the rate limit
    requests: int = 0
    last_headers: Mapping[str, str] = field(default_factory=dict)

    async def pages(self, path: str) -> list[Any]:
        documents: list[Any] = []
        url: str | None = f"{self.url}/{path}"
        while url:
            if len(documents) == _MAX_PAGES or urlsplit(url)[:2] != urlsplit(self.url)[:2]:
                raise web.NoPage(self.context.saw("ambiguous", "GitHub's pages do not end, or lead to another host"))
            page = await self._page(url)
            documents.append(page.json(self.context))
            url = page.next_url
        return documents

    async def _page(self, url: str) -> web.Page:
        cached = self.cache.get(url)
        headers = dict(_HEADERS)
        if cached:
            headers["If-None-Match"] = cached.headers["etag"]
        page = await web.get(self.context, url, self.credential, headers)
        self.requests += 1
        self.last_headers = page.headers
        if cached and page.status == 304:
            page = cached
        if page.status != 200:
            raise Refused(_read_error(page, self.context), page.status)
        self.cache.pop(url, None)
        if "etag" in page.headers:
            self.cache[url] = page
        if len(self.cache) > _CACHED_PAGES:
            del self.cache[next(iter(self.cache))]
        return page

    def next_affordable(self, sharers: int) -> datetime | None:
        """Say when to probe again so that the rate limit lasts until it is renewed."""
        left, limit = (self.last_headers.get(f"x-ratelimit-{name}", "") for name in ("remaining", "limit"))
        renewal, now = _renewal(self.last_headers), self.context.now
        if not (renewal and left.isdecimal() and limit.isdecimal()):
            return None
        probes_left = (int(left) - _KEPT_IN_RESERVE * int(limit)) / (self.requests * sharers)
        return now + max(renewal - now, timedelta()) / max(probes_left, 1)


def _renewal(headers: Mapping[str, str]) -> datetime | None:
    reset = headers.get("x-ratelimit-reset", "")
    if not reset.isdecimal():
        return None
    return datetime.fromtimestamp(min(int(reset), 2**33), UTC)


def _read_error(page: web.Page, context: Context) -> Observation:
    until = web.retry_after(page, context.now)
    if page.status in (403, 429):
        if until is None and page.headers.get("x-ratelimit-remaining") == "0":
            until = _renewal(page.headers)
        if until or page.status == 429 or b"rate limit" in page.body.lower():
            return web.rate_limited(context, until)
    if page.status >= 500:
        return context.could_not_look(f"GitHub answered {page.status}", until)
    needed = within(" It needs ", page.headers.get("x-accepted-github-permissions"), ".")
    return context.saw("ambiguous", f"GitHub answered {page.status}: is it pushed, and may the token see it?{needed}")
