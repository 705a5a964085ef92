"""Remote clients sign in by OAuth. The SDK has the routes and their checks, and this gives them safepark's tokens.

https://modelcontextprotocol.io/specification/2026-07-28/basic/authorization
"""

import re
from datetime import timedelta
from functools import lru_cache
from urllib.parse import urlencode

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.server.auth.routes import build_metadata, cors_middleware, create_auth_routes, create_protected_resource_routes
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyHttpUrl, AnyUrl
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from safepark.core.rules.kinds import is_loopback
from safepark.engine import Engine
from safepark.entry.tokens import issue_token, recognise, revoke_token, token_in_force
from safepark.errors import Refusal
from safepark.store.clients import add_client, metadata_of
from safepark.store.tokens import Consent, Role, Token, drop_token
from safepark_server.web.prefix import can_sign_clients_in, public_address
from safepark_server.web.refusals import OAUTH_PATHS, RESOURCE_METADATA

CODE_LIFE = timedelta(minutes=5)
_ACCESS_LIFE = timedelta(hours=1)
_METADATA_CHARACTERS = 4096
_REQUEST_CHARACTERS = 3000  # A sign-in must keep the request's address in a cookie.
_IN_THE_BROWSER = ("javascript", "data", "blob", "file", "about", "vbscript", "view-source")
# Under a path, this is the only one of the addresses that clients try which a proxy for that path passes on.
_BY_OPENID = "/.well-known/openid-configuration"
_WITH_NO_ID_TOKENS = {"subject_types_supported": ["public"], "id_token_signing_alg_values_supported": []}


