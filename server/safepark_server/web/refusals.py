"""Saying no over HTTP: as JSON to a program, and as a page with a way on to a browser."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from safepark.errors import Refusal
from safepark_server.cli.advice import for_people
from safepark_server.web.pages import page
from safepark_server.web.prefix import route_of
from safepark_server.web.principals import is_known
from safepark_tools.advice import advised

OAUTH_PATHS = ("/authorize", "/token", "/register", "/revoke")
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_STATUS = {"invalid_input": 400, "forbidden": 403, "not_found": 404, "too_large": 413, "store_unavailable": 503}
_STATUS |= dict.fromkeys(("store_unusable", "bad_settings", "key_missing", "system_error"), 500)
_BEFORE_SIGN_IN = {
    "store_unavailable": "The database is not answering.",
    "store_unusable": "The database cannot be used.",
    "bad_settings": "The server's settings are wrong.",
}
_NOT_RECORDED = "Nothing was recorded, since the database did not answer. Press again once this page is live."
_IN_DOUBT = "The database stopped answering, so this may not be recorded. The page shows that once it is live again."


def answer(result: dict[str, object], status: int | None = None) -> JSONResponse:
    if result.get("ok") is False:
        status = status or _STATUS.get(str(result["code"]), 409)
    status = status or 200
    headers = {401: {"WWW-Authenticate": 'Bearer realm="safepark"'}, 503: {"Retry-After": "1"}}.get(status)
    return JSONResponse(result, status, headers)


def is_for_programs(request: Request) -> bool:
    return route_of(request).startswith(("/mcp", "/api/"))


def is_for_oauth(request: Request) -> bool:
    return route_of(request) in OAUTH_PATHS or route_of(request).startswith("/.well-known/")


def wants_a_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not is_for_programs(request)


async def refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        if not wants_a_page(request):
            return PlainTextResponse(error.detail, error.status_code, error.headers)
        error = Refusal("not_found", "There is no such page.", "")
    assert isinstance(error, Refusal | OSError)
    refusal = advised(error)
    status = _STATUS.get(refusal.code, 409)
    if status >= 500 and not is_known(request):  # its words may hold a path, or the database's address
        message = _BEFORE_SIGN_IN.get(refusal.code, "The server has a fault.")
        refusal = Refusal(refusal.code, message, "If that lasts, run `safepark doctor` on the server.")
    if wants_a_page(request) and request.method == "POST" and refusal.code == "store_unavailable":
        refusal.message = _IN_DOUBT if is_known(request) else _NOT_RECORDED
    if wants_a_page(request):
        return page(request, "problem.html", status, problem=refusal.message, way_on=for_people(refusal), status=status)
    return answer(refusal.as_result())
