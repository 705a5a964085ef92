"""`safepark serve`: the MCP server on standard input and output."""

import asyncio
import gc
import signal
import sys

from safepark.errors import Refusal
from safepark.text import printable
from safepark_tools.advice import advised


def serve_stdio() -> int:
    # Whatever was replied is on disk, so there is nothing to tidy when a client interrupts.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_serve())
    except (Refusal, OSError) as error:
        refusal = advised(error)
        print(printable(f"safepark: {refusal.message} {refusal.next}"), file=sys.stderr)
        return 1
    return 0


async def _serve() -> None:
    from mcp.server.stdio import stdio_server

    from safepark.engine import open_engine
    from safepark_server.protocol.callers import LocalCallers
    from safepark_server.protocol.server import build_server

    async with open_engine() as engine:
        reviving = asyncio.create_task(engine.keep_watcher_alive())
        callers = LocalCallers(engine)
        server = build_server(
            lambda _: engine,
            lambda context, name: callers.identify(context.meta or {}, name, (context.params or {}).get("arguments")),
        )
        gc.freeze()  # `main` has held the collector back until now
        gc.enable()
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
        reviving.cancel()
