"""Resource updates, whichever process made the change."""

import asyncio
from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ResourcesListChanged, ResourceUpdated, ServerEvent

from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.records.uris import INBOX_URI, RUNS_URI
from safepark_resources.resources import uris_of

_MAX_SUBSCRIPTIONS = 4096


class Updates(InMemorySubscriptionBus):
    """Follows the store only while someone is subscribed."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self._streams = 0
        self._sessions: dict[tuple[str, str], ServerSession] = {}  # subscribers of the older generation
        self._following: asyncio.Task[None] | None = None

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        unsubscribe = super().subscribe(listener)
        self._streams += 1
        self._follow_while_needed()

        def leave() -> None:
            unsubscribe()
            self._streams -= 1
            self._follow_while_needed()

        return leave

    async def subscribe_session(
        self, context: ServerRequestContext[Any, Any], params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        if len(self._sessions) >= _MAX_SUBSCRIPTIONS:
            del self._sessions[next(iter(self._sessions))]
        self._sessions[_session_id(context), str(params.uri)] = context.session
        self._follow_while_needed()
        return types.EmptyResult()

    async def unsubscribe_session(
        self, context: ServerRequestContext[Any, Any], params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        self._sessions.pop((_session_id(context), str(params.uri)), None)
        self._follow_while_needed()
        return types.EmptyResult()

    def _follow_while_needed(self) -> None:
        if (self._streams or self._sessions) and self._following is None:
            self._following = asyncio.create_task(self._follow())
        elif not (self._streams or self._sessions) and self._following:
            self._following.cancel()
            self._following = None

    async def _follow(self) -> None:
        with self._engine.log.feed.listen(poll_seconds=0.05) as listener:
            first = True
            while True:
                changed = await listener.changes(None)
                run_ids = await self._seen(set(filter(None, changed)))
                if None in changed and not first:
                    run_ids |= await self._latest()
                first = False
                if run_ids:
                    await self._announce({RUNS_URI, INBOX_URI, *(uri for each in run_ids for uri in uris_of(each))})

    async def _seen(self, run_ids: set[str]) -> set[str]:
        """The feed tells of every run."""
        if self._engine is self._engine.whole:
            return run_ids
        try:
            return {each for each in run_ids if await self._engine.log.find(each)}
        except Refusal:
            return set()

    async def _latest(self) -> set[str]:
        """After a lost connection, the runs that may have changed unheard."""
        try:
            return {run.id for run in (await self._engine.log.listing(limit=200)).runs}
        except Refusal:
            return set()

    async def _announce(self, uris: set[str]) -> None:
        for uri in uris:
            await self.publish(ResourceUpdated(uri=uri))
        await self.publish(ResourcesListChanged())
        for (_, uri), session in list(self._sessions.items()):
            if uri in uris:
                await session.send_resource_updated(uri)


def _session_id(context: ServerRequestContext[Any, Any]) -> str:
    if context.request:
        return str(context.request.headers.get("mcp-session-id", ""))
    return ""
