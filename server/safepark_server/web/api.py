"""Plain routes, so that a webhook or script can continue a run without speaking MCP."""

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from safepark import __version__
from safepark.control.operate import signal_waiter
from safepark.engine import Engine
from safepark.entry.tokens import recognise
from safepark.errors import Refusal, invalid
from safepark.records import views
from safepark.records.confirmations import approvals_at_a_handover
from safepark.records.park_record import details_with_park
from safepark_server.web import actions
from safepark_server.web.callers import RemoteCallers
from safepark_server.web.principals import engine_of, principal_of
from safepark_server.web.refusals import answer
from safepark_server.web.timeouts import promptly
from safepark_tools import TOOLS
from safepark_tools.tool import read_arguments


class OpenApi:
    """These routes need no bearer token, and tell of no run."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def routes(self) -> list[Route]:
        return [Route("/health", self._health), Route("/hooks/{token}", self._hook, methods=["POST"])]

    async def _health(self, _: Request) -> Response:
        try:
            await promptly(self._engine.log.ids_starting("run", "", limit=1))
        except Refusal as refusal:  # anyone may ask, so the details stay out
            return answer({"ok": False, "code": refusal.code})
        return answer({"ok": True, "version": __version__})

    async def _hook(self, request: Request) -> Response:
        """The body is ignored: it is a stranger's text, and the call itself is the news."""
        token = await promptly(recognise(self._engine, request.path_params["token"]))
        if token is None or token.role != "waiter":
            return answer({"ok": False, "code": "forbidden", "message": "This webhook URL is not valid."}, 401)
        await signal_waiter(self._engine, token.name)
        return answer({"ok": True})


class Api:
    def __init__(self, callers: RemoteCallers) -> None:
        self._callers = callers

    def routes(self) -> list[Route]:
        return [
            Route("/api/runs", self._list),
            Route("/api/runs", self._launch, methods=["POST"]),
            Route("/api/runs/{run_id}", self._show),
            Route("/api/runs/{run_id}/trace", self._trace),
            Route("/api/runs/{run_id}/{action}", self._act, methods=["POST"]),
            Route("/api/requests/{request_id}", self._decide, methods=["POST"]),
        ]

    async def _list(self, request: Request) -> Response:
        return await self._tool(request, "list_runs", dict(request.query_params))

    async def _launch(self, request: Request) -> Response:
        return await self._tool(request, "start_run", await _body(request))

    async def _show(self, request: Request) -> Response:
        run = await engine_of(request).log.load(request.path_params["run_id"])
        return answer({"ok": True, **await details_with_park(engine_of(request), run)})

    async def _trace(self, request: Request) -> Response:
        run = await engine_of(request).log.load(request.path_params["run_id"])
        after = request.query_params.get("after", "0")[:10]
        if not after.isdecimal():
            raise invalid("after", "it must be an event's number")
        return answer({"ok": True, **await views.trace_page(engine_of(request), run, int(after))})

    async def _act(self, request: Request) -> Response:
        run_id, action, body = request.path_params["run_id"], request.path_params["action"], await _body(request)
        principal = principal_of(request)
        if action == "resume" or (action == "park" and (principal.token.role == "agent" or "account" in body)):
            return await self._tool(request, f"{action}_run", body | {"run_id": run_id})
        run = await actions.operate(
            engine_of(request), principal.as_person(), run_id, action, read_arguments(actions.Order, body)
        )
        approvals = {"approvals": approvals_at_a_handover(run)} if action == "hand" else {}
        return answer({"ok": True, **views.summary(engine_of(request), run), **approvals})

    async def _decide(self, request: Request) -> Response:
        person = principal_of(request).as_person()
        given = read_arguments(actions.Decision, await _body(request))
        run = await actions.decide(engine_of(request), person, request.path_params["request_id"], given)
        return answer({"ok": True, **views.summary(engine_of(request), run)})

    async def _tool(self, request: Request, name: str, arguments: dict[str, Any]) -> Response:
        return answer(await TOOLS[name].call(engine_of(request), self._callers.identify(request), arguments))


async def _body(request: Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.body() or b"{}")
    except (ValueError, RecursionError) as error:
        raise invalid("body", f"it is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise invalid("body", "it must be a JSON object")
    return body
