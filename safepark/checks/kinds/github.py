"""Follows https://docs.github.com/en/rest/using-the-rest-api/best-practices-for-using-the-rest-api."""

import os
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from safepark.checks import web
from safepark.checks.kind import Context, Kind, target_of
from safepark.checks.permits import GITHUB_TOKENS, Unpermitted, permit_host
from safepark.core.conditions import Condition, Observation, Pinned, Status
from safepark.errors import invalid
from safepark.text import name_some

_TARGET = re.compile(r"(\w[\w.-]*/(?!\.\.?[@#])[\w.-]+)(?:@([0-9a-fA-F]{7,64})|#(\d+))")
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_MAX_PAGES = 30
_CACHED_PAGES = 64
_READ_AS: dict[str | None, Status] = {
    **dict.fromkeys(("success", "neutral", "skipped"), "met"),
    **dict.fromkeys(("failure", "error", "cancelled", "timed_out", "stale", "startup_failure"), "failed"),
    **dict.fromkeys((None, "pending"), "pending"),
    "action_required": "needs_input",
}
_WORST_FIRST: tuple[Status, ...] = ("failed", "needs_input", "ambiguous", "pending", "met")


class GitHub(Kind):
    fields = ("target", "token_env")
    reading = (
        "A commit: met when it has checks and all its check runs and statuses passed; failed when one failed; "
        "needs_input when one needs action; pending with none yet. A pull request: met when merged, failed when closed."
    )

    def __init__(self) -> None:
        self._pages: dict[str, web.Page] = {}  # a 304 costs none of the rate limit

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        target = target_of(spec, "owner/repo@sha or owner/repo#pr")
        if not _TARGET.fullmatch(target):
            raise invalid("target", "it must be owner/repo@sha (a commit, since a branch moves) or owner/repo#pr")
        api = context.engine.settings.github_api.rstrip("/")
        await web.check_url(context, api, spec.token_env)
        return Pinned(spec=spec.model_copy(update={"target": target}), baseline=api)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        target = _TARGET.fullmatch(pinned.target)
        assert target is not None
        repository, commit, pull = f"{pinned.baseline}/repos/{target[1]}", target[2], target[3]
        try:
            if pull:
                return _read_pull((await self._fetch(pinned, context, f"{repository}/pulls/{pull}"))[0], context)
            runs = await self._fetch(pinned, context, f"{repository}/commits/{commit}/check-runs?per_page=100")
            statuses = await self._fetch(pinned, context, f"{repository}/commits/{commit}/status?per_page=100")
            results = [
                (each["name"], each["conclusion"] if each["status"] == "completed" else None)
                for page in runs
                for each in page["check_runs"]
            ]
            # Not the combined `state`, which says pending for a commit that has no statuses at all.
            results += [(each["context"], each["state"]) for page in statuses for each in page["statuses"]]
            return _read_checks(results, context)
        except web.NoPage as failure:
            return failure.observed
        except (KeyError, TypeError) as error:
            return context.saw("ambiguous", f"GitHub's answer has an unexpected shape ({error!r})")

    async def _fetch(self, pinned: Pinned, context: Context, first: str) -> list[Any]:
        credential = pinned.spec.token_env or await _usual_token(context, first)
        documents: list[Any] = []
        url: str | None = first
        while url:
            if len(documents) == _MAX_PAGES or urlsplit(url)[:2] != urlsplit(first)[:2]:
                raise web.NoPage(context.saw("ambiguous", "GitHub's pages do not end, or lead to another host"))
            cached = self._pages.pop(url, None)
            headers = dict(_HEADERS)
            if cached:
                headers["If-None-Match"] = cached.headers["etag"]
            page = await web.get(context, url, credential, headers)
            if cached and page.status == 304:
                page = cached
            if page.status != 200:
                raise web.NoPage(_read_error(page, context))
            if "etag" in page.headers:
                self._pages = dict([*self._pages.items(), (url, page)][-_CACHED_PAGES:])
            documents.append(page.json(context))
            url = page.next_url
        return documents


async def _usual_token(context: Context, url: str) -> str | None:
    """The usual variables are sent unasked only where the settings allow the host."""
    address = urlsplit(url)
    for name in GITHUB_TOKENS:
        if os.environ.get(name):
            try:
                await permit_host(context.engine, context.run, address.hostname or "", address.port, name)
            except Unpermitted:
                return None
            return name
    return None


def _read_error(page: web.Page, context: Context) -> Observation:
    until = web.retry_after(page, context.now)
    if page.status in (403, 429):
        spent, reset = page.headers.get("x-ratelimit-remaining") == "0", page.headers.get("x-ratelimit-reset", "")
        if until is None and spent and reset.isdecimal():
            until = datetime.fromtimestamp(min(int(reset), 2**33), UTC)
        if until or page.status == 429 or b"rate limit" in page.body.lower():
            return web.rate_limited(context, until)
    if page.status >= 500:
        return context.could_not_look(f"GitHub answered {page.status}", until)
    return context.saw("ambiguous", f"GitHub answered {page.status}: is it pushed, and may the token see it?")


def _read_pull(pull: Any, context: Context) -> Observation:
    if pull["merged"]:
        return context.saw("met", "merged")
    if pull["state"] == "closed":
        return context.saw("failed", "closed without merging")
    return context.saw("pending", "open")


def _read_checks(results: list[tuple[str, str | None]], context: Context) -> Observation:
    for status in _WORST_FIRST:
        names = [name for name, result in results if _READ_AS.get(result, "ambiguous") == status]
        if names:
            word = "passed" if status == "met" else status
            return context.saw(status, f"{len(names)} of {len(results)} checks {word}: {name_some(names)}")
    return context.saw("pending", "no checks yet")


KIND = GitHub()
