"""The server's addresses lie under the path of `http.public_url`, which a proxy may or may not take off.

A plain proxy leaves no sign that a request has come through it, so every request is served under that path.
"""

from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import Scope

from safepark.settings import HttpSettings


def under_its_prefix(scope: Scope, settings: HttpSettings) -> Scope:
    prefix, path = urlsplit(settings.public_url or "").path.rstrip("/"), scope["path"]
    if f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix) or "/"
    return {**scope, "root_path": prefix, "path": prefix + path}


def root_of(request: Request) -> str:
    """Every address of this server starts with this, as the browser sees it."""
    return str(request.scope.get("root_path", ""))


def route_of(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(root_of(request))


def public_address(request: Request, settings: HttpSettings) -> str:
    return (settings.public_url or str(request.base_url)).rstrip("/")


def resource_of(request: Request, settings: HttpSettings) -> str:
    """A token that a client has got by OAuth is for this address alone."""
    return f"{public_address(request, settings)}/mcp"


def can_sign_clients_in(address: str) -> bool:
    """OAuth needs TLS, except on loopback."""
    url = urlsplit(address)
    return url.scheme == "https" or url.hostname in ("localhost", "127.0.0.1", "::1")
