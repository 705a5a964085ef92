"""`safepark demo`: a real park and resume through the real server. Every line it prints comes from a real reply."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

from safepark import markers
from safepark.host.processes.commands import own_module
from safepark.host.processes.identity import signal_process
from safepark.host.watcher_launch import running_watcher
from safepark_server.cli.output import heading, say
from safepark_server.wire import StdioClient, WireError

RUN = "billing-migration"
_STRAY = """import socket, time
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
time.sleep(120)
"""
_PARK: dict[str, Any] = {
    "run_id": RUN,
    "account": {
        "observed": ["staging refuses connections: its certificate has expired"],
        "conclusions": ["nothing in this repository can mend that"],
        "untouched": ["the production database"],
        "last_passing_gate": "unit tests",
    },
    "restart": {
        "when": [{"kind": "signal", "target": "cert-renewed"}],
        "resume_at": "run the migration on staging",
        "verify_first": ["psql reaches staging"],
    },
}
_RECOVERY: tuple[tuple[str, str, str, list[str]], ...] = (
    ("replan", "exhausted", "the objective is about staging itself", ["a local database", "turning off TLS checks"]),
    ("reauthorize", "not_applicable", "no permission is missing", []),
    ("reroute", "exhausted", "every client checks the same certificate", ["psql", "the migration service"]),
)


def run_demo() -> None:
    with tempfile.TemporaryDirectory(prefix="safepark-demo-") as scratch:
        home, workspace = Path(scratch, "home").resolve(), Path(scratch, "project").resolve()
        workspace.mkdir()
        environment = markers.unmarked() | {"SAFEPARK_HOME": str(home)}
        try:
            _park(workspace, environment)
            _resume(workspace, environment)
        except WireError as error:
            sys.exit(f"The demo cannot go on, since {error}")
        finally:
            watcher = running_watcher(home, "local")
            if watcher:
                signal_process(watcher.process, getattr(signal, "SIGKILL", signal.SIGTERM))


def _park(workspace: Path, environment: dict[str, str]) -> None:
    with StdioClient(own_module("safepark_server", "serve"), environment, workspace, "demo agent") as agent:
        _step("1. An agent starts a run, writes a file, and leaves a dev server running.")
        mandate = ["may change staging", "may not touch production"]
        _expect(agent.call("start_run", run_id=RUN, objective="Migrate the billing tables on staging", mandate=mandate))
        (workspace / "migration.sql").write_text("ALTER TABLE invoices ADD COLUMN currency text;\n")
        steps = {
            "done": ["write the migration"],
            "evidence": ["unit tests pass"],
            "remaining": ["run the migration on staging"],
        }
        _expect(agent.call("record_progress", run_id=RUN, **steps))
        (workspace / "dev_server.py").write_text(_STRAY)
        stray_environment = environment | {markers.RUN: RUN, "PATH": os.path.dirname(sys.executable)}
        with subprocess.Popen(
            [os.path.basename(sys.executable), "dev_server.py"],
            cwd=workspace,
            env=stray_environment,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as stray:
            try:
                assert stray.stdout is not None
                port = int(stray.stdout.readline())
                say(f"   pid {stray.pid} listens on port {port}")
                _get_stuck(agent)
                _step("4. Now it may park. The server stops what the run owns, and watches the folder stay still.")
                parked = _expect(agent.call("park_run", **_PARK))
                with socket.socket() as probe:
                    answers = probe.connect_ex(("127.0.0.1", port)) == 0
                say(f"   {parked['state']}, scene {parked['scene']['verdict']}")
                say(f"   port {port} {'STILL ANSWERS' if answers else 'is closed'}")
            finally:
                stray.kill()
        _quote(agent.read(f"{parked['park_uri']}.md"))
        _step(f"5. The server (pid {agent.process.pid}) is killed, and the agent's memory goes with it.")


def _get_stuck(agent: StdioClient) -> None:
    _step("2. It hits a wall, and tries to park at once.")
    blocker = {
        "cause": "environment",
        "summary": "staging's TLS certificate has expired",
        "failing_command": "psql staging",
    }
    _expect(agent.call("park_run", blocker=blocker, **_PARK), "recovery_incomplete")
    _step("3. So it weighs recovery, in order.")
    for path, outcome, reason, considered in _RECOVERY:
        _expect(
            agent.call(
                "evaluate_recovery", run_id=RUN, path=path, outcome=outcome, reason=reason, considered=considered
            )
        )
        say(f"   {path}: {outcome}, since {reason}")


def _resume(workspace: Path, environment: dict[str, str]) -> None:
    with StdioClient(own_module("safepark_server", "serve"), environment, workspace, "next agent") as agent:
        _step("6. A new agent on a new server tries to resume, too early.")
        _expect(agent.call("resume_run"), "condition_not_met")
        _step(f"7. Someone renews the certificate, edits a file, and runs `safepark signal {RUN} cert-renewed`.")
        (workspace / "migration.sql").write_text("ALTER TABLE invoices ADD COLUMN currency char(3);\n")
        _command(environment, "signal", RUN, "cert-renewed")
        _step("8. The resume goes through, with a brief for a cold start.")
        _quote(_expect(agent.call("resume_run"))["brief"])
        _step("9. A second claimant is turned away, and the log verifies.")
        _expect(agent.call("resume_run", run_id=RUN, claim="someone-else"), "already_resumed")
        _command(environment, "verify", "--log")


def _command(environment: dict[str, str], *arguments: str) -> None:
    done = subprocess.run(
        own_module("safepark_server", *arguments), env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    say(f"   {done.stdout.strip()}")


def _expect(result: dict[str, Any], code: str | None = None) -> dict[str, Any]:
    if result.get("code") != code:
        sys.exit(f"The demo expected {code or 'success'}, but the server said: {result}")
    if code:
        say(*textwrap.wrap(f"refused, {code}: {result['message']}", 110, initial_indent="   ", subsequent_indent="   "))
    return result


def _step(text: str) -> None:
    print()
    heading(text)


def _quote(markdown: str) -> None:
    say("", *(f"   │ {line}" for line in markdown.splitlines() if line))
