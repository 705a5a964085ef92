"""Copilot CLI runs hooks in its sandbox, so `safepark doctor` has the real client try one there."""

import asyncio
import json
import os
import shlex
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from safepark.clients.config import user_folder
from safepark.clients.failures import entries_since
from safepark.entry.program import this_program
from safepark.home import home_folder
from safepark.host.processes.commands import run_bounded
from safepark.text import clip
from safepark_server.clients.doctor_checks import Check

_SUBJECT = "copilot sandbox"
_REMEDY = (
    "Under --sandbox a parked agent is not held, and a message comes only with its next round. For the tools there, "
    "set `sandbox.sandboxMcpServers` to false in Copilot's settings.json."
)


async def try_copilots_sandbox() -> list[Check]:
    if sys.platform == "win32" or not shutil.which("copilot"):
        return []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        ending = await _ending_of_a_hook(Path(scratch))
    if ending is None:
        return [Check("note", _SUBJECT, "Copilot CLI ran no hook there, so they were not tried", _REMEDY)]
    if ending["success"]:
        return [Check("ok", _SUBJECT, "the hooks work there too")]
    said = clip(" ".join(ending["error"]["message"].split()), 200)
    return [Check("note", _SUBJECT, f"the hooks do not work there ({said})", _REMEDY)]


async def _ending_of_a_hook(scratch: Path) -> Any:
    """It runs offline in a scratch home, with the user's sandbox policy, no sign-in and no model."""
    with suppress(FileNotFoundError):
        shutil.copy(os.path.join(user_folder("COPILOT_HOME", ".copilot"), "settings.json"), scratch)
    line = f"{shlex.join(this_program().argv)} --version >/dev/null && test -w {shlex.quote(home_folder())}"
    (scratch / "hooks").mkdir()
    hooks = {"version": 1, "hooks": {"SessionStart": [{"type": "command", "bash": line}]}}
    (scratch / "hooks" / "probe.json").write_text(json.dumps(hooks))
    (scratch / "work").mkdir()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ} | {
            "COPILOT_HOME": str(scratch),
            "COPILOT_PROVIDER_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "COPILOT_MODEL": "none",
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
        }
        async with asyncio.TaskGroup() as tasks:
            client = tasks.create_task(
                run_bounded(["copilot", "--sandbox", "-p", "."], scratch / "work", 30, env=environment)
            )
            while not ((ending := _first_ending(scratch)) or client.done()):
                await asyncio.wait([client], timeout=0.2)
            client.cancel()
    return ending


def _first_ending(home: Path) -> Any:
    entries = (each for file in home.glob("session-state/*/events.jsonl") for each in entries_since(0, str(file)))
    return next((each["data"] for each in entries if each["type"] == "hook.end"), None)
