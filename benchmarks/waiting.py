"""What waiting costs, and how soon it ends."""

import itertools
import json
import random
import time

from benchmarks.measuring import Figure, interleaved, peak_mib, peer
from database_server import Postgres
from harness import SIGNAL, ok, until
from safepark.core.model import Actor
from safepark.operations.signals import send_signal

WAITING = 1000


def register(world, count, conditions=(SIGNAL,)):
    for number, condition in zip(range(count), itertools.cycle(conditions)):
        agent = world.started(f"r{number}", workspace=False)
        ok(agent.call("register_waiter", run_id=f"r{number}", operation="ci", condition=condition, on_wake="merge"))


async def signal(engine, run_id):
    started = time.perf_counter()  # inside the sender's loop, as on the other side
    await send_signal(engine, run_id, "go", Actor(kind="outside"))
    return started


def wake(world, database, peers_url, most):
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
    yield Figure(f"signal to blocked waiter, 1,000 waiting, {database}", took["ours"], "DBOS", took["theirs"], most)


def wake_on_sqlite(world):
    yield from wake(world, "SQLite", "sqlite:///dbos.db", 1 / 20)


def wake_on_postgres(world):
    postgres = world.cleanup.enter_context(Postgres())
    world.configure(database_url=postgres.new_database())
    yield from wake(world, "PostgreSQL", postgres.new_database(), 1 / 2)


def idle(world):
    world.do(lambda engine: engine.database.write("PRAGMA synchronous = OFF"))
    register(world, 10_000, (SIGNAL, {"kind": "time", "target": "6h"}))
    world.cli("list")
    (watcher,) = until(lambda: world.processes("safepark.watcher"))
    time.sleep(3)
    yield Figure("the watcher, 10,000 idle waiters", watcher.cpu_percent(20), "the limit", 1, 1, "% of a core")
    yield Figure("its memory", peak_mib(watcher.pid), "the limit", 80, 1, "MiB")


def tokens(world):
    """A six-hour wait for CI, counting what the model writes and reads."""
    agent, characters = world.started(), 0

    def call(tool, **arguments):
        nonlocal characters
        characters += len(json.dumps(arguments)) + len(json.dumps(ok(agent.call(tool, **arguments))))
        return 1

    calls = call(
        "register_waiter", operation="ci", condition={"kind": "file", "target": "ci.done"}, on_wake="merge the branch"
    )
    for _ in range(72):
        world.later(minutes=5)
        assert world.run().wake is None
    world.write({"ci.done": ""})
    world.later(minutes=1)
    calls += 1 + call("resume_run")  # and the background `safepark wait`, which prints the brief too
    characters += len("safepark wait r") + len(world.read("brief"))
    # The cheapest poll there is: one short command and one line of output.
    poll = len(json.dumps({"command": "sleep 300; ls ci.done"})) + len(
        "ls: cannot access 'ci.done': No such file or directory"
    )
    yield Figure("a six-hour wait", calls, "polling every five minutes", 72, None, "calls")
    yield Figure("a six-hour wait", characters, "the shortest such polls", 72 * poll, None, "characters")
