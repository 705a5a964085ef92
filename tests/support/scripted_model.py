"""A model API on loopback that plays a script, in the dialect of each client."""

import json
import time

from web_service import Service


def events(*messages, named=True):
    body = "".join((f"event: {each['type']}\n" if named else "") + f"data: {json.dumps(each)}\n\n" for each in messages)
    return 200, body.encode(), {"Content-Type": "text/event-stream"}


_REFUSALS = {
    "full": (400, "context_length_exceeded", "prompt is too long: 2000001 tokens > 200000 maximum"),
    "refused": (400, "invalid_value", "messages.3: the history is not valid"),
    "slow": (408, "timeout", "The request has timed out"),
    "spend_limit": (400, "usage_limit", "You have reached your specified API usage limits."),
    "no_credit": (429, "insufficient_quota", "You exceeded your current quota."),
}


def failure(client, kind, resets_at):
    """What each provider answers at a `limit`, in an `outage`, to a `sign_in` that it does not accept, and so on."""
    if kind in _REFUSALS:
        status, code, message = _REFUSALS[kind]
        error = {"type": code if status == 429 else "invalid_request_error", "code": code, "message": message}
        if client == "gemini":
            too_long = "The input token count (2000001) exceeds the maximum number of tokens allowed (1048576)."
            error = {"code": status, "status": "INVALID_ARGUMENT", "message": too_long if kind == "full" else message}
        if (client, kind) == ("codex", "full"):
            return events({"type": "response.failed", "response": {"id": "failed", "error": error}})
        return status, {"type": "error", "error": error}, {"Content-Type": "application/json"}
    if kind == "cut":
        return events(*[{"type": "response.created", "response": {"id": "cut"}}] * (client == "codex"))
    if kind == "server_error":
        error = {"code": "server_error", "message": "An error occurred while processing your request."}
        return events({"type": "response.failed", "response": {"id": "failed", "error": error}})
    status = {"limit": 429, "outage": 529 if client == "claude-code" else 503, "sign_in": 401}[kind]
    if client == "claude-code":
        name = {"limit": "rate_limit_error", "outage": "overloaded_error", "sign_in": "authentication_error"}[kind]
        limit = {"status": "rejected", "reset": resets_at, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in limit.items() if kind == "limit"}
        return status, {"type": "error", "error": {"type": name, "message": name}}, headers
    if client == "codex":
        limit = {"used-percent": 100, "window-minutes": 300, "reset-at": resets_at}
        headers = {f"x-codex-primary-{key}": value for key, value in limit.items() if kind == "limit"}
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}
        return status, {"error": error if kind == "limit" else {"message": "no"}}, headers
    name = {"limit": "RESOURCE_EXHAUSTED", "outage": "UNAVAILABLE", "sign_in": "UNAUTHENTICATED"}[kind]
    quota = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDay"}]}
    error = {"code": status, "status": name, "message": name, "details": [quota] if kind == "limit" else []}
    return status, {"error": error}, {"Content-Type": "application/json"}


def _tool_call(step, shell, prefix):
    kind, given = step
    if kind == "job":
        return shell, {"command": f"nohup setsid {given} >/dev/null 2>&1 & sleep 1"}
    if kind in ("shell", "risky"):
        return shell, {"command": given}
    return kind if kind[0].isupper() else prefix + kind, given


def _codex_call(kind, given):
    """In its sandbox a job lasts only as a background terminal."""
    more = {"shell": {}, "job": {"yield_time_ms": 500}, "risky": {"sandbox_permissions": "require_escalated"}}
    if kind in more:
        return "exec_command", {"cmd": given, **more[kind]}
    return f"mcp__safepark__{kind}", given


def _chat_call(client, kind, given):
    shell, prefix = {
        "copilot": ("bash", "safepark-"),
        "opencode": ("bash", "safepark_"),
        "cline": ("run_commands", "safepark__"),
    }.get(client, ("shell", ""))
    if kind == "job" and client == "copilot":
        return shell, {"command": given, "description": "serve", "mode": "async", "initial_wait": 1}
    if kind == "edit":
        return {
            "copilot": ("create", {"path": given, "file_text": "x"}),
            "opencode": ("write", {"filePath": given, "content": "x"}),
            "cline": ("editor", {"path": given, "new_text": "x"}),
        }[client]
    name, arguments = _tool_call((kind, given), shell, prefix)
    if name == "run_commands":
        return name, {"commands": [arguments["command"]]}
    return name, arguments | ({"description": "work"} if name == "bash" else {})


