"""The MCP server. It uses the SDK's low-level class, as safepark writes its own schemas and refusals."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPError

from safepark import __version__
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark_resources import resources
from safepark_resources.prompts import INSTRUCTIONS, PROMPTS
from safepark_server.protocol.asking import ANSWER_WITHIN_SECONDS
from safepark_server.protocol.calls import Calls, Context, Identify
from safepark_server.protocol.results import tool_definition
from safepark_server.protocol.tasks import EXTENSION, TaskParams, Tasks
from safepark_server.protocol.updates import Updates
from safepark_tools import TOOLS
from safepark_tools.advice import advised

_COMPLETIONS = 50
_Handler = Callable[[Context, Any], Awaitable[Any]]


class _Handlers:
    """These read the store through one engine, so each viewer has its own."""

    def __init__(self, engine: Engine, identify: Identify) -> None:
        self.reading, self.updates = _Reading(engine), Updates(engine)
        self.tasks = Tasks(engine, lambda context: identify(context, ""))
        self.calls, self.listen = Calls(engine, identify, self.tasks), ListenHandler(self.updates)


def build_server(engine_of: Callable[[Context], Engine], identify: Identify) -> Server[Any]:
    definitions = {name: tool_definition(tool) for name, tool in TOOLS.items()}
    handlers_with = cache(lambda engine: _Handlers(engine, identify))

    def its_own(choose: Callable[[_Handlers], _Handler]) -> _Handler:
        return lambda context, params: choose(handlers_with(engine_of(context)))(context, params)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": list(definitions.values())})

    server: Server[Any] = Server(
        "safepark",
        version=__version__,
        instructions=INSTRUCTIONS,
        get_tool_input_schema=lambda name: definitions.get(name, {}).get("inputSchema"),
        on_list_tools=list_tools,
        on_call_tool=its_own(lambda own: own.calls.handle),
        on_list_resources=its_own(lambda own: own.reading.list_resources),
        on_list_resource_templates=_list_templates,
        on_read_resource=its_own(lambda own: own.reading.read_resource),
        on_subscribe_resource=its_own(lambda own: own.updates.subscribe_session),
        on_unsubscribe_resource=its_own(lambda own: own.updates.unsubscribe_session),
        on_subscriptions_listen=its_own(lambda own: own.listen),
        on_list_prompts=_list_prompts,
        on_get_prompt=_get_prompt,
        on_completion=its_own(lambda own: own.reading.complete),
    )
    security = RequestStateSecurity.ephemeral(ttl=ANSWER_WITHIN_SECONDS)
    server.middleware.append(RequestStateBoundary(security, default_audience="safepark"))
    server.extensions[EXTENSION] = {}
    server.add_request_handler("tasks/get", TaskParams, its_own(lambda own: own.tasks.get))
    server.add_request_handler("tasks/update", TaskParams, its_own(lambda own: own.tasks.update))
    server.add_request_handler("tasks/cancel", TaskParams, its_own(lambda own: own.tasks.cancel))
    return server


class _Reading:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def list_resources(self, *_: object) -> types.ListResourcesResult:
        with _as_protocol_error():
            listed = await resources.listed(self._engine)
        return types.ListResourcesResult(resources=[types.Resource(**each._asdict()) for each in listed])

    async def read_resource(self, _: object, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        with _as_protocol_error():
            text, mime_type = await resources.read(self._engine, str(params.uri))
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, text=text, mime_type=mime_type)]
        )

    async def complete(self, _: object, params: types.CompleteRequestParams) -> types.CompleteResult:
        typed, values = params.argument.value, []
        with _as_protocol_error():
            if isinstance(params.ref, types.ResourceTemplateReference) and "/seals/" in params.ref.uri:
                seals = await self._engine.log.ids_starting("seal", max(typed, "seal-", key=len), _COMPLETIONS + 1)
                values = [each for each in seals if each.startswith(typed) and each.startswith("seal-")]
            elif params.argument.name in ("id", "run_id"):
                values = await self._engine.log.ids_starting("run", typed, _COMPLETIONS + 1)
        completion = types.Completion(values=values[:_COMPLETIONS], has_more=len(values) > _COMPLETIONS)
        return types.CompleteResult(completion=completion)


async def _list_templates(*_: object) -> types.ListResourceTemplatesResult:
    return types.ListResourceTemplatesResult(
        resource_templates=[
            types.ResourceTemplate(uri_template=uri, name=name, description=description, mime_type=mime_type)
            for uri, name, description, mime_type in resources.TEMPLATES
        ]
    )


async def _list_prompts(*_: object) -> types.ListPromptsResult:
    return types.ListPromptsResult(
        prompts=[
            types.Prompt(
                name=name,
                title=prompt.title,
                description=prompt.description,
                arguments=[types.PromptArgument(name=prompt.argument, description=prompt.about, required=False)],
            )
            for name, prompt in PROMPTS.items()
        ]
    )


async def _get_prompt(_: object, params: types.GetPromptRequestParams) -> types.GetPromptResult:
    prompt = PROMPTS.get(params.name)
    if prompt is None:
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt {params.name[:80]!r}.")
    content = types.TextContent(text=prompt.render((params.arguments or {}).get(prompt.argument)))
    return types.GetPromptResult(
        description=prompt.description, messages=[types.PromptMessage(role="user", content=content)]
    )


@contextmanager
def _as_protocol_error() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.code in ("not_found", "invalid_input"):
            code = types.INVALID_PARAMS
        else:
            code = types.INTERNAL_ERROR
        raise MCPError(code, refusal.message, advised(refusal).as_result()) from None
