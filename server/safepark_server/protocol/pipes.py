"""Standard input and output without the SDK's three thread hops a message, which cost more than a commit does."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from typing import Any


def direct_streams() -> tuple[Any, Any]:
    """Stand-ins for the SDK's async files where both ends are pipes or sockets; otherwise it uses its own."""
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    if os.name != "posix" or not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        return None, None
    return _lines(), _Output()


async def _lines() -> AsyncIterator[str]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 40)

    def on_readable() -> None:
        try:
            chunk = os.read(0, 65536)
        except ConnectionError:
            chunk = b""
        reader.feed_data(chunk)
        if not chunk:
            loop.remove_reader(0)
            reader.feed_eof()

    loop.add_reader(0, on_readable)
    async for line in reader:
        yield line.decode(errors="replace")


class _Output:
    async def write(self, text: str) -> None:
        """This blocks only while the client is not reading, and then no reply could reach it anyway."""
        content = memoryview(text.encode())
        while content:
            content = content[os.write(1, content) :]

    async def flush(self) -> None:
        return None
