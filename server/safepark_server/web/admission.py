"""What every HTTP request passes first: its Host, its Origin, its size and its token."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from safepark.engine import Engine
from safepark.entry.tokens import recognise, token_in_force
from safepark.errors import Refusal
from safepark.store.tokens import Token
from safepark_server.web.prefix import can_sign_clients_in, public_address, resource_of, route_of, under_its_prefix
from safepark_server.web.principals import Principal, cookie_name, is_known, let_in, principal_of
from safepark_server.web.refusals import RESOURCE_METADATA, answer, is_for_oauth, is_for_programs, refused, wants_a_page
from safepark_server.web.sign_in import sign_in_page
from safepark_server.web.timeouts import promptly

MAX_BODY = 2 << 20
_LOOK_AGAIN_SECONDS = 1
_OPEN_PATHS = ("/health", "/login", "/logout")
_OPEN_FOLDERS = ("/static/", "/hooks/")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _Reply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._has_begun = self._has_ended = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(_HEADERS)
            self._has_begun = True
        else:
            self._has_ended = not message.get("more_body")
        await self._send(message)

    async def cut_short(self) -> None:
        if not self._has_begun:
            await self.send({"type": "http.response.start", "status": 401, "headers": []})
        if not self._has_ended:
            await self.send({"type": "http.response.body"})


class Admission:
    def __init__(self, app: ASGIApp, engine: Engine, own_names: Collection[str]) -> None:
        self._app = app
        self._engine = engine
        self._own_names = own_names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        reply = _Reply(send)
        request = Request(scope, receive)
        try:
            scope = under_its_prefix(scope, self._engine.settings.http)
            request = Request(scope, receive)
            self._check_host(request)
            if not is_for_oauth(request):  # Those use no cookie, and a client in a browser calls them from its origin.
                self._check_origin(request)
            app = await self._authenticate(request) or self._app
            if app is self._app:
                receive = await _capped(request, receive)
        except (Refusal, OSError) as error:
            app = await refused(request, error)
        if not is_known(request):
            await app(scope, receive, reply.send)
            return
        serving = asyncio.ensure_future(app(scope, receive, reply.send))
        try:
            await self._while_in_force(principal_of(request), serving)
        finally:
            serving.cancel()
        if serving.cancelled():
            await reply.cut_short()
        else:
            serving.result()

    def _check_host(self, request: Request) -> None:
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

    def _check_origin(self, request: Request) -> None:
        public, host = urlsplit(self._engine.settings.http.public_url or ""), request.headers["host"].lower()
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (
            f"http://{host}",
            f"https://{host}",
            f"{public.scheme}://{public.netloc}",
        ):
            way_on = "Use the inbox's own address. Behind a proxy, give that as `public_url` under [http]."
            raise Refusal("forbidden", "The request comes from a page of another origin.", way_on)

    async def _authenticate(self, request: Request) -> ASGIApp | None:
        path = route_of(request)
        if path in _OPEN_PATHS or path.startswith(_OPEN_FOLDERS) or is_for_oauth(request):
            return None
        for_programs = is_for_programs(request)
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        by_cookie = scheme.lower() != "bearer"
        roles = ["agent", "operator"]
        if by_cookie:
            secret, roles = request.cookies.get(cookie_name(request), ""), ["session"]
        token = None
        # A cookie never opens the routes for programs, so no page can ride on it there.
        if secret and not (by_cookie and for_programs):
            token = await promptly(self._token_with(secret.strip(), request))
        if token and token.role in roles:
            let_in(request, Principal(token, secret.strip(), by_cookie), self._engine)
            return None
        if wants_a_page(request):
            return sign_in_page(request)
        way_on = "An operator makes one with `safepark token`."
        response = answer(Refusal("forbidden", "A valid bearer token is needed.", way_on).as_result(), 401)
        if path.startswith("/mcp") and can_sign_clients_in(
            address := public_address(request, self._engine.settings.http)
        ):
            response.headers["WWW-Authenticate"] += f', resource_metadata="{address}{RESOURCE_METADATA}"'
        return response

    async def _token_with(self, secret: str, request: Request) -> Token | None:
        """An access token stands for the agent's token that it was made from."""
        token = await recognise(self._engine, secret)
        if token is None or token.role != "access":
            return token
        token = await token_in_force(self._engine, token.parent_id)
        consent = token.terms.consent if token else None
        return token if consent and consent.resource == resource_of(request, self._engine.settings.http) else None

    async def _while_in_force(self, principal: Principal, serving: "asyncio.Future[None]") -> None:
        """A stream ends with its token."""
        while not (await asyncio.wait([serving], timeout=_LOOK_AGAIN_SECONDS))[0]:
            with suppress(Refusal):
                if await promptly(token_in_force(self._engine, principal.token.id)) is None:
                    serving.cancel()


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
