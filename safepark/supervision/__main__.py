"""A detached supervisor: `RUN DUTY`, with its launch on standard input."""

import asyncio
import json
import sys

from safepark.engine import open_engine
from safepark.loop.launches import Launch
from safepark.loop.supervise import keep_running
from safepark.loop.woken import carry_wake


async def _main(run_id: str, duty: str) -> int:
    async with open_engine() as engine:
        run = await engine.log.load(run_id)
        launch = Launch(**json.load(sys.stdin))
        if duty == "command":
            return (await keep_running(engine, run, launch))[1]
        if duty == "loop":
            from safepark.loop.until_done import Night

            return (await Night(engine, run, launch).see_through())[1]
        await carry_wake(engine, run, launch, same_conversation=duty == "conversation")
        return 0


sys.exit(asyncio.run(_main(*sys.argv[1:])))
