"""Who is on the other end of an HTTP request."""

import os
import time
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request

from safepark.checks.caller import Caller
from safepark.core.model.run import Actor
from safepark.entry.tokens import owner_with, roots_of
from safepark.host.paths import is_inside, usable_workspace
from safepark.host.processes.identity import identify
from safepark_server.protocol.callers import conversation_in
from safepark_server.web.peers import is_direct_and_local, works_in
from safepark_server.web.principals import engine_of, principal_of

_REMEMBERED_CALLERS = 10_000
_LOOK_HOLDS_SECONDS = 30


class RemoteCallers:
    def __init__(self) -> None:
        self._folder = usable_workspace(os.getcwd())
        self._process = identify(os.getpid())
        self._looks: dict[tuple[str, int], tuple[float, bool]] = {}
        self._attempts: dict[str, dict[str, int]] = {}

    def identify(self, request: Request, meta: Mapping[str, Any] | None = None) -> Caller:
        token = principal_of(request).token
        _, conversation_id = conversation_in(meta or {}) or ("", None)
        session = str(conversation_id or request.headers.get("mcp-session-id") or "")[:100]
        key = f"{token.id} {''.join(filter(str.isprintable, session))}".strip()
        self._attempts[key] = self._attempts.pop(key, {})
        if len(self._attempts) > _REMEMBERED_CALLERS:
            del self._attempts[next(iter(self._attempts))]
        given = roots_of(engine_of(request), token)
        roots = list(filter(None, [self._folder])) if given is None else given
        folder = (
            self._folder if self._folder and is_inside(self._folder, roots) and is_direct_and_local(request) else None
        )
        caller = Caller(
            actor=Actor(kind="agent", name=token.name, channel=f"http ({token.id})"),
            owner=owner_with(token).model_copy(update={"id": key, "process": self._process}),
            workspace=folder if folder and self._works_in(folder, request) else None,
            base_folder=folder,
            roots=roots,
            roots_bind_runs=given is not None,
            attempts=self._attempts[key],
            base_url=str(request.base_url),
            person_may_answer=token.role == "operator",
        )
        if session:  # without one, callers that share a token cannot be told apart, so each call is its own claimant
            caller.claim = key
        return caller

    def _works_in(self, folder: str, request: Request) -> bool:
        """A park would otherwise call the server's own folder clean and saved, whatever the agent had worked on."""
        assert request.client is not None
        token, now = principal_of(request).token.id, time.monotonic()
        key = (token, request.client.port)
        self._looks = {each: look for each, look in self._looks.items() if now - look[0] < _LOOK_HOLDS_SECONDS}
        if key not in self._looks:
            self._looks[key] = (now, works_in(folder, request.client.port, request.scope["server"][1]))
        return self._looks[key][1]
