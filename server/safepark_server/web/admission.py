"""What every HTTP request passes first: its Host, its Origin, its size and its token."""

import hashlib
import hmac
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from safepark.core.model import Actor
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.operations.tokens import recognise
from safepark.store.tokens import Token
from safepark_tools.advice import advised

MAX_BODY = 2 << 20
_OPEN_PATHS = ("/health", "/healthz", "/login")
_OPEN_FOLDERS = ("/static/", "/hooks/")
_STATUS = {"invalid_input": 400, "forbidden": 403, "not_found": 404, "too_large": 413, "store_unavailable": 503}
_STATUS |= dict.fromkeys(("store_unusable", "bad_settings", "key_missing", "system_error"), 500)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Visitor(NamedTuple):
    token: Token
    secret: str
    by_cookie: bool

    @property
    def csrf(self) -> str:
        """Browsers send a cookie to every port of a host, an agent's dev server included. So actions also need this,
        which is given once at sign-in, kept in the storage of this origin alone, and not derivable from the cookie.
        """
        return hmac.new(self.secret.encode(), self.token.id.encode(), hashlib.sha256).hexdigest()

    def as_person(self) -> Actor:
        if self.token.role == "agent":
            raise Refusal(
                "forbidden", "That is an operator's action, and this is an agent's token.", "Ask a person to do it."
            )
        return Actor(
            kind="person", name=self.token.name, channel="inbox" if self.by_cookie else f"http ({self.token.id})"
        )


def visitor_of(request: Request) -> Visitor:
    visitor: Visitor = request.scope["safepark.visitor"]
    return visitor


def cookie_name(request: Request) -> str:
    return f"safepark_{request.url.port or 0}"  # browsers share cookies between the ports of a host


def answer(result: dict[str, object], status: int | None = None) -> JSONResponse:
    if result.get("ok") is False:
        status = status or _STATUS.get(str(result["code"]), 409)
    status = status or 200
    headers = {401: {"WWW-Authenticate": 'Bearer realm="safepark"'}, 503: {"Retry-After": "1"}}.get(status)
    return JSONResponse(result, status, headers)


class Admission:
    def __init__(self, app: ASGIApp, engine: Engine, own_names: Collection[str], sign_in_page: str) -> None:
        self._app = app
        self._engine = engine
        self._own_names = own_names
        self._sign_in_page = sign_in_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            request = Request(scope, receive)
            self._check_host_and_origin(request)
            app = await self._authenticate(request) or self._app
            if app is self._app:
                receive = await _capped(request, receive)
        except (Refusal, OSError) as error:
            app = answer(advised(error).as_result())
        await app(scope, receive, send_guarded)

    def _check_host_and_origin(self, request: Request) -> None:
        """On every bind address, since DNS rebinding works against a private network as well as against loopback."""
        settings = self._engine.settings.http
        public = urlsplit(settings.public_url or "")
        host = request.headers.get("host", "").lower()
        if host.endswith("]") or ":" not in host:
            name = host
        else:
            name = host.rpartition(":")[0]
        local_address = (request.scope.get("server") or [""])[0]
        if not name or not {name.strip("[]"), host} & {
            *self._own_names,
            local_address,
            *settings.hosts,
            public.hostname,
        }:
            raise Refusal(
                "forbidden",
                f"This server does not answer to the host {host[:80]!r}.",
                "Add it to `hosts` under [http].",
            )
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (
            f"http://{host}",
            f"https://{host}",
            f"{public.scheme}://{public.netloc}",
        ):
            raise Refusal(
                "forbidden", "The request comes from a page of another origin.", "Use the inbox's own address."
            )

    async def _authenticate(self, request: Request) -> ASGIApp | None:
        path = request.scope["path"]
        if path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS):
            return None
        for_programs = path.startswith(("/mcp", "/api/"))
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        by_cookie = scheme.lower() != "bearer"
        roles = ["agent", "operator"]
        if by_cookie:
            secret, roles = request.cookies.get(cookie_name(request), ""), ["session"]
        token = None
        # A cookie never opens the routes for programs, so no page can ride on it there.
        if secret and not (by_cookie and for_programs):
            token = await recognise(self._engine, secret.strip())
        if token and token.role in roles:
            request.scope["safepark.visitor"] = Visitor(token, secret.strip(), by_cookie)
            return None
        if not for_programs and "text/html" in request.headers.get("accept", ""):
            return Response(self._sign_in_page, 401, media_type="text/html")
        return answer(
            Refusal(
                "forbidden", "A valid bearer token is needed.", "An operator makes one with `safepark token`."
            ).as_result(),
            401,
        )


async def _capped(request: Request, receive: Receive) -> Receive:
    """Read the whole body under the cap, whatever its headers claim, and hand it on."""
    too_large = Refusal("too_large", f"A request's body may have {MAX_BODY} bytes.", "Send less.")
    if int(request.headers.get("content-length") or 0) > MAX_BODY:
        raise too_large
    pending: list[Message] = []
    size = 0
    while not pending or pending[-1].get("more_body"):
        pending.append(await receive())
        size = size + len(pending[-1].get("body", b""))
        if size > MAX_BODY:
            raise too_large
    pending.reverse()

    async def replay() -> Message:
        if pending:
            return pending.pop()
        return await receive()

    return replay
