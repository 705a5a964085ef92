"""A stand-in for Claude Code, which plays one scripted turn at each launch. tests/clients has the real one.

A step is `("shell", command)`, `("fail", error, reset)`, `("hook", event, fields)`, `("exit", code)`, `("crash",)`,
`("hang",)`, `("say", text, tokens)`, `("total", tokens, cost)` or `(tool, arguments)`.
"""

import datetime
import json
import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

SAFEPARK = str(Path(sys.executable).with_name("safepark"))


class StandIn:
    """The test's side: it puts the program on the PATH, and reads what each launch was given."""

    def __init__(self, world, *turns, tasks=None):
        """For a night, `tasks` has the turns by the number of each task."""
        self._folder = world.folder
        program = world.folder / "bin" / "claude"
        world.write({"bin/claude": f"#!{sys.executable}\n{Path(__file__).read_text()}"}, world.folder)
        program.chmod(0o755)
        world.env["PATH"] = f"{program.parent}:{world.env['PATH']}"
        (world.folder / "turns").write_text(json.dumps(tasks or turns))

    @property
    def launches(self):
        return read_lines(self._folder / "launches")

    @property
    def replies(self):
        return read_lines(self._folder / "replies")

    @property
    def context(self):
        """Return what the hooks after its tools have added."""
        return read_lines(self._folder / "context")


def read_lines(file):
    if not file.exists():
        return []
    return [json.loads(line) for line in file.read_text().splitlines(keepends=True) if line.endswith("\n")]


def append(file, entry):
    with open(file, "a") as lines:
        print(json.dumps(entry), file=lines)


def task_in(environment):
    return environment["SAFEPARK_RUN"].rpartition("-")[2].partition(".")[0]


def next_turn(turns, launches):
    if isinstance(turns, list):
        return turns[len(launches)]
    return turns[task_in(os.environ)][sum(task_in(each["env"]) == task_in(os.environ) for each in launches)]


class Turn:
    def __init__(self, folder, cleanup):
        self._folder, self._cleanup = folder, cleanup
        self.steps = next_turn(json.loads((folder / "turns").read_text()), read_lines(folder / "launches"))
        self._id = f"talk-{os.getpid()}"
        if "--resume" in sys.argv:
            self._id = sys.argv[sys.argv.index("--resume") + 1]
        self._transcript = folder / f"{self._id}.jsonl"
        entry_point = "sdk-cli" if "-p" in sys.argv else "cli"
        self._env = os.environ | {"CLAUDE_CODE_SESSION_ID": self._id, "CLAUDE_CODE_ENTRYPOINT": entry_point}

    def begin(self):
        for flag in {"-w", "--worktree"}.intersection(sys.argv):
            name = (sys.argv[sys.argv.index(flag) + 1 :] or [self._id])[0]
            subprocess.run(["git", "worktree", "add", "--quiet", f".claude/worktrees/{name}"], check=True)
            os.chdir(f".claude/worktrees/{name}")
        launch = {"id": self._id, "arguments": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}
        launch["input"] = sys.stdin.read() if stat.S_ISREG(os.fstat(0).st_mode) else ""
        append(self._folder / "launches", launch)
        self.hook("SessionStart")
        self.hook("UserPromptSubmit", {"prompt": sys.argv[-1]})
        self._record(type="user")

    def play(self, name, *given):
        if hasattr(self, name):
            getattr(self, name)(*given)
        else:
            append(self._folder / "replies", self._server.call(name, **given[0]))

    def hook(self, name, fields=None):
        if "NO_HOOKS" in os.environ:
            return
        event = {"hook_event_name": name, "session_id": self._id, "transcript_path": str(self._transcript)}
        command = [SAFEPARK, "hook", "--client", "claude-code"]
        done = subprocess.run(command, input=json.dumps(event | (fields or {})), env=self._env, text=True, stdout=-1)
        if name == "PostToolUse" and done.stdout:
            append(self._folder / "context", json.loads(done.stdout)["hookSpecificOutput"]["additionalContext"])

    def shell(self, command):
        self.hook("PreToolUse", {"tool_name": "Bash"})
        subprocess.run(command, shell=True, env=self._env, stdin=-3, stdout=-3, stderr=-3)
        self._record(type="user")

    def say(self, text, tokens=0, sub_agent=None, model="claude-sonnet-4-5"):
        """As in Claude Code, it is written once for each of its blocks. Each million tokens costs $15."""
        usage = {"input_tokens": 0, "output_tokens": tokens}
        message = {"id": os.urandom(4).hex(), "model": model, "usage": usage, "content": [{"text": text}]}
        file = self._folder / self._id / f"subagents/agent-{sub_agent}.jsonl" if sub_agent else self._transcript
        file.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(2):
            self._record(file, type="assistant", message=message)

    def total(self, tokens, cost):
        usage = {"inputTokens": 0, "outputTokens": tokens, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
        totals = {"totalCostUSD": cost, "modelUsage": {"m": usage}, "startTime": time.time() * 1000, "totalDuration": 0}
        append(self._transcript, {"type": "cost-state", **totals})

    def fail(self, error, reset_in=None):
        limit = {"resetsAt": reset_in and time.time() + reset_in}
        message = {"content": [{"text": "API Error"}]}
        self._record(type="assistant", isApiErrorMessage=True, error=error, quotaLimits=limit, message=message)
        self.hook("StopFailure", {"error": error})
        if "-p" in sys.argv:
            sys.exit(1)

    def exit(self, code):
        sys.exit(code)

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        time.sleep(3600)

    def _record(self, file=None, **entry):
        append(file or self._transcript, entry | {"timestamp": datetime.datetime.now(datetime.UTC).isoformat()})

    @cached_property
    def _server(self):
        from safepark_server.wire import StdioClient

        return self._cleanup.enter_context(StdioClient([SAFEPARK, "serve"], self._env))


def main():
    folder = Path(sys.argv[0]).resolve().parent.parent
    if sys.argv[1] in ("agents", "auth", "--version"):
        return
    sys.argv = [each for each in sys.argv if "/kits/" not in each and each != "--allowedTools=mcp__safepark"]
    with ExitStack() as cleanup:
        turn = Turn(folder, cleanup)
        turn.begin()
        for step in turn.steps:
            turn.play(*step)


if __name__ == "__main__":
    main()
