"""The SDK keeps an MCP session to whoever has opened it, once it is told who each caller is."""

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from safepark_server.web.principals import principal_of


class AsItsUser:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = principal_of(Request(scope)).token
        user = AuthenticatedUser(AccessToken(token="", client_id=token.id, scopes=[]))
        await self._app({**scope, "user": user}, receive, send)
