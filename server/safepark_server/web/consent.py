"""On this page, an operator lets a client in that has asked by OAuth, and names its agent."""

from contextlib import suppress

from mcp.server.auth.provider import AuthorizationParams, construct_redirect_uri
from mcp.shared.auth import InvalidRedirectUriError
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from safepark.entry.tokens import checked_name, checked_roots, issue_token, list_tokens
from safepark.errors import Refusal
from safepark.store.clients import admit_client
from safepark.store.tokens import Consent, Terms
from safepark.text import clip, printable
from safepark_server.web.oauth import CODE_LIFE, Client, client_with
from safepark_server.web.pages import form_of, page
from safepark_server.web.prefix import resource_of
from safepark_server.web.principals import engine_of, principal_of, require_own_form


def routes() -> list[Route]:
    return [Route("/consent", _show), Route("/consent", _decide, methods=["POST"])]


async def _show(request: Request) -> Response:
    principal_of(request).as_person()
    client, asked = await _asked_in(request)
    agents = sorted({each.agent for each in await list_tokens(engine_of(request)) if each.role == "agent"})
    values = {"client": _name_of(client), "redirect": asked.redirect_uri, "agents": agents}
    return page(request, "consent.html", **values, query=request.url.query)


async def _decide(request: Request) -> Response:
    """The page's script goes on to the client, since its policy lets no form lead elsewhere."""
    engine, form = engine_of(request), await form_of(request)
    person, (client, asked) = require_own_form(request, form), await _asked_in(request)
    answer = {"error": "access_denied"}
    if form.get("decision") == "approve":
        consent = Consent(
            by=person.name,
            client_id=client.client_id,
            client_name=_name_of(client),
            resource=resource_of(request, engine.settings.http),
            scopes=asked.scopes or [],
            redirect_uri=str(asked.redirect_uri),
            has_named_its_redirect=asked.redirect_uri_provided_explicitly,
            code_challenge=asked.code_challenge,
        )
        roots = checked_roots(engine, [line.strip() for line in form.get("roots", "").splitlines() if line.strip()])
        name, terms = checked_name(form.get("name", "")), Terms(roots=roots, consent=consent)
        await admit_client(engine.database, client.client_id)
        answer = {"code": await issue_token(engine, "code", name, engine.clock.now() + CODE_LIFE, terms=terms)}
    return JSONResponse({"leave_for": construct_redirect_uri(str(asked.redirect_uri), **answer, state=asked.state)})


async def _asked_in(request: Request) -> tuple[Client, AuthorizationParams]:
    """Anyone can write this page's address, so its redirect is checked once more."""
    client = await client_with(engine_of(request), request.query_params.get("client_id", ""))
    with suppress(ValidationError, InvalidRedirectUriError):
        asked = AuthorizationParams.model_validate_json(request.query_params.get("request", ""))
        if client and client.validate_redirect_uri(asked.redirect_uri):
            return client, asked
    raise Refusal("not_found", "No client that is known here has asked for this.", "Sign in again from the client.")


def _name_of(client: Client) -> str:
    return clip(printable(client.client_name or "A client with no name"), 100)
