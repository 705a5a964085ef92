"""Putting a decision to a person in the chat, through elicitation on either protocol generation."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any, NamedTuple

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from rich.cells import cell_len

from safepark.checks.caller import Caller
from safepark.clients.adapter import Client
from safepark.core.model.run import Actor
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home.notes import Session, hint
from safepark.records.confirmations import describe_release, describe_request, what_is_granted

ANSWER_WITHIN_SECONDS = 24 * 3600
_DIALOG_WIDTH = 76  # of the narrowest terminal in common use
_KEY = "decision"
_TIMEOUT_SECONDS = 50
_PRESENT_SECONDS = 120
_LEAVE = "leave pending"  # first, so that a client that fills in the first choice decides nothing


class Question(NamedTuple):
    run_id: str
    attempt: int
    request_id: str | None
    choices: list[str]
    wants_answer: bool = False  # to a question; with no choices, in free text
    message: str = ""

    @property
    def schema(self) -> dict[str, Any]:
        field: dict[str, Any] = {"type": "string", "title": "Your answer" if self.wants_answer else "Your decision"}
        if self.choices:
            field["enum"] = [_LEAVE, *self.choices]
        return {"type": "object", "properties": {self.key: field}, "required": [self.key]}

    @property
    def key(self) -> str:
        return "answer" if self.wants_answer else _KEY


def can_ask(context: ServerRequestContext[Any, Any]) -> bool:
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


async def question_for(engine: Engine, result: dict[str, Any], client: Client) -> Question | None:
    unmet = result.get("code") == "condition_not_met"
    if not (unmet or result.get("request_status") == "pending"):
        return None
    run = await engine.log.load(result["run_id"])
    request = run.requests.get(result.get("request_id", ""))
    choices, lines = [], []
    if request and request.status == "pending":
        choices, lines = ["approve", "deny"], [what_is_granted(request), *describe_request(run, request)]
        if client.dialog_lines and cell_len(lines[0]) > client.dialog_lines * _DIALOG_WIDTH:
            return None  # nobody may approve what they cannot see
        if request.kind == "question":
            return Question(run.id, run.attempt, request.id, request.choices, True, "\n".join(lines))
    if unmet and run.live_park:
        choices, lines = [*choices, "release"], lines + describe_release(run)
    if not choices:
        return None
    return Question(run.id, run.attempt, request.id if request else None, choices, False, "\n".join(lines))


async def would_block(engine: Engine, caller: Caller, question: Question) -> bool:
    """Such a dialog has no time limit and cannot be withdrawn, so it is for a person who has just shown themselves."""
    session = hint(engine.home, Session, caller.conversation.id if caller.conversation else "")
    if session is None or session.headless or not engine.settings.hooks.presence:
        return False
    run = await engine.log.load(question.run_id)
    arose_at = run.live_park.at if run.live_park else run.requests[question.request_id or ""].asked_at
    return session.typed_at < arose_at.timestamp() or time.time() > session.typed_at + _PRESENT_SECONDS


def ask_by_result(question: Question) -> types.InputRequiredResult:
    """From 2026-07-28: the client asks, then repeats the call with the answer and this state, which the SDK seals."""
    form = types.ElicitRequestFormParams(message=question.message, requested_schema=question.schema)
    return types.InputRequiredResult(
        input_requests={_KEY: types.ElicitRequest(params=form)}, request_state=json.dumps(question[:5])
    )


def answer_in(params: types.CallToolRequestParams) -> tuple[Question, object] | None:
    if params.request_state is None:
        return None
    return Question(*json.loads(params.request_state)), (params.input_responses or {}).get(_KEY)


class Dialogs:
    """Before 2026-07-28, the server asks. A dialog stays open after its call has returned, and its answer counts."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: dict[tuple[object, ...], asyncio.Task[bool]] = {}

    async def ask(
        self, context: ServerRequestContext[Any, Any], caller: Caller, question: Question, person: Actor
    ) -> bool:
        """Whether it was answered in the time that a client gives a call."""
        key = (caller.claim, person.channel, *question[:3])
        if key not in self._open:
            self._open[key] = asyncio.create_task(self._await_answer(context, question, person))
            self._open[key].add_done_callback(lambda _: self._open.pop(key))
        answered, _ = await asyncio.wait([self._open[key]], timeout=_TIMEOUT_SECONDS)
        return any(each.result() for each in answered)

    async def _await_answer(self, context: ServerRequestContext[Any, Any], question: Question, person: Actor) -> bool:
        with suppress(MCPError, TimeoutError, ValueError):
            async with asyncio.timeout(ANSWER_WITHIN_SECONDS):
                answer = await context.session.elicit_form(question.message, question.schema, context.request_id)
            return await act_on(self._engine, question, answer, person)
        return False


def person_behind(caller: Caller, client_name: str) -> Actor:
    if caller.token:
        return Actor(kind="person", name=caller.actor.name, channel=f"elicitation ({caller.token})")
    return Actor(kind="person", name=f"the user of {client_name or 'the client'}", channel="elicitation")


async def act_on(engine: Engine, question: Question, answer: object, person: Actor) -> bool:
    """Only a filled-in choice counts. Clients accept empty forms, and decline, with no person there."""
    if not isinstance(answer, types.ElicitResult) or answer.action != "accept":
        return False
    choice = (answer.content or {}).get(question.key)
    is_free_text = question.wants_answer and not question.choices
    if not isinstance(choice, str) or not (choice.strip() if is_free_text else choice in question.choices):
        return False
    # These load the loop and the night, which would slow every start.
    from safepark.control.decide import answer_question, decide_request
    from safepark.control.operate import release_run

    with suppress(Refusal):  # someone decided first; the repeated call shows what stands
        if question.wants_answer:
            await answer_question(engine, question.request_id or "", choice, person)
        elif choice == "release":
            await release_run(engine, question.run_id, person, attempt=question.attempt)
        else:
            await decide_request(
                engine, question.request_id or "", "approved" if choice == "approve" else "denied", person
            )
    return True