class Model:
    """Steps are `("shell", command)` and `(tool, arguments)`. With none left, the model ends its turn.

    `("job", command)` leaves a command running, and `("risky", command)` needs a person's leave.
    `("fail", kind)` makes the API fail in that way from then on, until `failure` is cleared.
    `("think", seconds)` delays the next step.
    """

    def __init__(self, cleanup, client):
        self.service = Service(cleanup)
        self.service.pages["*"] = self._answer
        self.url, self.script, self.turns = self.service.url, [], []
        self.client, self.failure, self.resets_at = client, None, 0
        self.prefix = "mcp__safepark__"
        self.name, self.reads, self.cached, self.writes = "scripted", 1, 0, 1  # `reads` has the cached tokens too.
        self.answers = 0
        self.recovers = lambda _: False  # at a request with that body
        self.marker = b"safepark"
        self.scripts_of_sub_agents = {}  # by a word of their task
        dialects = {"claude-code": self._anthropic, "codex": self._openai, "gemini": self._google}
        self._dialect = dialects.get(client, self._chat)

    def _answer(self, request):
        if "count" in request.path.lower():
            return 200, {"input_tokens": 1, "totalTokens": 1}
        if not request.body:
            return 404, {}
        if self.failure and self.recovers(request.body):
            self.failure = None
        for task, script in self.scripts_of_sub_agents.items():
            if task in json.dumps(json.loads(request.body)["messages"][0]):
                self.answers += 1
                return self._dialect(script.pop(0) if script else None, f"call_{task}_{len(self.service.requests)}")
        step, self._is_streamed = None, json.loads(request.body).get("stream")
        has_tools = b'"tools"' in request.body or b'"additional_tools"' in request.body
        is_its_turn = b"resume_run" in request.body or (self.marker in request.body and has_tools)
        if is_its_turn and b"title generator" not in request.body:  # no side errand, as for a title
            self.turns.append(request.body.decode())
            step = self.script.pop(0) if self.script and not self.failure else None
            if step and step[0] == "think":
                time.sleep(step[1])
                step = self.script.pop(0)
            if step and step[0] == "fail":
                self.failure = step[1]
        if self.failure:
            return failure(self.client, self.failure, self.resets_at)
        self.answers += 1
        return self._dialect(step, f"call_{len(self.service.requests)}")

    def _anthropic(self, step, call_id):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if step:
            name, arguments = _tool_call(step, "Bash", self.prefix)
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        usage = {"input_tokens": self.reads - self.cached, "output_tokens": self.writes}
        usage["cache_read_input_tokens"] = self.cached
        message = {
            "id": f"msg_{call_id}",
            "type": "message",
            "role": "assistant",
            "model": self.name,
            "content": [],
            "usage": usage,
        }
        return events(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if step else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        )

    def _openai(self, step, call_id):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if step:
            name, arguments = _codex_call(*step)
            code = f"text(JSON.stringify(await tools.{name}({json.dumps(arguments)})))"
            item = {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": code}
        usage = {"input_tokens": self.reads, "output_tokens": self.writes, "total_tokens": self.reads + self.writes}
        usage["input_tokens_details"] = {"cached_tokens": self.cached}
        return events(
            {"type": "response.created", "response": {"id": call_id}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": call_id, "usage": usage}},
        )

    def _google(self, step, _):
        part = {"text": "Done."}
        if step:
            name, arguments = _tool_call(step, "run_shell_command", "mcp_safepark_")
            part = {"functionCall": {"name": name, "args": arguments}}
        usage = {"promptTokenCount": self.reads, "candidatesTokenCount": self.writes}
        usage |= {"cachedContentTokenCount": self.cached, "totalTokenCount": self.reads + self.writes}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return events({"candidates": [candidate], "usageMetadata": usage}, named=False)

    def _chat(self, step, call_id):
        """OpenAI's chat completions, which the further clients and the frameworks speak."""
        message = {"role": "assistant", "content": "Done."}
        if step:
            name, arguments = _chat_call(self.client, *step)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": call_id, "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        usage = {"prompt_tokens": self.reads, "completion_tokens": self.writes}
        usage |= {"total_tokens": self.reads + self.writes, "prompt_tokens_details": {"cached_tokens": self.cached}}
        head = {"id": call_id, "created": 1, "model": self.name, "usage": usage}
        ending = {"index": 0, "finish_reason": "tool_calls" if step else "stop"}
        if not self._is_streamed:
            whole = head | {"object": "chat.completion", "choices": [ending | {"message": message}]}
            return 200, whole, {"Content-Type": "application/json"}
        choices = [{"index": 0, "delta": message, "finish_reason": None}, ending | {"delta": {}}]
        chunks = [head | {"object": "chat.completion.chunk", "choices": [each]} for each in choices]
        status, body, headers = events(*chunks, named=False)
        return status, body + b"data: [DONE]\n\n", headers
