"""This module tells a person that a run needs them, or has ended: by a command, a webhook or Apprise."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.model.run import Run
from safepark.core.rules.needs import Announcement, untold
from safepark.engine import Engine
from safepark.home.locks import locked
from safepark.host.inbox_address import inbox_address, run_page
from safepark.host.processes.commands import own_module, run_bounded
from safepark.records.document import for_chat
from safepark.records.views import silent_hosts, summary
from safepark.records.words import branch_now, where
from safepark.store.hosts import claim_silence, release_silence
from safepark.store.watches import LeasedWatch
from safepark.text import clip, within
from safepark.watcher.handlers import NextTurn
from safepark.watcher.webhook import post

_SECONDS = 30
_TRIES = 8
_HEADLINES = {"request": "needs you", "stuck": "needs you", "failure": "did not succeed", "finish": "is done"}
_TONES = {"request": "warning", "stuck": "warning", "failure": "failure", "finish": "success"}


class Message(NamedTuple):
    title: str
    lines: list[str]
    link: str
    tone: str  # as Apprise names them
    payload: dict[str, Any]  # for the command and the webhook


Channel = Callable[[Message], Awaitable[str | None]]  # it returns what went wrong


def channels_of(engine: Engine) -> dict[str, Channel]:
    """They go by names that give away no secret."""
    settings = engine.settings.notify
    channels: dict[str, Channel] = {}
    if settings.command:
        channels["notify.command"] = partial(_run_command, engine, settings.command)
    if settings.webhook:
        channels["notify.webhook"] = partial(_post, settings.webhook)
    for number, url in enumerate(settings.urls):
        channels[f"notify.urls[{number}]:{url.partition(':')[0]}"] = partial(_through_apprise, engine, url)
    return channels


async def send(message: Message, channels: Mapping[str, Channel]) -> dict[str, str | None]:
    problems = await asyncio.gather(*(channel(message) for channel in channels.values()))
    return dict(zip(channels, problems, strict=True))


async def _run_command(engine: Engine, argv: list[str], message: Message) -> str | None:
    ended = await run_bounded(argv, engine.home, _SECONDS, stdin=json.dumps(message.payload).encode() + b"\n")
    if ended.code == 0:
        return None
    return f"the command {ended.problem or f'exited with {ended.code}'}"


async def _post(url: str, message: Message) -> str | None:
    return await post(url, message.payload)


async def _through_apprise(engine: Engine, url: str, message: Message) -> str | None:
    given = json.dumps(
        {"url": url, "title": message.title, "lines": message.lines, "link": message.link, "kind": message.tone}
    ).encode()
    ended = await run_bounded(own_module("safepark.watcher.apprise_sender"), engine.home, _SECONDS, stdin=given)
    if ended.code == 0:
        return None
    return ended.problem or ended.output.strip().rpartition("\n")[2]


async def send_notice(engine: Engine, watch: LeasedWatch) -> NextTurn | None:
    async with locked(engine.home, f"notice-{watch.run_id}"):  # a new request revises the watch while it is served
        run = await engine.log.load(watch.run_id)
        if run.notice is None or run.notice.due_at is None:
            return None
        announcements = untold(run, engine.settings.notify.finishes)
        reached, problems = await _announce(engine, run, announcements)
        tries_again = bool(problems) and watch.errors + 1 < _TRIES
        sent = events.NoticeSent(
            key=run.notice.key,
            outcome="; ".join(problems) or _outcome(announcements, engine.settings.notify.is_on),
            told=reached if tries_again else [each.key for each in announcements],
            is_partial=tries_again or None,
        )
        if reached or not tries_again:
            async with engine.change(run.id) as draft:
                draft.observe(sent)
    if tries_again:
        return NextTurn(engine.clock.now() + timedelta(seconds=10 * 2**watch.errors), watch.errors + 1)
    return None


async def announce_silent_hosts(engine: Engine) -> None:
    """Such a host cannot say so itself. If no channel is reached, the next look tries again."""
    channels = channels_of(engine)
    for host in await silent_hosts(engine) if channels else ():
        if host.name != engine.host and await claim_silence(engine.database, host):
            title, link = f"host {for_chat(host.name)} is silent", inbox_address(engine.home, engine.settings)
            what = f"Since {stamp(host.seen_at)}, nothing wakes its runs or tells you of them. Start its watcher."
            payload = {"text": f"safepark: {title}. {what} {link}", "url": link, "kind": "stuck", "host": host.name}
            if all((await send(Message(title, [what], link, _TONES["stuck"], payload), channels)).values()):
                await release_silence(engine.database, host)


def _outcome(announcements: list[Announcement], has_channels: bool) -> str:
    if not announcements:
        return "no longer needed"
    return "delivered" if has_channels else "not sent, since this host has no channel"


async def _announce(engine: Engine, run: Run, announcements: list[Announcement]) -> tuple[list[str], list[str]]:
    """Return each announcement with each channel that it reached now, and what went wrong with the others."""
    reached, problems = [], {}
    for announcement in announcements:
        owed = {
            name: each for name, each in channels_of(engine).items() if f"{announcement.key} {name}" not in run.told
        }
        for name, problem in (await send(await _message(engine, run, announcement), owed)).items():
            if problem:
                problems[name] = f"{name}: {problem}"
            else:
                reached.append(f"{announcement.key} {name}")
    return reached, list(problems.values())


async def _message(engine: Engine, run: Run, announcement: Announcement) -> Message:
    link, what = run_page(engine.home, engine.settings, run.id), for_chat(clip(announcement.what, 400))
    headline = f"{for_chat(run.id)} {_HEADLINES[announcement.kind]}"
    # A command that had to be defused could no longer be copied.
    command = announcement.command if for_chat(announcement.command) == announcement.command else ""
    text = " ".join(filter(None, [f"safepark: {headline}.", what, command, link]))
    return Message(
        title=headline + within(" in ", for_chat(clip(where(run.place, await branch_now(engine, run)), 100))),
        lines=[f"Task: {for_chat(clip(run.objective, 120))}", f"Now: {what}"],
        link=link,
        tone=_TONES[announcement.kind],
        payload={"text": text, "url": link, "kind": announcement.kind, **summary(engine, run)},
    )
