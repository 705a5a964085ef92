"""Long runs and large stores. They are filled through the engine's own rules, with only the disk's sync turned off."""

import itertools

import httpx2

from benchmarks.calls import raw_call
from benchmarks.measuring import Figure, interleaved, timed
from harness import World, ok, parking
from safepark.core.log import events
from safepark.core.model.run import Actor
from safepark.entry.tokens import issue_token

AGENT = Actor(kind="agent")


async def fill(engine, runs, length):
    await engine.database.write("PRAGMA synchronous = OFF")
    for number in range(runs):
        for first in range(0, length, 1000):
            async with engine.change(f"r{number}", AGENT) as draft:
                for seq in range(first, min(length, first + 1000)):
                    if seq:
                        draft.emit(events.ProgressRecorded(done=[f"step {seq} of the migration"], call=str(seq)))
                    else:
                        draft.emit(events.RunStarted(objective="migrate billing", host=engine.host))


def two_stores(world, small, large):
    other = World(world.folder / "large")
    world.cleanup.callback(other.close)
    for each, size in ((world, small), (other, large)):
        each.do(fill, *size)
    return {name: (each, each.server(cwd=each.user_home)) for name, each in (("small", world), ("large", other))}


def resume(world, server, run_id):
    ok(server.call("park_run", **parking(run_id=run_id)))
    world.signal(run_id)
    return timed(raw_call, server, "resume_run", run_id=run_id)


def compare(stores, actions, what, beside):
    for name, action in actions.items():
        took = interleaved(
            40, 3, **{size: lambda pair=pair, action=action: action(*pair) for size, pair in stores.items()}
        )
        yield Figure(f"{name}, {what}", took["large"], beside, took["small"])


def long_run(world):
    numbers = itertools.count()
    actions = {
        "`record_progress`": lambda _, server: timed(
            raw_call, server, "record_progress", run_id="r0", note=str(next(numbers))
        ),
        "`resume_run`": lambda world, server: resume(world, server, "r0"),
    }
    yield from compare(two_stores(world, (1, 100), (1, 100_000)), actions, "a run of 100,000 events", "100 events")


def many_runs(world):
    actions = {
        "listing": lambda _, server: timed(raw_call, server, "list_runs"),
        "showing": lambda _, server: timed(server.read, "safepark://runs/r50"),
        "resuming": lambda world, server: resume(world, server, "r50"),
    }
    stores = two_stores(world, (100, 10), (100_000, 10))
    yield from compare(stores, actions, "100,000 runs and 1,000,000 events", "100 runs")
    large = stores["large"][0]
    token = {"Authorization": f"Bearer {large.do(issue_token, 'operator', 'bench')}"}
    with httpx2.Client(base_url=large.serve_http(), headers=token, trust_env=False) as inbox:
        for what, path in {"overview": "/", "search": "/?q=r9999", "last page": "/?show=all&page=2000"}.items():
            took = interleaved(9, page=lambda path=path: timed(lambda: inbox.get(path).raise_for_status()))
            yield Figure(f"the inbox's {what}, 100,000 runs", took["page"])
