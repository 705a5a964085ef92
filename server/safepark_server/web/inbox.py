"""The inbox's pages. They are plain HTML forms; a small script keeps them up to date."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import parse_qsl

import jinja2
from markupsafe import escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from safepark.clock import spell
from safepark.core.model import Run
from safepark.core.needs import needs_of
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.operations.tokens import issue_token, recognise, revoke_token
from safepark.records import views
from safepark.records.confirmations import EFFECT, exact_subject
from safepark.records.overview import overview
from safepark.records.park_record import park_sections
from safepark.records.timeline import event_line
from safepark.text import printable
from safepark_server.web import actions
from safepark_server.web.admission import Visitor, cookie_name, visitor_of
from safepark_tools.tool import read_arguments

_SESSION = timedelta(hours=24)
_TIMELINE = 100
_REFRESH_SECONDS = 15  # ages move, and an agent's death or a silent host is no event


def _visible(value: Any) -> Any:
    """Beyond escaping HTML: characters that would hide or reorder text are spelled out."""
    if type(value) is str:
        return printable(" ".join(value.split()))
    return value


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["code"] = lambda text: escape(printable(text.expandtabs(4)))


def sign_in_page(problem: str = "") -> str:
    return TEMPLATES.get_template("sign_in.html").render(problem=problem)


class Inbox:
    def __init__(self, engine: Engine, stopping: Callable[[], bool]) -> None:
        self._engine = engine
        self._stopping = stopping

    def routes(self) -> list[Route]:
        return [
            Route("/", self._index),
            Route("/login", self._sign_in, methods=["GET", "POST"]),
            Route("/events", self._events),
            Route("/runs/{run_id}", self._run),
            Route("/runs/{run_id}/{action}", self._act, methods=["POST"]),
        ]

    async def _sign_in(self, request: Request) -> Response:
        """By the one-time link that `safepark inbox` prints, or with an operator's token."""
        if request.method == "POST":
            given = await _form(request)
        else:
            given = dict(request.query_params)
        secret = given.get("token", "").strip()
        token = await recognise(self._engine, secret)
        if token and token.role == "login":
            await revoke_token(self._engine, secret)
        elif not (token and token.role == "operator" and request.method == "POST"):
            if await recognise(self._engine, request.cookies.get(cookie_name(request), "")):
                return RedirectResponse("/", 303)
            return HTMLResponse(
                sign_in_page("That link has been used, or that is no operator's token." if secret else ""), 401
            )
        secret = await issue_token(self._engine, "session", token.name, self._engine.clock.now() + _SESSION, token.id)
        session = await recognise(self._engine, secret)
        assert session is not None
        response = RedirectResponse(f"/#key={Visitor(session, secret, True).csrf}", 303)
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(cookie_name(request), secret, httponly=True, samesite="lax", secure=secure)
        return response

    async def _index(self, request: Request) -> Response:
        visitor_of(request).as_person()
        groups = await views.inbox(self._engine)
        runs = {view["run_id"]: await self._engine.log.load(view["run_id"]) for view in groups["needs_person"]}
        return self._page(request, "inbox.html", groups=groups, asks={key: _asks(run)[:1] for key, run in runs.items()})

    async def _run(self, request: Request, problem: str = "") -> Response:
        visitor_of(request).as_person()
        engine = self._engine
        run = await engine.log.load(request.path_params["run_id"])
        before = request.query_params.get("before", "")[:10]
        last = min(run.seq, int(before) - 1) if before.isdecimal() else run.seq
        events = await engine.log.events(run.id, max(0, last - _TIMELINE), max(0, min(last, _TIMELINE)))
        patch = ""
        if run.park and run.park.work and run.park.work.patch:
            with suppress(Refusal):
                patch = (await engine.snapshots.get(run.park.work.patch)).decode()
        earlier_park = []
        if run.park and not run.live_park and run.outcome != "safe_stop":
            earlier_park = [each for each in park_sections(run, run.park, engine.clock.now()) if each.lines]
        return self._page(
            request,
            "run.html",
            409 if problem else 200,
            problem=problem,
            run=views.summary(engine, run),
            asks=_asks(run),
            supervised=run.supervision is not None,
            sections=await overview(engine, run, with_needs=False),
            earlier_park=earlier_park,
            patch=patch.splitlines()[:5000],
            events=[{**views.event_view(each), "line": event_line(each)} for each in reversed(events)],
        )

    async def _act(self, request: Request) -> Response:
        visitor, form = visitor_of(request), await _form(request)
        person, run_id, action = visitor.as_person(), request.path_params["run_id"], request.path_params["action"]
        if not hmac.compare_digest(form.pop("csrf", "").encode(), visitor.csrf.encode()):
            raise Refusal("forbidden", "The form did not come from this inbox.", "Sign in again, with scripts allowed.")
        back = "/" if form.pop("back", "") == "inbox" else f"/runs/{run_id}"
        try:
            if action == "decide":
                request_id = form.pop("request_id", "")
                await actions.decide(self._engine, person, request_id, read_arguments(actions.Decision, form))
            else:
                await actions.operate(self._engine, person, run_id, action, read_arguments(actions.Order, form))
        except Refusal as refusal:
            return await self._run(request, refusal.message)
        return RedirectResponse(back, 303)

    async def _events(self, request: Request) -> Response:
        visitor_of(request).as_person()

        async def changes() -> AsyncIterator[str]:
            quiet = 0
            with self._engine.log.feed.listen(poll_seconds=0.1) as listener:
                while not self._stopping():
                    if quiet == 0:
                        yield "data: changed\n\n"
                        await asyncio.sleep(0.3)
                    quiet = 0 if await listener.changes(1) else (quiet + 1) % _REFRESH_SECONDS

        return StreamingResponse(changes(), media_type="text/event-stream")

    def _page(self, request: Request, template: str, status: int = 200, **values: Any) -> Response:
        now = self._engine.clock.now()

        def age(instant: str) -> str:
            elapsed = now - datetime.fromisoformat(instant)
            if elapsed < timedelta(minutes=1):
                return "just now"
            return f"{spell(elapsed).split()[0]} ago"

        visitor = visitor_of(request)
        page = TEMPLATES.get_template(template).render(
            **values, who=visitor.token.name, age=age, shared=self._engine.database.shared
        )
        return HTMLResponse(page, status)


def _asks(run: Run) -> list[dict[str, Any]]:
    """Each need, with the whole of any request: nobody should approve what they were shown only part of."""
    asks = []
    for need in needs_of(run):
        ask = {**need._asdict(), "exact": [], "effect": ""}
        if need.action == "decide":
            request = run.requests[need.target]
            ask |= {"exact": exact_subject(request), "effect": EFFECT[request.kind].replace("`", "")}
        elif need.action == "answer":
            request = run.requests[need.target]
            ask |= {"what": request.question, "choices": request.choices, "effect": EFFECT[request.kind]}
        asks.append(ask)
    return asks


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))
