"""`wait_for_run` as a durable task, for clients that declare the tasks extension.

https://modelcontextprotocol.io/seps/2663-tasks-extension
"""

import json
import secrets
from datetime import UTC, datetime
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from safepark.clock import stamp
from safepark.engine import Engine
from safepark.operations.wait import has_news, take_wake
from safepark_server.protocol.results import tool_result
from safepark_tools.wait_for_run import wait_result

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_MILLISECONDS = 1000


class TaskParams(types.RequestParams):
    task_id: str


def wants_tasks(context: ServerRequestContext[Any, Any]) -> bool:
    capabilities = context.session.client_capabilities
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and EXTENSION in (
        (capabilities and capabilities.extensions) or {}
    )


class Tasks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def create(self, run_id: str) -> dict[str, Any]:
        task_id, now = f"task-{secrets.token_hex(16)}", self._engine.clock.now().timestamp()
        await self._engine.database.write("INSERT INTO tasks VALUES (?, ?, ?, 'working', NULL)", task_id, run_id, now)
        return {"resultType": "task", **self._describe(task_id, run_id, now, "working")}

    async def get(self, _: object, params: TaskParams) -> dict[str, Any]:
        engine = self._engine
        run_id, created_at, status, result = await self._row(params.task_id)
        if status == "working":
            await engine.revive_watcher()
            if has_news(run := await engine.log.load(run_id), created_at):
                await take_wake(engine, run, "task")
                await self._settle(params.task_id, "completed", json.dumps(tool_result(wait_result(run, True))))
                run_id, created_at, status, result = await self._row(params.task_id)
        return self._describe(params.task_id, run_id, created_at, status) | (
            {"result": json.loads(result)} if result else {}
        )

    async def update(self, _: object, params: TaskParams) -> dict[str, Any]:
        """A wait never asks for input, so there is nothing to take in."""
        await self._row(params.task_id)
        return {}

    async def cancel(self, _: object, params: TaskParams) -> dict[str, Any]:
        """Ends this wait only. The run's waiters stay."""
        await self._row(params.task_id)
        await self._settle(params.task_id, "cancelled", None)
        return {}

    async def _row(self, task_id: str) -> tuple[Any, ...]:
        sql = "SELECT run_id, created_at, status, result FROM tasks WHERE task_id = ?"
        if not (task_id.isprintable() and (rows := await self._engine.database.fetch(sql, task_id))):
            raise MCPError(types.INVALID_PARAMS, "There is no such task.")
        return tuple(rows[0])

    async def _settle(self, task_id: str, status: str, result: str | None) -> None:
        sql = "UPDATE tasks SET status = ?, result = ? WHERE task_id = ? AND status = 'working'"
        await self._engine.database.write(sql, status, result, task_id)

    def _describe(self, task_id: str, run_id: str, created_at: float, status: str) -> dict[str, Any]:
        created = stamp(datetime.fromtimestamp(created_at, UTC))
        return {
            "taskId": task_id,
            "status": status,
            "statusMessage": f"The wait for run {run_id} is {status}.",
            "createdAt": created,
            "lastUpdatedAt": created if status == "working" else stamp(self._engine.clock.now()),
            "ttlMs": None,
            "pollIntervalMs": _POLL_MILLISECONDS,
        }
