"""These checks of `safepark doctor` try the gates, the home's files, and the ways to a person and to an agent."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from safepark import markers
from safepark.clients import CLIENTS, PROGRAMS
from safepark.clients.adapter import Client
from safepark.core.log.states import LIVE
from safepark.engine import Engine
from safepark.home import StrPath
from safepark.home.commands import LaunchFile, OriginFile, launch_file, origin_file
from safepark.home.files import DamagedFile, read_file
from safepark.home.notes import SUFFIXES, Hold, Session, Unread, hint, note_path
from safepark.host.inbox_address import inbox_address
from safepark.host.paths import usable_workspace
from safepark.host.processes.commands import own_module, run_bounded
from safepark.host.snapshots.checkpoints import WorkFolder
from safepark.host.snapshots.protection import Project
from safepark.host.watcher_launch import write_record
from safepark.operations.wake_check import check_wake
from safepark.settings import GateSettings, WakeSettings
from safepark.text import clip
from safepark.watcher.notify import Message, channels_of, send

_UNREAD_SECONDS = 7 * 86400
_MEND = "Correct it under [notify] in config.toml."


class Check(NamedTuple):
    status: Literal["ok", "note", "FAULT"]
    subject: str
    detail: str
    remedy: str = ""


async def check_gates(engine: Engine) -> AsyncIterator[Check]:
    """A gate at the top of the settings is tried in the working directory, and a project's in its own folder."""
    settings = engine.settings
    for folder in settings.projects:
        if not os.path.isdir(folder):
            yield Check("FAULT", "projects", f"there is no folder {folder}", "Correct its table in config.toml.")
    places = [(usable_workspace(os.getcwd()), settings.gates, False)]
    places += [(folder, each.gates, True) for folder, each in settings.projects.items() if os.path.isdir(folder)]
    for place, gates, is_its_project in places:
        for name, gate in gates.items():
            async for check in _check_gate(engine, f"gate {name}", gate, place, is_its_project):
                yield check


async def _check_gate(
    engine: Engine, subject: str, gate: GateSettings, folder: str | None, is_its_project: bool
) -> AsyncIterator[Check]:
    # A gate for every project may be meant for another one than this.
    doubt: Literal["note", "FAULT"] = "FAULT" if is_its_project else "note"
    program = gate.command[0] if gate.command else None
    if program and not shutil.which(os.path.join(folder or "", program) if os.path.dirname(program) else program):
        if " " in os.path.basename(program) or shutil.which(program.split()[0]):
            remedy = f"Give each word by itself: command = {json.dumps(program.split())}."
            yield Check("FAULT", subject, f"there is no program named {program!r}", remedy)
        else:
            remedy = "Correct its `command`, or start the agent where it can be found."
            yield Check(doubt, subject, f"its program {program} cannot be found", remedy)
    if folder and gate.protect:
        try:
            files = await WorkFolder(engine.snapshots, engine.settings, folder).look()
        except OSError as error:
            yield Check("FAULT", subject, f"{folder} cannot be read: {error.strerror}", "Give yourself access to it.")
            return
        for pattern in Project(folder, None).matching_nothing(gate.protect, files):
            yield Check(doubt, subject, f"{pattern} matches no file in {folder}", "Correct it in `protect`.")


async def check_files(engine: Engine) -> AsyncIterator[Check]:
    """Look for damage in the files that a live run depends on, and for records of a client that could not be read."""
    home = engine.home
    async for run in engine.log.every_run(*LIVE):
        if not engine.is_host_of(run):
            continue
        files: list[tuple[StrPath, Any]] = [
            (launch_file(home, run.id), LaunchFile),
            (origin_file(home, run.id), OriginFile),
        ]
        files += [
            (note_path(home, SUFFIXES[kind], each.id), kind) for each in run.conversations for kind in (Session, Hold)
        ]
        for path, kind in files:
            try:
                read_file(path, kind)
            except DamagedFile as damage:
                yield Check("FAULT", run.id, str(damage), "Put it back from a backup, or remove it to go on without.")
        if run.beginning and run.beginning.manifest and not await engine.checkpoints_of(run).if_kept(run.beginning):
            store = engine.snapshots if run.beginning.saved else engine.baselines
            lost = f"{store.path(run.beginning.manifest)} is missing or damaged"
            yield Check("FAULT", run.id, lost, "Put it back from a backup, or no gate can prove it.")
    for client in CLIENTS:
        unread = hint(home, Unread, client)
        if unread and time.time() < unread.at + _UNREAD_SECONDS:
            detail = f"its records could not be read, so a failure of its model API may go unseen ({unread.problem})"
            yield Check("note", client, detail, "Upgrade safepark, or report this with the client's version.")


