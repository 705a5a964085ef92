"""The inbox's routes. Its pages are plain HTML forms; a small script keeps them up to date."""

import asyncio
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from safepark.canonical import fingerprint
from safepark.core.model.run import Actor, Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark_server.web import actions
from safepark_server.web.overview import Overview
from safepark_server.web.pages import form_of, page
from safepark_server.web.prefix import root_of
from safepark_server.web.principals import NoKey, engine_of, principal_of, require_own_form
from safepark_server.web.refusals import wants_a_page
from safepark_server.web.run_page import checkpoint_values, event_values, files_values, run_values
from safepark_server.web.sign_in import own_page, sign_in_page
from safepark_tools.tool import read_arguments

_REPEAT_SECONDS = 60
_NO_KEY = (
    "Nothing was done, since this browser does not have the key of its sign-in. Sign in again, with scripts allowed."
)


class Inbox:
    def __init__(self) -> None:
        self._done: dict[str, tuple[float, asyncio.Task[Run]]] = {}  # the latest forms, by their fingerprint

    def routes(self) -> list[Route]:
        return [
            Route("/", self._index),
            Route("/changes", self._changes),
            Route("/runs/{run_id}", self._run),
            Route("/runs/{run_id}/files", self._files),
            Route("/runs/{run_id}/checkpoints/{number:int}", self._checkpoint),
            Route("/runs/{run_id}/events/{seq:int}", self._event),
            Route("/runs/{run_id}/{action}", self._act, methods=["GET", "POST"]),
        ]

    async def _index(self, request: Request) -> Response:
        principal_of(request).as_person()
        return self._page(request, "inbox.html", await Overview(engine_of(request), request).values())

    async def _run(self, request: Request, problem: str = "") -> Response:
        values = await run_values(engine_of(request), await self._load(request), request)
        return self._page(request, "run.html", values, problem)

    async def _files(self, request: Request) -> Response:
        return self._page(
            request, "files.html", await files_values(engine_of(request), await self._load(request), request)
        )

    async def _checkpoint(self, request: Request) -> Response:
        values = await checkpoint_values(engine_of(request), await self._load(request), request)
        return self._page(request, "checkpoint.html", values)

    async def _event(self, request: Request) -> Response:
        values = await event_values(engine_of(request), await self._load(request), request.path_params["seq"])
        return self._page(request, "event.html", values)

    async def _load(self, request: Request) -> Run:
        principal_of(request).as_person()
        return await engine_of(request).log.load(request.path_params["run_id"])

    def _page(self, request: Request, template: str, values: dict[str, Any], problem: str = "") -> Response:
        return page(
            request,
            template,
            409 if problem else 200,
            **values,
            problem=problem,
            shared=engine_of(request).database.shared,
        )

    async def _act(self, request: Request) -> Response:
        principal_of(request).as_person()
        form, run_id, action = await form_of(request), request.path_params["run_id"], request.path_params["action"]
        run_page = own_page(f"/runs/{run_id}") or "/"
        if request.method != "POST":  # a form's address that was reloaded, or followed as a link
            return RedirectResponse(root_of(request) + run_page, 303)
        try:
            person = require_own_form(request, form)
        except NoKey:
            if wants_a_page(request):
                return sign_in_page(request, _NO_KEY, run_page, 403)
            raise
        back = "/" if form.pop("back", "") == "inbox" else run_page
        try:
            await self._once(engine_of(request), person, run_id, action, form)
        except Refusal as refusal:
            if refusal.code == "store_unavailable":
                raise
            return await self._run(request, refusal.message)
        return RedirectResponse(root_of(request) + back, 303)

    async def _once(self, engine: Engine, person: Actor, run_id: str, action: str, form: dict[str, str]) -> None:
        """The second half of a double click is no error."""
        key, now = fingerprint(person, run_id, action, form), time.monotonic()
        self._done = {each: done for each, done in self._done.items() if now - done[0] < _REPEAT_SECONDS}
        _, twin = self._done.get(key, (0, None))
        doing = asyncio.create_task(self._do(engine, person, run_id, action, form, twin))
        self._done[key] = (now, doing)
        await asyncio.shield(doing)

    async def _do(
        self,
        engine: Engine,
        person: Actor,
        run_id: str,
        action: str,
        form: dict[str, str],
        twin: asyncio.Task[Run] | None,
    ) -> Run:
        if twin:
            await asyncio.wait([twin])
        try:
            if action != "decide":
                return await actions.operate(engine, person, run_id, action, read_arguments(actions.Order, form))
            request_id = form.pop("request_id", "")
            return await actions.decide(engine, person, request_id, read_arguments(actions.Decision, form))
        except Refusal:
            if twin and not twin.exception():
                return twin.result()
            raise

    async def _changes(self, request: Request) -> Response:
        """Pages poll this. A browser allows a host six connections, so a stream for each tab would use them up."""
        principal_of(request).as_person()
        run = await engine_of(request).log.find(request.query_params.get("run", ""))
        return JSONResponse(
            {"version": run.seq if run and not run.night else await engine_of(request).catalog.latest_change()}
        )
