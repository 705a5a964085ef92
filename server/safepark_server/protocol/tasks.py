"""`wait_for_run` as a durable task, for clients that declare the tasks extension.

https://modelcontextprotocol.io/seps/2663-tasks-extension
"""

import json
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from safepark.checks.caller import Caller
from safepark.clock import stamp
from safepark.engine import Engine
from safepark.operations.waiters import has_news, take_wake
from safepark.store.tasks import Task, add_task, find_task, settle_task
from safepark_server.protocol.results import tool_result
from safepark_tools.wait_for_run import wait_result

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MILLISECONDS = 1000

Context = ServerRequestContext[Any, Any]


class TaskParams(types.RequestParams):
    task_id: str


def wants_tasks(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and EXTENSION in (
        (capabilities and capabilities.extensions) or {}
    )


class Tasks:
    def __init__(self, engine: Engine, identify: Callable[[Context], Caller]) -> None:
        self._engine = engine
        self._identify = identify

    async def create(self, run_id: str) -> dict[str, Any]:
        task = Task(f"task-{secrets.token_hex(16)}", run_id, self._engine.clock.now().timestamp())
        await add_task(self._engine.database, task)
        return {"resultType": "task", **self._describe(task)}

    async def get(self, context: Context, params: TaskParams) -> dict[str, Any]:
        engine, task = self._engine, await self._load(context, params.task_id)
        if task.status == "working":
            await engine.revive_watcher()
            run = await engine.log.load(task.run_id)
            if has_news(run, task.created_at):
                await take_wake(engine, run, "task")
                result = json.dumps(tool_result(wait_result(run, True)))
                await settle_task(engine.database, task.id, "completed", result, engine.clock.now().timestamp())
                task = await self._load(context, task.id)
        return self._describe(task)

    async def update(self, context: Context, params: TaskParams) -> dict[str, Any]:
        """A wait never asks for input, so there is nothing to take in."""
        await self._load(context, params.task_id)
        return {}

    async def cancel(self, context: Context, params: TaskParams) -> dict[str, Any]:
        """Ends this wait only. The run's waiters stay."""
        task = await self._load(context, params.task_id)
        await settle_task(self._engine.database, task.id, "cancelled", None, self._engine.clock.now().timestamp())
        return {}

    async def _load(self, context: Context, task_id: str) -> Task:
        """A task belongs to whoever has its run now."""
        if not wants_tasks(context):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            message = f"Tasks are for a client that declares the extension {EXTENSION}."
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, needed)
        task = await find_task(self._engine.database, task_id)
        run = await self._engine.log.find(task.run_id) if task else None
        if not (task and run and self._identify(context).may_change(run)):
            raise MCPError(types.INVALID_PARAMS, "There is no such task.")
        return task

    def _describe(self, task: Task) -> dict[str, Any]:
        described = {
            "taskId": task.id,
            "status": task.status,
            "statusMessage": f"The wait for run {task.run_id} is {task.status}.",
            "createdAt": stamp(datetime.fromtimestamp(task.created_at, UTC)),
            "lastUpdatedAt": stamp(datetime.fromtimestamp(task.ended_at or task.created_at, UTC)),
            "ttlMs": None,
            "pollIntervalMs": _POLL_MILLISECONDS,
        }
        if task.result:
            described["result"] = json.loads(task.result)
        return described