async def check_notifications(engine: Engine, send_a_test: bool) -> list[Check]:
    channels, link = channels_of(engine), f"{inbox_address(engine.home, engine.settings)}/"
    if not channels:
        remedy = "Put a line in `urls` under [notify] in config.toml."
        return [Check("FAULT" if send_a_test else "note", "notify", "nobody is told when a run needs a person", remedy)]
    if not send_a_test:
        set_up = Check("ok", "notify", f"{', '.join(channels)}; links lead to {link}; --notify sends a test")
        return _unknown_urls(engine) or [set_up]
    text = "safepark: this is a test. Notifications reach you here."
    message = Message(
        "safepark: a test",
        ["Notifications reach you here."],
        link,
        "info",
        {"text": f"{text} {link}", "url": link, "kind": "test"},
    )
    return [
        Check("FAULT", name, problem, _MEND) if problem else Check("ok", name, "a test was sent")
        for name, problem in (await send(message, channels)).items()
    ]


def _unknown_urls(engine: Engine) -> list[Check]:
    urls = engine.settings.notify.urls
    if not urls:
        return []
    from safepark.watcher.apprise_sender import UNKNOWN_URL, services_at

    return [
        Check("FAULT", f"notify.urls[{number}]", UNKNOWN_URL, _MEND)
        for number, url in enumerate(urls)
        if not services_at(url)
    ]


async def check_waking(engine: Engine) -> AsyncIterator[Check]:
    wake = engine.settings.wake
    route = _route(wake, engine.home)
    yield route
    if route.status == "ok" and wake.conversation and wake.permissions != "same":
        detail = "a conversation that has closed comes back without the grants that it was started with"
        yield Check("note", "wake", detail, 'To change that, set `permissions = "same"` under [wake].')
    async for run in engine.log.every_run("waiting", "stopping", "parked"):
        obstacle = check_wake(engine, run).obstacle
        if obstacle and route.status == "ok":
            yield Check("note", f"run {run.id}", f"it will not be woken, since {obstacle}")


def _route(wake: WakeSettings, home: Path) -> Check:
    if wake.command and not shutil.which(wake.command[0]) and not wake.command[0].startswith("."):
        problem = f"{wake.command[0]} is not an executable on PATH"
        return Check("FAULT", "wake", problem, "Give its absolute path in [wake] command.")
    if wake.conversation and not any(map(shutil.which, PROGRAMS.values())):
        problem = f"none of {', '.join(PROGRAMS.values())} is on PATH"
        return Check("FAULT", "wake", problem, "Add the client's folder to PATH.")
    if wake.conversation or wake.command or wake.webhook:
        return Check("ok", "wake", f"a route is set, with at most {wake.max_per_run} wakes for each run")
    remedy = f"To change that, run `safepark install CLIENT --wake`, or set [wake] in {home / 'config.toml'}."
    return Check("note", "wake", "no route is set, so runs will not wake by themselves", remedy)


async def try_waking(client: Client) -> Check:
    subject = f"{client.name} wake"
    if not shutil.which(client.program):
        return Check("note", subject, f"{client.program} is not on PATH, so it was not tried")
    problem = await _supervised([client.program, "--version"])
    if problem:
        return Check(
            "FAULT", subject, f"{client.program} does not start under a supervisor: {problem}", "Reinstall it."
        )
    has_key = any(name.startswith(client.account_variables) for name in os.environ)
    if client.checks_sign_in and not has_key and await _supervised([client.program, *client.checks_sign_in]):
        remedy = "Sign in. A conversation that is started with a key in its environment is woken with that key."
        return Check("note", subject, "it starts under a supervisor, but is not signed in from this shell", remedy)
    return Check("ok", subject, "it starts under a supervisor")


async def _supervised(argv: Sequence[str]) -> str | None:
    """Return what went wrong when it ran as a woken agent does, but in a scratch home."""
    with tempfile.TemporaryDirectory() as scratch:
        write_record(Path(scratch), "local", os.getpid())  # No watcher may start there, and outlive the folder.
        environment = markers.unmarked() | {"SAFEPARK_HOME": scratch}
        ended = await run_bounded(own_module("safepark_server", "run", "--", *argv), "/", 60, env=environment)
    if ended.code == 0:
        return None
    return ended.problem or clip(" ".join(ended.output.split()), 300)
