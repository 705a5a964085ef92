"""`safepark doctor`: try each part as a client would, and say how to mend what fails."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from safepark.clients import CLIENTS
from safepark.clients.config import ALWAYS_PASSES, NAME, ConfigFile
from safepark.engine import Engine, open_engine
from safepark.entry.program import this_program
from safepark.errors import Refusal
from safepark.home import home_folder
from safepark.host.processes.commands import run_bounded
from safepark.host.watcher_launch import running_watcher
from safepark.store.rows import damage_in
from safepark.store.tokens import drop_expired_tokens
from safepark_server.clients.doctor_checks import (
    Check,
    check_files,
    check_gates,
    check_notifications,
    check_waking,
    try_waking,
)
from safepark_server.clients.doctor_copilot import try_copilots_sandbox
from safepark_server.clients.doctor_night import check_night
from safepark_server.clients.editing import line_of, our_hooks, read_document
from safepark_server.clients.install import Scope, path_of, program_for, read_text
from safepark_server.clients.waking import is_waking_on
from safepark_server.wire import StdioClient, WireError
from safepark_tools.advice import advised

_ADDED_LATER = ("cursor", "vscode")  # their older installs have no hooks, and work without
_STALLS = ("asking", "notice", "failure")  # all else works without their hooks, which older installs lack
_PASSED_BY_CLIENTS = ("HOME", "PATH", "USER", "LANG", "TMPDIR", "SYSTEMROOT", "USERPROFILE", "PATHEXT", "TEMP")


async def examine(send_a_test: bool = False) -> list[Check]:
    checks: list[Check] = []
    try:
        async with open_engine() as engine:
            async for check in _own_parts(engine):
                checks.append(check)
            checks += [each for check in (check_gates, check_night, check_files) async for each in check(engine)]
            checks += await check_notifications(engine, send_a_test)
    except (Refusal, OSError) as error:
        refusal = advised(error)
        checks.append(
            Check("FAULT", "settings" if refusal.code == "bad_settings" else "store", refusal.message, refusal.next)
        )
        if refusal.code == "bad_settings":
            return checks
    found = [check for name in CLIENTS for scope in Scope async for check in _client(name, scope)]
    for client in CLIENTS.values():
        if client.program and is_waking_on() and any(check.subject == f"{client.name} server" for check in found):
            found.append(await try_waking(client))
    if any(check.subject == "copilot hooks" and check.status == "ok" for check in found):
        found += await try_copilots_sandbox()
    if not found:
        found = [await _server("server", this_program().server(), "Reinstall safepark.")]
        found += [Check("note", "clients", "none is set up here", "Run `safepark install CLIENT`.")]
    return checks + found


async def _own_parts(engine: Engine) -> AsyncIterator[Check]:
    await drop_expired_tokens(engine.database, engine.clock.now())  # This shows that it can be written.
    damage = await damage_in(engine.database)
    if damage:
        yield Check("FAULT", "store", f"it is damaged: {damage}", "Restore it from a backup.")
    else:
        yield Check(
            "ok", "store", f"{'PostgreSQL' if engine.database.shared else 'SQLite'}, writable; home {engine.home}"
        )
    try:
        engine.keys.require_private()
        yield Check("ok", "key", "it can sign")
    except Refusal as refusal:
        yield Check("FAULT", "key", refusal.message, advised(refusal).next)
    if not await engine.needs_a_watcher():
        yield Check("ok", "watcher", "there is nothing to watch; it starts on demand")
    else:
        await engine.revive_watcher()
        await asyncio.sleep(1.5)
        if running_watcher(engine.home, engine.host):
            yield Check("ok", "watcher", "running")
        else:
            yield Check("FAULT", "watcher", "it does not stay up", f"Read {engine.home / 'logs' / 'watcher.log'}.")
    async for check in check_waking(engine):
        yield check


async def _client(name: str, scope: Scope) -> AsyncIterator[Check]:
    reinstall = f"Run `safepark install {name}`."
    if scope is Scope.project:
        reinstall = f"Have `safepark` on the PATH, and run `safepark install {name} --scope project`."
    documents: list[tuple[ConfigFile, dict[str, Any]]] = []
    for file in CLIENTS[name].files(program_for(scope)):
        path = path_of(file, scope)
        if path is None or (scope is Scope.project and Path.cwd() == Path.home()):
            return
        try:
            documents.append((file, _read(file, path)))
        except (ValueError, OSError) as error:
            yield Check("FAULT", name, f"{path} cannot be read: {error}", f"Mend that file. {reinstall}")
            return
    async for check in _installed(name, documents, reinstall):
        yield check


def _read(file: ConfigFile, path: Path) -> dict[str, Any]:
    if file.script:
        return {"script": read_text(path), "name": path.name}
    document = read_document(read_text(path).removeprefix("\ufeff"), path.suffix == ".toml")
    for event in file.hooks:
        list(our_hooks(document, event))  # raises ValueError for hooks of another shape
    return document


async def _installed(
    name: str, documents: list[tuple[ConfigFile, dict[str, Any]]], reinstall: str
) -> AsyncIterator[Check]:
    """Nothing, if safepark is not installed in those files."""
    server_file, server_document = documents[0]
    servers = server_document.get(server_file.servers_key or "")
    if not isinstance(servers, dict) or not isinstance(servers.get(NAME), dict):
        return
    entry, wanted = servers[NAME], json.dumps(server_file.server)
    withheld = [each for each in this_program().variables if each in wanted and each not in json.dumps(entry)]
    if withheld:
        yield Check("FAULT", name, f"it does not pass {', '.join(withheld)} to the server", reinstall)
    if "command" in entry:
        yield await _server(f"{name} server", entry, reinstall)
    async for check in _hooks_and_rules(name, documents, reinstall):
        yield check


async def _hooks_and_rules(
    name: str, documents: list[tuple[ConfigFile, dict[str, Any]]], reinstall: str
) -> AsyncIterator[Check]:
    scripts = {document["name"]: document["script"] == file.script for file, document in documents if file.script}
    if not all(scripts.values()):
        stale = ", ".join(script for script, is_current in scripts.items() if not is_current)
        yield Check("FAULT", f"{name} hooks", f"missing or out of date: {stale}", reinstall)
    elif scripts:
        yield Check("ok", f"{name} hooks", "they are set")
    for file, document in documents:
        if file.hooks:
            yield await _hooks(name, file, document, reinstall)
        if file.allow and file.allow[0] not in json.dumps(document.get("permissions")):
            problem = f"{file.allow[0]} is not allowed, so a headless agent cannot park"
            yield Check("FAULT", f"{name} permissions", problem, reinstall)


def _bare_environment(program: str) -> dict[str, str]:
    """A project's entries name neither a path nor a home, and rely on the client's own environment for both."""
    names = [*_PASSED_BY_CLIENTS, *(["SAFEPARK_HOME"] if program == NAME else [])]
    return {name: os.environ[name] for name in names if name in os.environ}


async def _server(subject: str, entry: dict[str, Any], remedy: str) -> Check:
    argv = entry["command"] if isinstance(entry["command"], list) else [entry["command"], *entry.get("args", [])]
    environment = _bare_environment(argv[0]) | entry.get("env", entry.get("environment", {}))
    home = home_folder(environment)
    if home != home_folder():
        return Check("FAULT", subject, f"it uses the home {home}, but this shell uses {home_folder()}", remedy)

    def try_it() -> int:
        with StdioClient(argv, environment) as client:
            listed = client.call("list_runs")
            if not listed["ok"]:
                raise WireError(listed["message"])
            return len(client.request("tools/list")["tools"])

    try:
        return Check("ok", subject, f"it starts and offers {await asyncio.to_thread(try_it)} tools")
    except (WireError, OSError) as error:
        return Check("FAULT", subject, f"it does not work: {error}", remedy)


def _argv_of(hook: dict[str, Any]) -> list[str]:
    if "args" in hook:
        return [hook["command"], *hook["args"]]
    line = line_of(hook).removesuffix(ALWAYS_PASSES)
    return ["powershell", "-NoProfile", "-Command", line] if sys.platform == "win32" else shlex.split(line)


async def _hooks(name: str, file: ConfigFile, document: dict[str, Any], remedy: str) -> Check:
    subject = f"{name} hooks"
    missing = [event for event in file.hooks if not list(our_hooks(document, event))]
    if name in _ADDED_LATER and missing == list(file.hooks):
        return Check("note", subject, "none is set, so a parked agent is not held", remedy)
    if any(CLIENTS[name].hook_events[event] not in _STALLS for event in missing):
        return Check("FAULT", subject, f"missing for {', '.join(missing)}", remedy)
    if document.get("disableAllHooks"):
        return Check("FAULT", subject, "disableAllHooks is set", "Remove that setting.")
    event = next(iter(file.hooks))
    hook = next(our_hooks(document, event))[2]
    probe = json.dumps({"hook_event_name": event, "session_id": "doctor", "tool_name": "Bash"}).encode()
    command, argv = line_of(hook), _argv_of(hook)
    ended = await run_bounded(argv, Path.cwd(), 20, stdin=probe, env=_bare_environment(command.split()[0]))
    if ended.code != 0 or ended.output:
        return Check("FAULT", subject, f"`{command}` {ended.problem or ended.output.strip()}", remedy)
    if missing:
        return Check("note", subject, f"without {', '.join(missing)}, some stalls go unnoticed", remedy)
    return Check(
        "ok",
        subject,
        "; ".join(filter(None, ["they are set and answer", CLIENTS[name].hooks_caveat])),
    )
