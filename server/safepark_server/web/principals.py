"""A principal is whoever has been let in. Each reads the store through a view of its own."""

import hashlib
import hmac
from typing import NamedTuple

from starlette.requests import Request

from safepark.core.model.run import Actor
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.store.tokens import Token

BY_LINK = "link"  # in place of a token's id, as the parent of a session that a one-time link opened
_KEY, _ENGINE = "safepark.principal", "safepark.engine"


class NoKey(Refusal):
    pass


class Principal(NamedTuple):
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
        if not self.by_cookie:
            return Actor(kind="person", name=self.token.name, channel=f"http ({self.token.id})")
        parent = self.token.parent_id
        return Actor(kind="person", name=self.token.name, channel="inbox" if parent == BY_LINK else f"inbox ({parent})")


def let_in(request: Request, principal: Principal, engine: Engine) -> None:
    token = principal.token
    request.scope[_KEY] = principal
    request.scope[_ENGINE] = engine.seen_by(token.agent if token.role == "agent" else None)


def engine_of(request: Request) -> Engine:
    """A route that needs a token has no engine but this one, which has only the runs that the token may see."""
    engine: Engine = request.scope[_ENGINE]
    return engine


def principal_of(request: Request) -> Principal:
    principal: Principal = request.scope[_KEY]
    return principal


def is_known(request: Request) -> bool:
    return _KEY in request.scope


def require_own_form(request: Request, form: dict[str, str]) -> Actor:
    """Take the fields that show who has sent it out of the form, and return that person."""
    principal = principal_of(request)
    person, key, shown_as = principal.as_person(), form.pop("csrf", ""), form.pop("who", None)
    if not hmac.compare_digest(key.encode(), principal.csrf.encode()):
        raise NoKey("forbidden", "The form did not come from this inbox.", "Sign in again, with scripts allowed.")
    if shown_as not in (None, person.name):
        message = f"Nothing was done: this page is of {shown_as}, and {person.name} has signed in since. Reload it."
        raise Refusal("wrong_state", message, "")
    return person


def cookie_name(request: Request) -> str:
    return f"safepark_{request.url.port or 0}"  # browsers share cookies between the ports of a host
