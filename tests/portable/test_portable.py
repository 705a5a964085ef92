"""A night's main steps with the installed command alone, on any system. `make test-windows` runs them under Wine."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress

import psutil
import pytest

from safepark_server.wire import StdioClient

SAFEPARK = shutil.which("safepark", path=sysconfig.get_path("scripts"))
OF_THE_SYSTEM = ("PATH", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERNAME", "LD_LIBRARY_PATH")
PARK = {
    "run_id": "r",
    "blocker": {"cause": "environment", "summary": "staging → down", "failing_command": "psql staging"},
    "recovery": [
        {"path": "replan", "outcome": "exhausted", "reason": "only staging will do", "considered": ["a local copy"]},
        {"path": "reauthorize", "outcome": "not_applicable", "reason": "no permission is missing"},
        {"path": "reroute", "outcome": "exhausted", "reason": "one way in", "considered": ["psql"]},
    ],
    "account": {"observed": ["refused"]},
    "restart": {"when": [{"kind": "signal", "target": "go"}], "resume_at": "migrate", "verify_first": ["it is up"]},
}
WOKEN = """
import json, sys
from safepark import BlockingSafepark
with BlockingSafepark.open() as safepark:
    safepark.resume_run(run_id="r")
    json.dump(sys.argv[1:], open("arguments.json", "w"))
    seal = safepark.seal_artifact(run_id="r", path=".", gate={"name": "tests"})
    safepark.finish_run(run_id="r", outcome="succeeded", summary="done", seals=[seal["seal_id"]])
"""
GATE = "[gates.tests]\n" + "sandbox = false\n" * (sys.platform == "win32")
AWKWARD = ["two words", 'a "quote"', "", "a&b", "ends\\"]


def until(condition):
    give_up = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.2)
    return value


class Machine:
    def __init__(self, folder):
        self.user, self.project = folder / "some one's", folder / "my project"
        self.home = self.user / "safepark home"
        self.home.mkdir(parents=True), self.project.mkdir()
        self.env = {name: value for name, value in os.environ.items() if name in OF_THE_SYSTEM or "WINE" in name}
        self.env |= dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(self.user))
        self.env["SAFEPARK_HOME"] = str(self.home)
        self.configure()

    def configure(self, more=""):
        (self.home / "config.toml").write_text(f"quiet_seconds = 0\ncontainers = false\n{more}")

    def run(self, *argv, stdin=b"", status=0):
        done = subprocess.run(argv, env=self.env, cwd=self.project, input=stdin, capture_output=True, timeout=300)
        assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode(errors="replace")

    def safepark(self, *arguments, **options):
        return self.run(SAFEPARK, *arguments, **options)

    def shown(self):
        return json.loads(self.safepark("show", "r", "--json"))

    def server(self, **env):
        return StdioClient([SAFEPARK, "serve"], self.env | env, self.project)

    def park(self, **env):
        with self.server(**env) as agent:
            assert agent.call("start_run", run_id="r", objective="migrate")["ok"]
            assert agent.call("park_run", **PARK)["state"] == "parked"

    def close(self):
        print(*(log.read_text(errors="replace") for log in self.home.glob("logs/*.log")))
        for process in psutil.Process().children(recursive=True) + list(psutil.process_iter()):
            with suppress(psutil.Error, OSError):
                if process.environ().get("SAFEPARK_HOME") == os.path.realpath(self.home):
                    process.kill()


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path.resolve())
    yield machine
    machine.close()


@pytest.mark.skipif(not shutil.which("git"), reason="a night needs git")
def test_the_demo(machine):
    assert "2 of 3 tasks landed" in machine.safepark("demo")


def test_a_park_stops_the_runs_job_and_no_other(machine):
    idle = [sys.executable, "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(300)"]
    with machine.server() as agent:
        assert agent.call("start_run", run_id="r", objective="migrate")["ok"]
        jobs = [
            subprocess.Popen(argv, env=machine.env, cwd=machine.user, stdout=subprocess.PIPE)
            for argv in ([SAFEPARK, "exec", "--run", "r", "--", *idle], idle)
        ]
        stray, _ = (int(each.stdout.readline()) for each in jobs)
        scene = agent.call("park_run", **PARK)["scene"]
    assert stray in [each["pid"] for each in scene["stopped"]]
    assert scene["verdict"] == ("clean" if sys.platform == "linux" else "unverified")
    assert (jobs[0].wait(timeout=60) != 0, jobs[1].poll()) == (True, None)


def test_a_wake_outlives_its_server_and_ends_in_proof(machine):
    (machine.user / "woken.py").write_text(WOKEN)
    command = json.dumps([sys.executable, str(machine.user / "woken.py"), *AWKWARD])
    gate = json.dumps([sys.executable, "-c", "open('arguments.json')"])
    machine.configure(f"[wake]\ncommand = {command}\n{GATE}command = {gate}\n")
    machine.park()
    machine.safepark("signal", "r", "go")
    until(lambda: machine.shown()["state"] == "finished")
    assert json.loads((machine.project / "arguments.json").read_text()) == AWKWARD
    assert machine.shown()["verdict"] == "proven" and "migrate" in machine.safepark("report")


def test_saved_work_comes_back(machine):
    files = {"a.txt": b"one\r\ntwo\n", "deep/café.bin": b"\0\x1a\xff"}
    (machine.project / "deep").mkdir()
    for name, content in files.items():
        (machine.project / name).write_bytes(content)
    machine.park()
    shutil.rmtree(machine.project / "deep")
    machine.safepark("restore", "r", "--into", str(back := machine.user / "back"))
    assert {name: (back / name).read_bytes() for name in files} == files


def test_the_installed_hook_holds_a_parked_conversation(machine):
    machine.safepark("install", "claude-code")
    settings = json.loads((machine.user / ".claude/settings.json").read_text())
    hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]
    argv = [hook["command"], *hook["args"]] if "args" in hook else ["sh", "-c", hook["command"]]
    event = json.dumps({"hook_event_name": "PreToolUse", "session_id": "talk", "tool_name": "Bash"}).encode()
    assert machine.run(*argv, stdin=event) == ""
    machine.park(CLAUDE_CODE_SESSION_ID="talk")
    assert json.loads(machine.run(*argv, stdin=event))["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert "ok    claude-code hooks" in machine.safepark("doctor")


def test_a_supervised_command_is_found_and_gets_its_arguments(machine):
    """On Windows it is a batch file, as npm makes them."""
    (machine.user / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(3)")
    if sys.platform == "win32":
        (machine.user / "agent.cmd").write_text(f'@"{sys.executable}" "%~dp0echo.py" %*\n')
    else:
        (machine.user / "agent").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{machine.user}/echo.py" "$@"\n')
        (machine.user / "agent").chmod(0o755)
    machine.env["PATH"] += os.pathsep + str(machine.user)
    said = machine.safepark("run", "--id", "r", "--", "agent", *AWKWARD, status=3)
    assert json.loads(said.splitlines()[0]) == AWKWARD
    assert machine.shown()["outcome"] == "failed"


def test_a_gate_is_found_by_its_path_in_the_project(machine):
    name, script = ("check.cmd", "@exit 0\n") if sys.platform == "win32" else ("check", "#!/bin/sh\n")
    (machine.project / name).write_text(script)
    (machine.project / name).chmod(0o755)
    machine.configure(f'{GATE}command = ["./check"]\n')
    with machine.server() as agent:
        assert agent.call("seal_artifact", path=".", gate={"name": "tests"}, objective="x")["ok"]
