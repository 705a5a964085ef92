"""A database may hang, so some questions to it have a time limit."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from safepark.errors import Refusal
from safepark.remedies import Remedy

_SECONDS = 5
_Answer = TypeVar("_Answer")


async def promptly(question: Awaitable[_Answer]) -> _Answer:
    """A time-out would also wait for the driver to take its question back, which hangs just the same."""
    asking = asyncio.ensure_future(question)
    done, _ = await asyncio.wait([asking], timeout=_SECONDS)
    if not done:
        asking.cancel()
        raise Refusal("store_unavailable", "The database is not answering.", Remedy("repeat_shortly"))
    return asking.result()
