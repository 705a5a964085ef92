"""What waiting costs, and how soon it ends."""

import itertools
import random
import time

from benchmarks.measuring import Figure, interleaved, peak_mib, peer
from database_server import Postgres
from harness import SIGNAL, ok, until
from safepark.control.operate import send_signal
from safepark.core.log import events
from safepark.core.model.run import Actor

WAITING = 1000


def register(world, count, conditions=(SIGNAL,)):
    for number, condition in zip(range(count), itertools.cycle(conditions)):
        agent = world.started(f"r{number}", workspace=False)
        ok(agent.call("register_waiter", run_id=f"r{number}", operation="ci", condition=condition, on_wake="merge"))


async def signal(engine, run_id):
    started = time.perf_counter()  # inside the sender's loop, as on the other side
    await send_signal(engine, run_id, "go", Actor(kind="outside"))
    return started


def wake(world, database, peers_url):
    register(world, WAITING)
    server, numbers, chance = world.server(), itertools.count(), random.Random(1)
    theirs = peer(world, "dbos", peers_url, WAITING)

    def ours():
        run_id = f"r{next(numbers)}"
        server.send(
            {"id": 0, "method": "tools/call", "params": {"name": "wait_for_run", "arguments": {"run_id": run_id}}}
        )
        time.sleep(0.2 + chance.random())  # anywhere in either side's polling period
        started = world.do(signal, run_id)
        assert server.receive()["result"]["structuredContent"]["settled"]
        return (time.perf_counter() - started) * 1000

    took = interleaved(21, ours=ours, theirs=theirs)
    yield Figure(f"signal to blocked waiter, 1,000 waiting, {database}", took["ours"], "DBOS", took["theirs"])


def wake_on_sqlite(world):
    yield from wake(world, "SQLite", "sqlite:///dbos.db")


def wake_on_postgres(world):
    postgres = world.cleanup.enter_context(Postgres())
    world.configure(database_url=postgres.new_database())
    yield from wake(world, "PostgreSQL", postgres.new_database())


async def fill_with_waiters(engine, count, models):
    """Copies of waiters that were registered in the usual way, each in a run of its own."""
    await engine.database.write("PRAGMA synchronous = OFF")
    for number, waiter in zip(range(len(models), count), itertools.cycle(models)):
        async with engine.change(f"r{number}", Actor(kind="agent")) as draft:
            draft.emit(events.RunStarted(objective="migrate billing", host=engine.host))
            draft.emit(events.WaiterRegistered(waiter=waiter.model_copy(update={"id": f"waiter-{number}"})))


def idle(world):
    register(world, 2, (SIGNAL, {"kind": "time", "target": "6h"}))
    world.do(fill_with_waiters, 100_000, [each for run in ("r0", "r1") for each in world.run(run).waiters.values()])
    assert world.do(lambda engine: engine.database.fetch("SELECT COUNT(*) FROM watches"))[0][0] >= 100_000
    world.cli("list")
    (watcher,) = until(lambda: world.processes("safepark.watcher"))
    time.sleep(3)
    yield Figure("the watcher, 100,000 idle waiters", watcher.cpu_percent(20), unit="% of a core")
    yield Figure("its memory", peak_mib(watcher.pid), unit="MiB")
