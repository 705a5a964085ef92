"""A meter counts what a run and its children have spent, from their clients' own records."""

import asyncio
import os
from collections.abc import Iterable
from functools import lru_cache

from safepark.clients import client_named
from safepark.clients.command import AgentCommand
from safepark.clients.usage import Records, Usage
from safepark.core.log import events
from safepark.core.model.run import Run
from safepark.core.model.spending import COUNTS, Bill, Spent, total_of
from safepark.engine import Engine
from safepark.home.client_records import reading_records
from safepark.home.notes import session_of
from safepark.text import clip, printable, shown


@lru_cache(maxsize=1 << 16)
def list_price(model: str, read: int = 1, written: int = 1, cached: int = 0, stored: int = 0) -> float | None:
    """The prices are those that genai-prices ships with. Nothing is fetched."""
    import genai_prices  # It is slow to load.

    usage = genai_prices.Usage(
        input_tokens=read + cached + stored, output_tokens=written, cache_read_tokens=cached, cache_write_tokens=stored
    )
    try:
        return float(genai_prices.calc_price(usage, model.rpartition("/")[2]).total_price)
    except LookupError:
        return None


def _spent_on(requests: Iterable[Usage]) -> Spent:
    spent = Spent()
    for each in (each for each in requests if each.tokens):
        for name, count in zip(COUNTS, each.counts, strict=True):
            setattr(spent, name, getattr(spent, name) + count)
        cost = list_price(each.model, *each.counts) if each.cost is None else each.cost
        spent.priced_usd += cost or 0
        spent.unpriced += [clip(printable(each.model), 100)] if cost is None else []
    return total_of([spent])


class Meter:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._records = engine, Records()
        self.unread: set[str] = set()  # At the last count, these clients' records could not be read.

    async def read(self, run: Run) -> Run:
        """Return the run with its bills as they are now. Nothing is put on record."""
        if run.night or not self._engine.is_host_of(run):  # A night adds up its tasks' bills itself.
            return run
        bills: dict[str, Bill] = {}
        for member in (each for each in (*await self._engine.log.descendants_of(run.id), run) if not each.night):
            known = {each.id: Bill(client=each.client, transcript=each.transcript) for each in member.conversations}
            # A sub-agent's records are among those of its conversation.
            bills |= {name: bill for name, bill in (known | member.bills).items() if member is run or "~" not in name}
        if not bills:
            return run
        since = (run.began_at or run.created_at).timestamp()
        return run.model_copy(update={"bills": await asyncio.to_thread(self._count, bills, since)})

    def _count(self, bills: dict[str, Bill], since: float) -> dict[str, Bill]:
        counted, unread = dict(bills), set[str]()
        for name, bill in bills.items():
            transcript = session_of(self._engine.home, name).transcript or bill.transcript
            command = AgentCommand([], environment=os.environ, conversation=name, transcript=transcript)
            spent = None
            with reading_records(self._engine.home, bill.client):
                requests = {each.id: each for each in client_named(bill.client).usage(command, self._records, since)}
                spent = _spent_on(each for each in requests.values() if each.at >= since)
            if spent is None:
                unread.add(bill.client)
            elif spent.tokens >= bill.spent.tokens:  # What was spent stays so if its records are removed.
                counted[name] = Bill(client=bill.client, transcript=transcript and shown(transcript), spent=spent)
        self.unread = unread
        return counted

    async def record(self, run: Run) -> Run:
        bills = (await self.read(run)).bills
        news = {name: bill for name, bill in bills.items() if bill.spent.tokens and bill != run.bills.get(name)}
        if not news:
            return run
        async with self._engine.change(run.id) as draft:
            draft.observe(events.SpendingSeen(bills=news))
        return draft.run


async def count_spending(engine: Engine, run: Run) -> Run:
    """A supervisor counts for itself, once its agent has exited."""
    return run if run.is_supervised or not run.conversations else await Meter(engine).record(run)
