"""A model API on loopback that plays a script, in the dialect of each client."""

import json

from web_service import Service


def events(*messages, named=True):
    body = "".join((f"event: {each['type']}\n" if named else "") + f"data: {json.dumps(each)}\n\n" for each in messages)
    return 200, body.encode(), {"Content-Type": "text/event-stream"}


class Model:
    """Steps are `("shell", command)` and `(tool, arguments)`. With none left, the model ends its turn."""

    def __init__(self, cleanup, client):
        self.service = Service(cleanup)
        self.service.pages["*"] = self._answer
        self.url, self.script, self.turns = self.service.url, [], []
        self._dialect = {"claude-code": self._anthropic, "codex": self._openai, "gemini": self._google}[client]

    def _answer(self, request):
        if "count" in request.path.lower():
            return 200, {"input_tokens": 1, "totalTokens": 1}
        if not request.body:
            return 404, {}
        step = None
        if b"resume_run" in request.body or (
            b"safepark" in request.body and b'"tools"' in request.body
        ):  # not a side errand, such as a title
            self.turns.append(request.body.decode())
            step = self.script.pop(0) if self.script else None
        return self._dialect(step, f"call_{len(self.service.requests)}")

    def _anthropic(self, step, call_id):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if step:
            name, arguments = (
                ("Bash", {"command": step[1]}) if step[0] == "shell" else (f"mcp__safepark__{step[0]}", step[1])
            )
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": f"msg_{call_id}",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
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
            name, arguments = (
                ("exec_command", {"cmd": step[1]}) if step[0] == "shell" else (f"mcp__safepark__{step[0]}", step[1])
            )
            code = f"text(JSON.stringify(await tools.{name}({json.dumps(arguments)})))"
            item = {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": code}
        return events(
            {"type": "response.created", "response": {"id": call_id}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": call_id}},
        )

    def _google(self, step, _):
        part = {"text": "Done."}
        if step:
            name, arguments = (
                ("run_shell_command", {"command": step[1]})
                if step[0] == "shell"
                else (f"mcp_safepark_{step[0]}", step[1])
            )
            part = {"functionCall": {"name": name, "args": arguments}}
        return events(
            {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}, named=False
        )
