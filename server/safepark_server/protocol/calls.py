"""One `tools/call`, from the request to its result."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from safepark.checks.caller import Caller
from safepark.clients import client_named
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.text import clip, printable
from safepark_server.protocol import asking
from safepark_server.protocol.results import tool_result
from safepark_server.protocol.roots import Roots
from safepark_server.protocol.tasks import Tasks, wants_tasks
from safepark_tools import TOOLS
from safepark_tools.advice import advised
from safepark_tools.tool import Result, Tool

_ASK_IN_CHAT = "If the user replies here, repeat this call at once: a dialog then asks them."

Context = ServerRequestContext[Any, Any]
Identify = Callable[[Context, str], Caller]


class Calls:
    def __init__(self, engine: Engine, identify: Identify, tasks: Tasks) -> None:
        self._engine = engine
        self._identify = identify
        self._tasks = tasks
        self._roots = Roots()
        self._dialogs = asking.Dialogs(engine)
        self._running: set[asyncio.Task[Result]] = set()

    async def handle(self, context: Context, params: types.CallToolRequestParams) -> Any:
        tool = TOOLS.get(params.name)
        if tool is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:80]!r}.")
        client = context.session.client_params
        client_name = clip(printable(client.client_info.name), 60) if client else ""
        caller = self._identify(context, client_name)
        if not caller.workspace and not caller.token:
            caller.workspace = await self._roots.workspace_of(context)
        progress = _Progress(context)
        caller.report = progress.report
        try:
            if tool.name == "wait_for_run":
                return await self._wait(context, tool, caller, params.arguments or {})
            return await self._call_and_ask(context, tool, caller, params, client_name)
        except Refusal as refusal:
            return tool_result(advised(refusal).as_result())
        finally:
            progress.is_wanted = False  # a park goes on after its call was cancelled

    async def _call_and_ask(
        self, context: Context, tool: Tool[Any], caller: Caller, params: types.CallToolRequestParams, client_name: str
    ) -> Any:
        engine, given = self._engine, params.arguments or {}
        may_ask = tool.may_ask and caller.person_may_answer and asking.can_ask(context) and engine.settings.elicitation
        if not may_ask:
            return tool_result(await self._to_the_end(tool, caller, given))
        person = asking.person_behind(caller, client_name)
        answered = asking.answer_in(params)
        if answered:
            await asking.act_on(engine, *answered, person)
            return tool_result(await self._to_the_end(tool, caller, given))
        result = await self._to_the_end(tool, caller, given)
        question = await asking.question_for(
            engine, result, client_named(caller.conversation.client if caller.conversation else client_name)
        )
        if question and context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            if await asking.would_block(engine, caller, question):
                return tool_result(result | {"next": f"{result['next']} {_ASK_IN_CHAT}"})
            return asking.ask_by_result(question)
        if question and await self._dialogs.ask(context, caller, question, person):
            result = await self._to_the_end(tool, caller, given)
        return tool_result(result)

    async def _to_the_end(self, tool: Tool[Any], caller: Caller, given: dict[str, Any]) -> Result:
        """A client that gives up does not leave a park half done."""
        task = asyncio.create_task(tool.call(self._engine, caller, given))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)

    async def _wait(self, context: Context, tool: Tool[Any], caller: Caller, given: dict[str, Any]) -> dict[str, Any]:
        run = await self._engine.log.find(str(given.get("run_id"))) if caller.token else None
        if not wants_tasks(context) or given.get("timeout") == 0 or (run and not caller.may_change(run)):
            return tool_result(await tool.call(self._engine, caller, given))
        result = await tool.call(self._engine, caller, given | {"timeout": 0})
        if result.get("settled") is False:
            return await self._tasks.create(result["run_id"])
        return tool_result(result)


class _Progress:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._steps = itertools.count(1)
        self.is_wanted = bool(context.meta and context.meta.get("progress_token") is not None)

    async def report(self, message: str) -> None:
        if self.is_wanted:
            with suppress(Exception):  # the client may have left, and the work goes on
                await self._context.session.report_progress(next(self._steps), message=message)
