"""Hook events as Claude Code sends them, around commands that really run."""

import itertools
import json
import subprocess

from harness import TALK, ok

_CALLS = itertools.count()


class Talk:
    """A conversation with its server or, with `agent`, a sub-agent of it."""

    def __init__(self, world, agent=None, cwd=None, server=None, **env):
        self.world, self.agent, self.cwd, self.env = world, agent, cwd or world.workspace, env
        self.heard = []
        self.hook("SubagentStart" if agent else "SessionStart", source="startup")
        self.server = server or world.server(CLAUDE_CODE_SESSION_ID=TALK)

    def sub_agent(self, name, cwd=None):
        return Talk(self.world, name, cwd, self.server)

    def hook(self, name, **fields):
        event = {"hook_event_name": name, "session_id": TALK, "cwd": str(self.cwd), **fields}
        event["transcript_path"] = str(self.world.folder / "transcript.jsonl")
        if self.agent:
            event |= {"agent_id": self.agent, "agent_type": "general-purpose"}
        done = self.world.cli("hook", "--client", "claude-code", stdin=json.dumps(event), **self.env)
        assert done.stderr == ""
        answer = json.loads(done.stdout or "{}").get("hookSpecificOutput", {})
        self.heard += filter(None, [answer.get("additionalContext")])
        return answer

    def begins(self, command):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": f"call_{next(_CALLS)}"}
        return None if "permissionDecision" in self.hook("PreToolUse", **call) else call

    def runs(self, call, really=None):
        env = self.world.env | {"CLAUDE_CODE_SESSION_ID": TALK, "CLAUDE_PID": "1"}
        line = really or call["tool_input"]["command"]
        done = subprocess.run(
            line, shell=True, cwd=self.cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode:
            self.hook("PostToolUseFailure", **call, error=f"Exit code {done.returncode}\n{done.stdout}{done.stderr}")
        else:
            self.hook("PostToolUse", **call, tool_response={"stdout": done.stdout})
        return done.stdout

    def shell(self, command, really=None):
        """Its output, or None if it was held."""
        call = self.begins(command)
        return call and self.runs(call, really)

    def job(self, call=None):
        line = "setsid sleep 600 >/dev/null 2>&1 & echo $!"
        return int(self.runs(call or self.begins(line), line))

    def edits(self):
        self.hook("PreToolUse", tool_name="Edit", tool_input={"file_path": "a"})

    def call(self, tool, **arguments):
        call_id = f"call_{next(_CALLS)}"
        if self.agent:
            self.hook("PreToolUse", tool_name=f"mcp__safepark__{tool}", tool_input=arguments, tool_use_id=call_id)
        params = {"name": tool, "arguments": arguments, "_meta": {"claudecode/toolUseId": call_id}}
        return self.server.request("tools/call", params)["structuredContent"]

    def started(self, **more):
        ok(self.call("start_run", run_id="r", objective="migrate", **more))
        return self
