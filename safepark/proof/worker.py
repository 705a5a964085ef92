"""This runs in a proof's own process: it reads the order, makes the proof, and writes the result."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

from safepark.engine import open_engine
from safepark.errors import Refusal, as_refusal
from safepark.home import write_whole
from safepark.host.processes.commands import is_let_go
from safepark.proof.job import Order, Refused, Result
from safepark.proof.prove import run_trial
from safepark.remedies import Remedy


async def _carry_out(order: Order) -> Result:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))  # It then removes its copy.
    try:
        async with open_engine(order.home, watcher=False) as engine:
            run = await engine.log.load(order.run_id)
            return Result(trial=await run_trial(engine, run, order.gate, order.checkpoint))
    except (Refusal, OSError) as error:
        refusal = as_refusal(error)
        remedy = refusal.remedy or Remedy("try_again_once_mended")
        return Result(refused=Refused(code=refusal.code, message=refusal.message, remedy=remedy.parts[0]))


def main() -> None:
    if not is_let_go():
        return
    with suppress(asyncio.CancelledError):
        result = asyncio.run(_carry_out(Order.model_validate_json(sys.stdin.buffer.readline())))
        write_whole(sys.argv[1], result.model_dump_json().encode())
        os._exit(0)  # Its caller waits for this, and tearing down takes a while.
