"""`safepark hook`. It runs before every shell and edit call, so the common path imports next to nothing."""

import json
import os
import sys

from safepark.home import home_folder

_GEMINI_EVENTS = {"BeforeTool": "PreToolUse", "BeforeAgent": "UserPromptSubmit", "AfterAgent": "Stop"}


def run_hook(arguments: list[str]) -> int:
    """Whatever goes wrong, the client hears nothing and goes on."""
    try:
        event = json.loads(sys.stdin.buffer.read())
        name, home = event["hook_event_name"], home_folder()
        client = _client(arguments, name, event.get("transcript_path") or "")
        if name in ("PreToolUse", "BeforeTool"):
            from safepark_server.hooks.hold import before_tool

            answer = before_tool(home, event)
        elif "--rewake" in arguments:
            from safepark_server.hooks.runs import rewake

            return rewake(home, event)
        else:
            from safepark_server.hooks.session import answer_event

            answer = answer_event(home, client, _GEMINI_EVENTS.get(name, name), event)
        if answer:
            print(json.dumps(answer))
    except Exception as error:
        print(f"safepark hook: {error!r}", file=sys.stderr)
    return 0


def _client(arguments: list[str], event_name: str, transcript: str) -> str:
    if named := next((word for word in arguments if word in ("claude-code", "codex", "gemini")), None):
        return named
    if event_name in _GEMINI_EVENTS or "GEMINI_SESSION_ID" in os.environ or ".gemini" in transcript:
        return "gemini"
    return "codex" if ".codex" in transcript else "claude-code"
