import asyncio

from safepark.watcher.daemon import run_daemon

asyncio.run(run_daemon())
