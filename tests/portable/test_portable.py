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
PROJECT = {
    "TODO.md": "- [ ] Add double\n- [ ] Fix test_add\n- [ ] Rename the parts\n",
    ".gitignore": "__pycache__/\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "import calc\n\n\ndef test_add():\n    assert calc.add(2, 3) == 5\n",
    "parts/button.txt": "old",
}
AGENT = r"""
import os
from pathlib import Path
def edit(name, old, new):
    Path(name).write_bytes(Path(name).read_bytes().replace(old, new))
task, is_first = os.environ["SAFEPARK_TASK"].split()[0], os.environ["SAFEPARK_ATTEMPT"] == "1"
if task == "Add":
    Path("more.py").write_text("def double(a):\n    return 2 * a\n")
    Path("test_more.py").write_text("import more\n\n\ndef test_double():\n    assert more.double(2) == 4\n")
elif task == "Fix" and is_first:
    edit("test_calc.py", b"== 5", b"== -1")
elif task == "Fix":
    edit("test_calc.py", b"== -1", b"== 5")
    edit("calc.py", b"a - b", b"a + b")
else:
    os.renames("parts/button.txt", "between")
    os.renames("between", "Parts/Button.txt")
"""
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="it needs git")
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
        self.env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + self.env["PATH"]  # A gate finds pytest there.
        self.configure()

    def configure(self, more=""):
        (self.home / "config.toml").write_text(f"quiet_seconds = 0\ncontainers = false\n{more}")

    def run(self, *argv, stdin=b"", status=0):
        done = subprocess.run(argv, env=self.env, cwd=self.project, input=stdin, capture_output=True, timeout=900)
        assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode(errors="replace")

    def safepark(self, *arguments, **options):
        return self.run(SAFEPARK, *arguments, **options)

    def git(self, *arguments):
        return self.run(shutil.which("git"), *arguments)

    def commit(self, files):
        (self.user / ".gitconfig").write_text("[user]\nname = Person\nemail = person@example.invalid\n")
        for name, content in files.items():
            (self.project / name).parent.mkdir(exist_ok=True)
            (self.project / name).write_text(content)
        for step in (["init"], ["add", "."], ["commit", "--message", "Begin"]):
            self.git(*step)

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


@needs_git
def test_the_demo(machine):
    assert "2 of 3 tasks landed" in machine.safepark("demo")


@needs_git
def test_a_whole_night_is_proven_and_merged(machine):
    """Its gate is found, and runs in the system's sandbox. One task cheats first, and one changes a name's case."""
    machine.configure(GATE)
    machine.commit(PROJECT)
    (machine.user / "agent.py").write_text(AGENT)
    machine.safepark("night", "TODO.md", "--id", "n", "--", sys.executable, str(machine.user / "agent.py"))
    tasks = json.loads(machine.safepark("report", "n", "--json"))["tasks"]
    assert [each["verdict"] for each in tasks] == ["proven", "proven", "unbroken"]
    assert machine.git("status", "--porcelain") == "" and len(machine.git("worktree", "list").splitlines()) == 1
    machine.git("merge", "safepark/n")
    assert machine.git("ls-files", "Parts", "parts").split() == ["Parts/Button.txt"]
    assert (machine.project / "TODO.md").read_text().count("[x]") == 3
    assert (machine.project / "test_calc.py").read_text() == PROJECT["test_calc.py"]
    assert "2 passed" in machine.run(sys.executable, "-m", "pytest")
    assert machine.git("log", "--format=%B").count("Safepark-Seal: ") == 3
    machine.safepark("verify", "--log")


@needs_git
def test_a_tasks_pip_is_not_the_persons(machine):
    machine.configure(f'{GATE}command = ["git", "--version"]\n')
    machine.commit({".gitignore": ".venv/\n"})
    machine.run(sys.executable, "-m", "venv", ".venv")
    pip = os.path.join(".venv", os.path.basename(sysconfig.get_path("scripts")), "pip" + ".exe" * (os.name == "nt"))
    agent = [
        sys.executable,
        "-c",
        f"import subprocess; subprocess.run([{pip!r}, '--version'], stdout=open('pip', 'w'))",
    ]
    machine.safepark("night", "Say where pip is", "--id", "n", "--max-attempts", "1", "--", *agent)
    assert str(machine.home / "worktrees") in machine.git("show", "safepark/n:pip")


@needs_git
def test_a_new_spelling_is_saved_and_undone(machine):
    machine.commit(PROJECT)
    with machine.server() as agent:
        assert agent.call("start_run", run_id="r", objective="migrate")["ok"]
        (machine.project / "parts/button.txt").unlink()
        (machine.project / "parts/Button.txt").write_text("edited")
        assert agent.call("park_run", **PARK)["ok"]
    machine.safepark("restore", "r", "--into", str(back := machine.user / "back"))
    machine.safepark("undo", "r", "--yes")
    found = [{each.name: each.read_text() for each in (top / "parts").iterdir()} for top in (back, machine.project)]
    assert found == [{"Button.txt": "edited"}, {"button.txt": "old"}]


@needs_git
def test_a_loops_own_log_is_no_progress(machine):
    machine.configure(GATE)
    machine.commit(PROJECT)
    loop = [
        SAFEPARK,
        "run",
        "--id",
        "r",
        "--until-done",
        "--max-attempts",
        "4",
        "--gate",
        "tests",
        "--",
        "git",
        "status",
    ]
    with open(machine.project / "night.log", "w") as log:
        subprocess.run(loop, env=machine.env, cwd=machine.project, stdout=log, stderr=log, timeout=600)
    assert "3 rounds in a row changed nothing" in machine.shown()["needs"][0]["what"]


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
