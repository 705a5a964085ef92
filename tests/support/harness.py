"""A scratch home and workspace, with agents, commands and processes inside them."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import psutil
import tomlkit
from anyio.from_thread import start_blocking_portal

import forked
from safepark.checks.caller import Caller
from safepark.clock import Clock
from safepark.control.decide import decide_request
from safepark.control.operate import send_signal
from safepark.core.model.run import Actor, Owner
from safepark.engine import open_engine
from safepark.host.processes.identity import identify
from safepark.records.views import details
from safepark.watcher.watcher import Watcher
from safepark_resources import resources
from safepark_server.wire import StdioClient
from safepark_tools import TOOLS

SAFEPARK = str(Path(sys.executable).with_name("safepark"))
ROOT = Path(__file__).parents[2]
SUPPORT = str(Path(__file__).parent)  # As PYTHONPATH, it lets a scripted agent import this module.
ISOLATED = "SAFEPARK_TEST_ISOLATED" in os.environ  # set by tests/isolated
PERSON = Actor(kind="person", name="operator", channel="test")
BLOCKER = {"cause": "environment", "summary": "staging is down", "failing_command": "psql staging"}
RECOVERY = [
    {"path": "replan", "outcome": "exhausted", "reason": "only staging will do", "considered": ["a local copy"]},
    {"path": "reauthorize", "outcome": "not_applicable", "reason": "no permission is missing"},
    {"path": "reroute", "outcome": "exhausted", "reason": "one way in", "considered": ["psql"]},
]
ASKING = {
    "blocker": {"cause": "authority", "summary": "may not deploy"},
    "recovery": [
        RECOVERY[0],
        {"path": "reauthorize", "outcome": "pending", "reason": "needs a yes", "request": "May I deploy?"},
        RECOVERY[2],
    ],
}
TALK = f"talk-{os.getpid()}"  # a conversation id; the jobs of tests that run side by side must not share one
SIGNAL = {"kind": "signal", "target": "go"}
DECISION = {"kind": "decision"}


def parking(*when, **more):
    """The arguments of a park that passes."""
    restart = {"when": list(when or [SIGNAL]), "resume_at": "rerun the migration", "verify_first": ["staging is up"]}
    return {"blocker": BLOCKER, "recovery": RECOVERY, "account": {"observed": ["refused"]}, "restart": restart, **more}


def ok(result):
    assert result["ok"], result
    return result


def refused(result, code, *words):
    assert (result["ok"], result.get("code")) == (False, code), result
    for word in words:
        assert word in f"{result['message']} {result['next']}", result
    return result


def until(condition, patience=60):
    """Wait for something that must happen. The limit only keeps a failure from hanging."""
    give_up = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.03)
    return value


def alive(pid):
    return identify(pid) is not None


class ShiftedClock(Clock):
    shift = timedelta()

    def now(self):
        return super().now() + self.shift


def assert_declared(value, declared):
    """A result has the keys that its typed dict declares, at every depth."""
    if is_typeddict(declared):
        assert declared.__required_keys__ <= value.keys() <= declared.__annotations__.keys(), (declared, value)
        for name, inner in get_type_hints(declared).items():
            if name in value:
                assert_declared(value[name], inner)
    elif get_origin(declared) is list:
        for each in value:
            assert_declared(each, get_args(declared)[0])


class LocalAgent:
    """Calls the tools in this process, as one server would."""

    def __init__(self, world, caller):
        self.world, self.caller = world, caller

    def call(self, tool, /, **arguments):
        result = json.loads(json.dumps(self.world.do(TOOLS[tool].call, self.caller, arguments)))
        if result["ok"]:
            assert_declared(result, TOOLS[tool].run.__annotations__["return"])
        return result


class World:
    def __init__(self, folder, may_fork=False):
        self.may_fork = may_fork
        self.folder = folder
        self.home, self.workspace, self.user_home = folder / "home", folder / "project", folder / "user"
        for each in (self.home, self.workspace, self.user_home):
            each.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.user_home), "SAFEPARK_HOME": str(self.home)}
        # No test may ask a container engine that it did not start.
        self.env |= dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{folder}/no-engine")
        self.settings = {"quiet_seconds": 0, "stop_grace_seconds": 0.3}
        self.clock = ShiftedClock()
        self.cleanup = ExitStack()
        self.last_words = [self.logs]  # printed before the processes are ended, for a test that has failed
        self._engine = None
        self.configure()

    def configure(self, **settings):
        self.settings |= settings
        (self.home / "next.toml").write_text(tomlkit.dumps(self.settings))
        (self.home / "next.toml").replace(self.home / "config.toml")

    # In this process, with no daemon: time passes and watches are served only when a test says so.

    @property
    def engine(self):
        if self._engine is None:
            self.portal = self.cleanup.enter_context(start_blocking_portal())
            opened = open_engine(self.home, clock=self.clock, watcher=False)
            self._engine = self.cleanup.enter_context(self.portal.wrap_async_context_manager(opened))
            self._watcher = Watcher(self._engine)
        return self._engine

    def do(self, operation, *arguments, **options):
        engine = self.engine
        return self.portal.call(partial(operation, engine, *arguments, **options))

    def agent(self, workspace=True):
        owner = Owner(kind="session", id=os.urandom(4).hex(), process=identify(os.getpid()))
        return LocalAgent(
            self, Caller(Actor(kind="agent"), owner, workspace=str(self.workspace) if workspace else None)
        )

    def started(self, run_id="r", workspace=True, **more):
        agent = self.agent(workspace)
        ok(agent.call("start_run", run_id=run_id, objective="migrate billing", **more))
        return agent

    def later(self, **span):
        self.clock.shift += timedelta(**span)
        self.do(lambda _: self._watcher.serve_due())

    def signal(self, run_id="r", name="go"):
        self.do(send_signal, run_id, name, Actor(kind="outside"))

    def decide(self, request_id, decision="approved"):
        self.do(decide_request, request_id, decision, PERSON)

    def run(self, run_id="r"):
        return self.do(lambda engine: engine.log.load(run_id))

    def show(self, run_id="r"):
        return self.do(details, self.run(run_id))

    def events(self, run_id="r"):
        return [each.type for each in self.do(lambda engine: engine.log.events(run_id, limit=10**6))]

    def read(self, page="", run_id="r"):
        text, kind = self.do(resources.read, page if ":" in page else f"safepark://runs/{run_id}/{page}".rstrip("/"))
        return json.loads(text) if kind == resources.JSON else text

    def logs(self):
        return "".join(log.read_text(errors="replace")[-3000:] for log in self.home.glob("logs/*.log"))

    def stored_bytes(self):
        # By another process, since closing the file here would drop this one's locks on it.
        return subprocess.check_output(["cat", *self.home.glob("safepark.db*")])

    # Real processes.

    def server(self, cwd=None, via=(), **env):
        client = StdioClient([*via, SAFEPARK, "serve"], self.env | env, cwd or self.workspace)
        return self.cleanup.enter_context(client)

    def cli(self, *arguments, status=0, answer=None, stdin=None, cwd=None, **env):
        """`answer` is typed at a real terminal."""
        with ExitStack() as stack:
            source = {"input": stdin or ""}
            if answer is not None:
                keyboard, terminal = pty.openpty()
                stack.callback(os.close, keyboard), stack.callback(os.close, terminal)
                os.write(keyboard, f"{answer}\n".encode())
                source = {"stdin": terminal}
            argv, cwd = [SAFEPARK, *map(str, arguments)], cwd or self.workspace
            if self.may_fork and argv[1:2] and argv[1] in forked.COMMANDS and not env and "PYTHONPATH" not in self.env:
                done = forked.run(argv, self.env, cwd, None if answer is None else os.ttyname(terminal), stdin or "")
            else:
                options = {"capture_output": True, "text": True, "timeout": 120}
                done = subprocess.run(argv, env=self.env | env, cwd=cwd, **options, **source)
        assert status in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def serve_http(self, host="127.0.0.1"):
        server = self.spawn([SAFEPARK, "serve", "--http", f"{host}:0"], stderr=subprocess.PIPE)
        return re.search(r"(http://\S+)/mcp", server.stderr.readline())[1]

    def spawn(self, command, env=None, **options):
        argv = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        options = {
            "cwd": self.workspace,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "text": True,
            **options,
        }
        process = self.cleanup.enter_context(subprocess.Popen(argv, env=self.env | (env or {}), **options))
        self.cleanup.callback(process.kill)
        return process

    def python(self, code, env=None, **options):
        """Runs the code, and then idles. Returns once the code has run."""
        imports = "import fcntl, mmap, os, signal, socket, sys, threading, time"
        script = f"{imports}\n{code}\nprint(flush=True)\ntime.sleep(10**6)"
        process = self.spawn([sys.executable, "-S", "-c", script], env, **options)
        process.said = process.stdout.readline().strip()
        return process

    def git(self, *arguments, cwd=None, check=True):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "protocol.file.allow=always",
            "-c",
            "init.defaultBranch=main",
        ]
        return subprocess.run(
            ["git", *identity, *map(str, arguments)],
            cwd=cwd or self.workspace,
            env=self.env,
            check=check,
            capture_output=True,
            text=True,
            errors="replace",
        ).stdout

    def write(self, files, folder=None):
        for name, content in files.items():
            (path := (folder or self.workspace) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files, cwd=None):
        self.write(files, cwd)
        for step in (["init"], ["add", "-A"], ["commit", "-m", "work"]):
            self.git(*step, cwd=cwd)

    def processes(self, word=""):
        """The processes that this world started, however indirectly: they carry its unique home."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                mine = process.pid != os.getpid() and process.environ().get("HOME") == str(self.user_home)
                if mine and word in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        print(*(each() for each in self.last_words), sep="\n")
        self.end_processes()
        self.cleanup.close()
        self.end_processes()

    def end_processes(self):
        while found := self.processes():
            for process in found:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
