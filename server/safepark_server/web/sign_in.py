"""Signing in and out. A sign-in leads back to the page that was asked for."""

import asyncio
import re
from contextlib import suppress
from datetime import timedelta

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from safepark.engine import Engine
from safepark.entry.tokens import issue_token, recognise
from safepark.errors import Refusal
from safepark.store.tokens import Token, drop_token
from safepark_server.web.pages import form_of, page
from safepark_server.web.prefix import root_of, route_of
from safepark_server.web.principals import BY_LINK, Principal, cookie_name
from safepark_server.web.timeouts import promptly

_A_PAGE = re.compile(r"/(?:consent|runs/[A-Za-z0-9][\w.-]*(?:/files|/events/\d+)?)?(?:\?[\w=&%+.~/-]*)?", re.ASCII)
_WANTED_SECONDS = 900
_SIGN_OUT_SECONDS = 3


def own_page(address: str | None) -> str | None:
    """The address, if it is one that only shows something."""
    return address if address and _A_PAGE.fullmatch(address) else None


def sign_in_page(
    request: Request, problem: str = "", wanted: str | None = None, status: int = 401, link: str = ""
) -> Response:
    """With a `link`, it asks only for the name of whoever has opened that."""
    route = route_of(request)
    wanted = (
        own_page(wanted) or own_page(f"{route}?{request.url.query}".rstrip("?")) or own_page(route.rpartition("/")[0])
    )
    response = page(request, "sign_in.html", status, problem=problem, wanted=wanted or "/", link=link)
    if wanted:  # for a one-time link, which is opened beside this page
        response.set_cookie(_wanted_cookie(request), wanted, _WANTED_SECONDS, path=_cookie_path(request), httponly=True)
    return response


class SignIn:
    def __init__(self, engine: Engine, person: str | None) -> None:
        """A personal inbox knows its `person`. A team's server does not take its own account for one."""
        self._engine, self._person = engine, person
        self._ending: set[asyncio.Task[None]] = set()

    def routes(self) -> list[Route]:
        return [
            Route("/login", self._sign_in, methods=["GET", "POST"]),
            Route("/logout", self._sign_out, methods=["GET", "POST"]),
        ]

    async def _sign_in(self, request: Request) -> Response:
        """It is by the one-time link that `safepark inbox` prints, or with an operator's token."""
        given = await form_of(request) if request.method == "POST" else dict(request.query_params)
        secret = given.get("token", "").rpartition("token=")[2].strip()  # the whole link may be pasted
        wanted = own_page(given.get("next")) or own_page(request.cookies.get(_wanted_cookie(request))) or "/"
        if not secret:
            return sign_in_page(request, wanted=wanted)
        try:
            return await promptly(self._let_in(request, secret, given.get("name"), wanted))
        except Refusal as refusal:
            if refusal.code != "store_unavailable":
                raise
            return sign_in_page(
                request, "You are not signed in, since the database did not answer. Try again.", wanted, 503
            )

    async def _let_in(self, request: Request, secret: str, given_name: str | None, wanted: str) -> Response:
        token = await recognise(self._engine, secret)
        if token and token.role == "login":
            name = token.name or self._person or " ".join((given_name or "").split())[:100]
            if not (name and name.isprintable()):
                return sign_in_page(request, wanted=wanted, status=200, link=secret)
            if await drop_token(self._engine.database, token.id):
                return await self._open_session(request, name, BY_LINK, wanted)
        if token and token.role == "operator" and request.method == "POST":
            return await self._open_session(request, token.name, token.id, wanted)
        if request.method == "GET" and await self._session_of(request):
            return RedirectResponse(root_of(request) + wanted, 303)
        return sign_in_page(request, "That link has been used, or that is no operator's token.", wanted)

    async def _open_session(self, request: Request, name: str, parent: str, wanted: str) -> Response:
        engine, life = self._engine, timedelta(hours=self._engine.settings.http.session_hours)
        await self._end_session(request)
        secret = await issue_token(engine, "session", name, engine.clock.now() + life, parent)
        session = await recognise(engine, secret)
        assert session is not None
        response = RedirectResponse(f"{root_of(request)}{wanted}#key={Principal(session, secret, True).csrf}", 303)
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        path = _cookie_path(request)
        response.set_cookie(
            cookie_name(request), secret, int(life.total_seconds()), path=path, httponly=True, secure=secure
        )
        if _wanted_cookie(request) in request.cookies:
            response.delete_cookie(_wanted_cookie(request), path)
        return response

    async def _sign_out(self, request: Request) -> Response:
        if request.method != "POST":
            return RedirectResponse(f"{root_of(request)}/", 303)
        ending = asyncio.create_task(self._end_once_it_can(request))
        self._ending.add(ending)
        ending.add_done_callback(self._ending.discard)
        await asyncio.wait([ending], timeout=_SIGN_OUT_SECONDS)
        response = RedirectResponse(f"{root_of(request)}/login", 303)
        response.delete_cookie(cookie_name(request), _cookie_path(request))
        return response

    async def _end_once_it_can(self, request: Request) -> None:
        """The browser is signed out at once, also while the database is away."""
        while True:
            with suppress(Refusal):
                return await promptly(self._end_session(request))
            await asyncio.sleep(1)

    async def _session_of(self, request: Request) -> Token | None:
        token = await recognise(self._engine, request.cookies.get(cookie_name(request), ""))
        return token if token and token.role == "session" else None

    async def _end_session(self, request: Request) -> None:
        if session := await self._session_of(request):
            await drop_token(self._engine.database, session.id)


def _wanted_cookie(request: Request) -> str:
    return f"{cookie_name(request)}_next"


def _cookie_path(request: Request) -> str:
    return root_of(request) or "/"
