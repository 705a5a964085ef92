"""This is a detached supervisor. It takes `RUN DUTY`, and its launch on standard input."""

import asyncio
import sys
from typing import cast

from safepark.core.rules.next_step import Duty
from safepark.engine import open_engine
from safepark.home.commands import LaunchFile
from safepark.home.files import parse
from safepark.loop.handover import from_file
from safepark.loop.supervisor import Supervisor, exit_status


async def _main(run_id: str, duty: str) -> int:
    command, policy = from_file(parse(sys.stdin.read(), LaunchFile), cast(Duty, duty))
    async with open_engine() as engine:
        run = await engine.log.load(run_id)
        if run.night:
            from safepark.night.supervisor import NightSupervisor  # No other supervisor needs it.

            return exit_status(await NightSupervisor(engine, run).see_through())
        _, status = await Supervisor(engine, run, command, policy).see_through()
    return status


sys.exit(asyncio.run(_main(*sys.argv[1:])))
