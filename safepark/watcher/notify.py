"""Telling a person that a run needs them."""

import json
from datetime import timedelta

from safepark.core import events
from safepark.core.needs import needs_of
from safepark.engine import Engine
from safepark.host.commands import Ended, run_bounded
from safepark.records.views import summary
from safepark.store.watches import LeasedWatch
from safepark.text import clip, printable
from safepark.watcher.handlers import NextTurn
from safepark.watcher.webhook import post

_TRIES = 4


async def send_notice(engine: Engine, watch: LeasedWatch) -> NextTurn | None:
    run, settings = await engine.log.load(watch.run_id), engine.settings.notify
    if run.notice is None or run.notice.due_at is None:
        return None
    problems: list[str | None] = []
    needs = needs_of(run)
    if needs:
        text = printable(f"safepark: {run.id} needs you. {clip(needs[0].what, 300)} {needs[0].command}".strip())
        payload = {"text": text, **summary(engine, run)}
        if settings.command:
            ended = await run_bounded(settings.command, engine.home, 30, stdin=json.dumps(payload).encode() + b"\n")
            problems.append(_problem_with(ended))
        if settings.webhook:
            problems.append(await post(settings.webhook, payload))
    if problems and all(problems) and watch.errors + 1 < _TRIES:
        return NextTurn(engine.clock.now() + timedelta(seconds=10 * 2**watch.errors), watch.errors + 1)
    async with engine.change(run.id) as draft:
        if draft.run.notice == run.notice:
            outcome = "; ".join(filter(None, problems)) or ("delivered" if problems else "no longer needed")
            draft.observe(events.NoticeSent(key=run.notice.key, outcome=outcome))
    return None


def _problem_with(ended: Ended) -> str | None:
    if ended.code == 0:
        return None
    return f"the command {ended.problem or f'exited with {ended.code}'}"