class Client(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """A program on the person's machine listens on whichever port is free (RFC 8252)."""
        if redirect_uri and _is_local(redirect_uri):
            known = [_without_its_port(each) for each in self.redirect_uris or ()]
            if _without_its_port(redirect_uri) in known:
                return redirect_uri
        return super().validate_redirect_uri(redirect_uri)

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """There is one kind of access, by whichever name a client asks for it."""
        return (requested_scope or "").split()


def _is_local(uri: AnyUrl) -> bool:
    return uri.scheme == "http" and is_loopback((uri.host or "").strip("[]"))


def _without_its_port(uri: AnyUrl) -> tuple[str | None, ...]:
    return uri.scheme, uri.username, uri.password, uri.host, uri.path, uri.query, uri.fragment


async def client_with(engine: Engine, client_id: str) -> Client | None:
    metadata = await metadata_of(engine.database, client_id)
    return Client.model_validate_json(metadata) if metadata else None


class _Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    def __init__(self, engine: Engine, address: str) -> None:
        self._engine, self._address, self._resource = engine, address, f"{address}/mcp"

    async def get_client(self, client_id: str) -> Client | None:
        return await client_with(self._engine, client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        for uri in client_info.redirect_uris or ():
            if uri.scheme in _IN_THE_BROWSER or uri.fragment or (uri.scheme == "http" and not _is_local(uri)):
                problem = "A redirect must lead to https, to loopback or to an app, and have no fragment."
                raise RegistrationError("invalid_redirect_uri", problem)
        metadata = client_info.model_dump_json(exclude_none=True)
        if len(metadata) > _METADATA_CHARACTERS:
            raise RegistrationError("invalid_client_metadata", f"It may have {_METADATA_CHARACTERS} characters.")
        if not await add_client(self._engine.database, client_info.client_id, metadata, self._engine.clock.now()):
            raise RegistrationError(
                "invalid_client_metadata", "Too many clients have just registered. Try again later."
            )

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        """Nothing is stored until an operator consents."""
        if params.resource and str(params.resource).rstrip("/") not in (self._resource, self._address):
            raise AuthorizeError("invalid_target", f"This server's resource is {self._resource}.")
        if not re.fullmatch(r"[\w-]{43}", params.code_challenge, re.ASCII):
            raise AuthorizeError("invalid_request", "code_challenge is no SHA-256 digest.")
        query = urlencode({"client_id": client.client_id, "request": params.model_dump_json()})
        if len(query) > _REQUEST_CHARACTERS:
            raise AuthorizeError("invalid_request", "The request is too long.")
        return f"{self._address}/consent?{query}"

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        code, consent = await self._find(authorization_code, "code")
        if not (code and consent):
            return None
        return AuthorizationCode(
            code=authorization_code,
            scopes=consent.scopes,
            expires_at=(code.created_at + CODE_LIFE).timestamp(),
            client_id=consent.client_id,
            code_challenge=consent.code_challenge,
            redirect_uri=AnyUrl(consent.redirect_uri),
            redirect_uri_provided_explicitly=consent.has_named_its_redirect,
        )

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        """The agent's token itself is given to nobody."""
        code = await self._use_up(authorization_code.code)
        token = await recognise(self._engine, await issue_token(self._engine, "agent", code.name, terms=code.terms))
        assert token is not None
        return await self._pair_for(token.id)

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        _, consent = await self._find(refresh_token, "refresh")
        return (
            RefreshToken(token=refresh_token, client_id=consent.client_id, scopes=consent.scopes) if consent else None
        )

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return await self._pair_for((await self._use_up(refresh_token.token)).parent_id)

    async def load_access_token(self, token: str) -> AccessToken | None:
        _, consent = await self._find(token, "access")
        return AccessToken(token=token, client_id=consent.client_id, scopes=consent.scopes) if consent else None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await revoke_token(self._engine, token.token)

    async def _find(self, secret: str, role: Role) -> tuple[Token | None, Consent | None]:
        token = await recognise(self._engine, secret)
        if token is None or token.role != role:
            return None, None
        holder = token if role == "code" else await token_in_force(self._engine, token.parent_id)
        consent = holder.terms.consent if holder else None
        return token, consent if consent and consent.resource == self._resource else None

    async def _use_up(self, secret: str) -> Token:
        token = await recognise(self._engine, secret)
        if not (token and await drop_token(self._engine.database, token.id)):
            raise TokenError("invalid_grant", "It has been used.")
        return token

    async def _pair_for(self, token_id: str) -> OAuthToken:
        engine = self._engine
        return OAuthToken(
            access_token=await issue_token(engine, "access", "", engine.clock.now() + _ACCESS_LIFE, token_id),
            refresh_token=await issue_token(engine, "refresh", "", parent=token_id),
            expires_in=int(_ACCESS_LIFE.total_seconds()),
        )


class OAuth:
    """The SDK's routes are made for one address. With no `public_url`, that is the one which each client has used."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._router_at = engine, lru_cache(16)(self._build)

    def routes(self) -> list[Route]:
        return [Route(path, self) for path in (*OAUTH_PATHS, "/.well-known/{name:path}")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        address = public_address(Request(scope), self._engine.settings.http)
        if not can_sign_clients_in(address):
            way_on = "An operator puts a TLS proxy in front, and gives its address as `public_url` under [http]."
            raise Refusal("not_found", "OAuth needs https, except on loopback.", way_on)
        await self._router_at(address)(scope, receive, send)

    def _build(self, address: str) -> Router:
        # Unlike a bare URL, this keeps an issuer's spelling, which clients compare exactly.
        issuer = AuthSettings.model_validate({"issuer_url": address, "resource_server_url": None}).issuer_url
        options = None, ClientRegistrationOptions(enabled=True), RevocationOptions(enabled=True)
        of_the_server, *routes = create_auth_routes(_Provider(self._engine, address), issuer, *options)
        (of_the_resource,) = create_protected_resource_routes(AnyHttpUrl(f"{address}/mcp"), [issuer], None, "safepark")
        metadata = build_metadata(issuer, *options).model_dump(mode="json", exclude_none=True)
        metadata |= _WITH_NO_ID_TOKENS | {"jwks_uri": f"{address}/.well-known/jwks.json"}
        documents = {
            f"{of_the_server.path}{{path:path}}": of_the_server.endpoint,
            f"{RESOURCE_METADATA}{{path:path}}": of_the_resource.endpoint,
            _BY_OPENID: cors_middleware(lambda _: JSONResponse(metadata), ["GET"]),
            "/.well-known/jwks.json": cors_middleware(lambda _: JSONResponse({"keys": []}), ["GET"]),
        }
        return Router([*routes, *(Route(path, each, methods=["GET", "OPTIONS"]) for path, each in documents.items())])
