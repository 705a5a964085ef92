"""The detached supervisor that `retry` starts."""

import asyncio
import sys

from safepark.engine import open_engine
from safepark.operations.supervise import Launch, keep_running


async def _main(run_id: str) -> int:
    async with open_engine() as engine:
        return (await keep_running(engine, await engine.log.load(run_id), Launch.load(engine, run_id)))[1]


sys.exit(asyncio.run(_main(sys.argv[1])))
