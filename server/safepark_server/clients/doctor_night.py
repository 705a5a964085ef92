"""These checks of `safepark doctor` try what a night would need in the folder where it is run."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from safepark.core.log.states import LIVE
from safepark.engine import Engine
from safepark.errors import Refusal, as_refusal
from safepark.gates.evening import summary_of
from safepark.gates.sandbox import choose_sandbox
from safepark.host.files.git import Git
from safepark.host.paths import usable_workspace
from safepark.host.processes.identity import BASE_EXECUTABLE
from safepark.host.watcher_launch import running_watcher, unreadable_by_watcher
from safepark.loop.awake import way_to_stay_awake
from safepark.proof.prove import try_project
from safepark.text import command_line, name_some
from safepark_server.cli.advice import for_people
from safepark_server.clients.doctor_checks import Check

_GATE_SECONDS = 30


async def check_night(engine: Engine) -> AsyncIterator[Check]:
    folder = usable_workspace(os.getcwd())
    yield await _check_sandbox()
    yield await _check_tests(engine, folder)
    if way := way_to_stay_awake():
        yield Check("ok", "keep-awake", f"a night keeps this machine awake, by {way}")
    else:
        remedy = "Switch its sleep off, or start the night from a desktop session. A server needs neither."
        yield Check("note", "keep-awake", "this machine cannot be kept awake from here", remedy)
    if running_watcher(engine.home, engine.host) and (fault := await _check_access(engine, folder)):
        yield fault


async def _check_sandbox() -> Check:
    """It is no fault by itself, since a gate may be set to do without."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as private:
        try:
            kind = await choose_sandbox(Path(scratch).resolve(), Path(private).resolve())
        except Refusal as refusal:
            return Check("note", "sandbox", refusal.message, for_people(refusal))
    return Check("ok", "sandbox", f"{kind} keeps a gate from your own files in your home folder, and from the network")


async def _check_tests(engine: Engine, folder: str | None) -> Check:
    git = Git.containing(folder) if folder else None
    if folder is None or git is None or git.resolve("HEAD") is None:
        remedy = "Run `safepark doctor` in your project, to have its tests tried."
        return Check("note", "gate", "this folder is no git checkout with a commit, which a night needs", remedy)
    try:
        gate, outcome = await try_project(engine, folder, _GATE_SECONDS)
    except (Refusal, OSError) as error:
        refusal = as_refusal(error)
        return Check(
            "FAULT" if refusal.code == "gate_unusable" else "note", "gate", refusal.message, for_people(refusal)
        )
    command = command_line(gate.command or ())
    if outcome.problem and outcome.seconds >= _GATE_SECONDS:
        return Check("ok", "gate", f"`{command}` starts on a clean copy, and was not waited for past {_GATE_SECONDS} s")
    return Check("ok", "gate", f"`{command}` runs on a clean copy. A night would start from {summary_of(outcome)}")


async def _check_access(engine: Engine, folder: str | None) -> Check | None:
    live = [run.workspace async for run in engine.log.every_run(*LIVE) if engine.is_host_of(run)]
    folders = sorted({each for each in (folder, *engine.settings.projects, *live) if each})
    closed = await unreadable_by_watcher(engine.home, engine.host, folders)
    remedy = "Start it as a user who may read there."
    if sys.platform == "darwin":
        remedy = (
            f"Give {os.path.realpath(BASE_EXECUTABLE)} Full Disk Access under Privacy & Security in the System "
            "Settings, or move the project out of Documents, Desktop and Downloads."
        )
    if closed is None and running_watcher(engine.home, engine.host):
        return Check("FAULT", "watcher", "it does not say which folders it can read", f"It may be hung. {remedy}")
    if closed:
        return Check("FAULT", "watcher", f"it cannot read {name_some(closed)}, so no run there could go on", remedy)
    return None
