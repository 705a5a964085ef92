"""Serving under the path of `http.public_url`, behind a proxy that may or may not take that path off."""

from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import Scope

from safepark.settings import HttpSettings


def under_its_prefix(scope: Scope, settings: HttpSettings) -> Scope:
    public, headers = urlsplit(settings.public_url or ""), Request(scope).headers
    prefix, path = public.path.rstrip("/"), scope["path"]
    is_proxied = headers.get("host", "").lower() == public.netloc.lower() or "x-forwarded-for" in headers
    if not (prefix and is_proxied):
        return scope
    if f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix) or "/"
    return {**scope, "root_path": prefix, "path": prefix + path}


def root_of(request: Request) -> str:
    """What every address of this server starts with, as the browser sees it."""
    return str(request.scope.get("root_path", ""))


def route_of(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(root_of(request))
