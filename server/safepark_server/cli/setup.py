"""Setting up clients."""

import asyncio
import difflib
import sys
from enum import StrEnum
from typing import Annotated

import typer

from safepark.clients import CLIENTS, PROGRAMS
from safepark.errors import Refusal, invalid
from safepark_server.cli.common import AsJson, refuse
from safepark_server.cli.output import print_json, say
from safepark_server.clients.install import Scope, apply_changes, plan_changes
from safepark_server.clients.waking import WHAT_IT_ALLOWS, is_waking_on, plan_waking

ClientName = StrEnum("ClientName", {name: name for name in CLIENTS})  # type: ignore[misc]
Client = Annotated[ClientName, typer.Argument(metavar="CLIENT", case_sensitive=False, help=", ".join(CLIENTS))]
_WITH_HOOKS = ", ".join(name for name, client in CLIENTS.items() if client.hook_events)
ScopeOption = Annotated[Scope, typer.Option(case_sensitive=False, help="Your own files, or this project's.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the changes, and write nothing.")]
_ABOUT_PROJECT_FILES = "These files can be committed. The client needs `safepark` on its PATH."


def install_command(
    client: Client,
    scope: ScopeOption = Scope.user,
    dry_run: DryRun = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="The same as `safepark uninstall`.")] = False,
    wake: Annotated[
        bool | None, typer.Option("--wake/--no-wake", help="Also switch waking on. Default: ask, on a terminal.")
    ] = None,
) -> None:
    """Add the server, its hooks and its tools' permissions to a client. Everything else in those files stays."""
    try:
        changes = plan_changes(client, scope, remove=uninstall)
        if not uninstall and _wants_waking(client, wake, dry_run):
            changes += plan_waking()
        if not dry_run:
            apply_changes(changes)
    except (Refusal, OSError) as error:
        refuse(error)
    for change in changes:
        say(f"{'Would change' if dry_run else 'Changed'} {change.path}")
        if dry_run:
            diff = difflib.unified_diff(change.before.splitlines(), change.after.splitlines(), lineterm="", n=0)
            say(*(line.expandtabs() for line in list(diff)[2:]))
    if not changes:
        say("Nothing to change.")
    elif not (dry_run or uninstall):
        say(CLIENTS[client].afterwards, *([_ABOUT_PROJECT_FILES] if scope is Scope.project else []))


def _wants_waking(client: str, wake: bool | None, dry_run: bool) -> bool:
    if wake and not CLIENTS[client].program:
        raise invalid("--wake", f"a conversation of {client} cannot be woken; only those of {', '.join(PROGRAMS)} can")
    is_asked = wake is None and not dry_run and sys.stdin.isatty() and sys.stdout.isatty()
    if not (wake or (is_asked and client in PROGRAMS and not is_waking_on())):
        return False
    say(*WHAT_IT_ALLOWS)
    return wake or typer.confirm("Switch waking on?")


def uninstall_command(client: Client, scope: ScopeOption = Scope.user, dry_run: DryRun = False) -> None:
    """Take out of a client's files what `install` put there."""
    install_command(client, scope, dry_run, uninstall=True)


def doctor_command(
    as_json: AsJson = False,
    notify: Annotated[bool, typer.Option("--notify", help="Also send a test notification on each channel.")] = False,
) -> None:
    """Check the set-up and this project's gate, and say how to mend each fault."""
    from safepark_server.clients.doctor import examine

    checks = asyncio.run(examine(notify))
    if as_json:
        print_json({"checks": [check._asdict() for check in checks]})
    else:
        for check in checks:
            say(f"{check.status:<5} {check.subject}: {check.detail}")
            if check.remedy:
                say(f"      {check.remedy}")
    raise typer.Exit(int(any(check.status == "FAULT" for check in checks)))


def hook_command(
    client: Annotated[str | None, typer.Option(help=f"{_WITH_HOOKS}. Default: told from the event.")] = None,
    rewake: Annotated[
        bool, typer.Option("--rewake", help="Claude Code and opencode: block until there is a wake, then exit 2.")
    ] = False,
    home: Annotated[str | None, typer.Option(metavar="FOLDER", help="In place of SAFEPARK_HOME.")] = None,
) -> None:
    """Answer one client hook event on standard input. `install` sets this up."""
    from safepark_server.hooks.entry import run_hook

    arguments = ["--client", client or "", *(["--home", home] if home else [])]
    if rewake:
        arguments.append("--rewake")
    raise typer.Exit(run_hook(arguments))
