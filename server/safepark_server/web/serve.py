"""Assembling the HTTP side, and running it."""

import asyncio
import socket
from datetime import timedelta
from typing import cast

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from safepark.engine import Engine
from safepark.entry.tokens import follow_tokens, issue_token
from safepark.errors import Refusal, invalid
from safepark.host.inbox_address import inbox_address, note_address, usual_inbox_port
from safepark_server.cli.output import say, warn
from safepark_server.web.admission import Admission
from safepark_server.web.api import Api, OpenApi
from safepark_server.web.callers import RemoteCallers
from safepark_server.web.inbox import Inbox
from safepark_server.web.principals import engine_of
from safepark_server.web.refusals import refused
from safepark_server.web.sign_in import SignIn

_LINK_LIFE = timedelta(hours=1)
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


async def serve_http(engine: Engine, address: str) -> None:
    from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
    from mcp.server.transport_security import TransportSecuritySettings

    from safepark_server.protocol.server import build_server
    from safepark_server.web import consent
    from safepark_server.web.oauth import OAuth
    from safepark_server.web.sessions import AsItsUser

    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise invalid("--http", f"{address!r} is not HOST:PORT")
    host = host.strip("[]") or "127.0.0.1"
    listener = _listen(host, int(port))
    callers = RemoteCallers()
    await engine.catalog.catch_up()  # An older release has not noted whose each run is.
    await follow_tokens(engine)
    server = build_server(
        lambda context: engine_of(cast(Request, context.request)),
        lambda context, _: callers.identify(cast(Request, context.request), context.meta),
    )
    # Admission checks Host and Origin for every route, this one included.
    sessions = StreamableHTTPSessionManager(
        server, security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False)
    )
    routes = [Route("/mcp", AsItsUser(StreamableHTTPASGIApp(sessions))), *Api(callers).routes()]
    routes += [*OpenApi(engine).routes(), *SignIn(engine, None).routes(), *OAuth(engine).routes(), *consent.routes()]
    base = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    warn(f"safepark: MCP is at {base}/mcp and the inbox at {base}/. Both need a token: see `safepark token`.")
    is_everywhere = host in ("0.0.0.0", "::")
    note_address(
        engine.home, "http", f"http://{socket.gethostname()}:{listener.getsockname()[1]}" if is_everywhere else base
    )
    async with sessions.run():
        await _run(engine, listener, [host, socket.gethostname()], routes)


async def serve_inbox(engine: Engine, port: int | None, person: str) -> None:
    """With no `port`, the one that links lead to, if that is free."""
    try:
        listener = _listen("127.0.0.1", usual_inbox_port(engine.home) if port is None else port)
    except OSError:
        if port is not None:
            raise
        listener = _listen("127.0.0.1", 0)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    note_address(engine.home, "inbox", address)
    say(await _sign_in_link(engine, address, person))
    warn("That link signs you in once, and `safepark inbox --link` prints another. Ctrl-C stops the inbox.")
    await _run(engine, listener, [], SignIn(engine, person).routes())


async def fresh_link(engine: Engine, person: str) -> str:
    """It leads to the inbox that is already being served. With no `person`, that one finds out who it is."""
    return await _sign_in_link(engine, inbox_address(engine.home, engine.settings), person)


async def _sign_in_link(engine: Engine, address: str, person: str) -> str:
    return f"{address}/login?token={await issue_token(engine, 'login', person, engine.clock.now() + _LINK_LIFE)}"


def _listen(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _run(engine: Engine, listener: socket.socket, names: list[str], routes: list[Route]) -> None:
    static = Mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app = Starlette(
        routes=[*routes, *Inbox().routes(), static],
        exception_handlers=dict.fromkeys((Refusal, OSError, HTTPException), refused),
    )
    admitted = Admission(app, engine, [*_LOOPBACK_NAMES, *(name.lower() for name in names)])
    # No access log: sign-in links and webhook URLs hold tokens.
    config = uvicorn.Config(
        admitted, log_level="warning", access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=3
    )
    reviving = asyncio.create_task(engine.keep_watcher_alive())
    try:
        await uvicorn.Server(config).serve([listener])
    finally:
        reviving.cancel()
