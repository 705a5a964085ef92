"""The ways to a person: a command, a webhook, and Apprise's services."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from safepark.engine import Engine
from safepark.host.processes.commands import own_module, run_bounded
from safepark.watcher.webhook import post

_SECONDS = 30


class Message(NamedTuple):
    title: str
    lines: list[str]
    link: str
    tone: str  # as Apprise names them
    payload: dict[str, Any]  # for the command and the webhook


Channel = Callable[[Message], Awaitable[str | None]]  # it returns what went wrong


def channels_of(engine: Engine) -> dict[str, Channel]:
    """By names that give away no secret."""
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
