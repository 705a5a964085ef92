"""Commands that serve."""

import asyncio
import os
from enum import StrEnum
from typing import Annotated, Literal

import typer

from safepark.checks.guard import behind_sudo, require_person
from safepark.clock import stamp
from safepark.core.model.run import UNNAMED
from safepark.engine import Engine
from safepark.entry.tokens import checked_name, checked_roots, issue_token, list_tokens, revoke_token
from safepark.errors import Refusal, invalid
from safepark.store.tokens import Terms
from safepark.text import within
from safepark_server.cli.common import refuse, with_engine
from safepark_server.cli.output import print_table, say


class Role(StrEnum):
    agent = "agent"
    operator = "operator"


def serve_command(
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve HTTP instead: MCP at /mcp, and the inbox.")
    ] = None,
) -> None:
    """Run the MCP server, on standard input and output by default."""
    if http is None:
        from safepark_server.protocol.stdio import serve_stdio

        raise typer.Exit(serve_stdio())
    _serve_http(address=http)


@with_engine
async def _serve_http(engine: Engine, address: str) -> None:
    from safepark_server.web.serve import serve_http

    await serve_http(engine, address)


@with_engine
async def inbox_command(
    engine: Engine,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Default: the last one, at first 7275; any other if that is taken."),
    ] = None,
    link: Annotated[
        bool,
        typer.Option(
            "--link", help="Only print a new sign-in link, to the inbox that is running or to `http.public_url`."
        ),
    ] = False,
    name: Annotated[str | None, typer.Option(help="Your name, for the record of what you decide.")] = None,
) -> None:
    """See the morning and decide in a browser. It serves on loopback, and prints a link that signs you in."""
    from safepark_server.web.serve import fresh_link, serve_inbox

    person = await require_person(engine, "inbox")
    if link:
        say(await fresh_link(engine, checked_name(name) if name else behind_sudo()))
    else:
        await serve_inbox(engine, port, checked_name(name) if name else person.name)


@with_engine
async def token_command(
    engine: Engine,
    role: Annotated[Role | None, typer.Option(case_sensitive=False, help="Print a new token with this role.")] = None,
    name: Annotated[
        str | None, typer.Option(help="Whose it is. Agents' tokens with one name share their runs.")
    ] = None,
    root: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A folder that an agent's token is confined to. Repeatable.")
    ] = None,
    show_list: Annotated[bool, typer.Option("--list", help="List the tokens in force.")] = False,
    revoke: Annotated[str | None, typer.Option(help="Revoke a token, by its id, its value or its name.")] = None,
) -> None:
    """Make, list or revoke tokens for HTTP."""
    await require_person(engine, "token")
    if [role is not None, show_list, revoke is not None].count(True) != 1:
        raise invalid("--role", "give one of --role, --list and --revoke")
    if root and role is not Role.agent:
        raise invalid("--root", "it confines a new token with --role agent")
    if role:
        kind: Literal["agent", "operator"] = "agent" if role is Role.agent else "operator"
        terms = Terms(roots=checked_roots(engine, root or ()))
        say(await issue_token(engine, kind, checked_name(name) if name else UNNAMED[kind], terms=terms))
    elif revoke is not None:
        await revoke_token(engine, revoke)
        say("The token is revoked.")
    else:
        rows = [
            (each.id, each.role, stamp(each.created_at), each.name, _terms_in_words(each.terms))
            for each in await list_tokens(engine)
        ]
        print_table(("TOKEN", "ROLE", "MADE", "NAME", "TERMS"), rows)


def _terms_in_words(terms: Terms) -> str:
    consent = f"{terms.consent.client_name}, let in by {terms.consent.by}" if terms.consent else ""
    return "; ".join(filter(None, [consent, within("only in ", ", ".join(terms.roots))]))


def watcher_command(
    systemd_unit: Annotated[
        bool, typer.Option("--systemd-unit", help="Print a user unit that runs it after reboots.")
    ] = False,
    launchd_agent: Annotated[bool, typer.Option("--launchd-agent", help="The same for macOS.")] = False,
    scheduled_task: Annotated[bool, typer.Option("--scheduled-task", help="The same for Windows.")] = False,
    home: Annotated[str | None, typer.Option(metavar="FOLDER", help="In place of SAFEPARK_HOME.")] = None,
) -> None:
    """Run the watcher in the foreground, for a service manager. Otherwise it starts and leaves by itself."""
    from safepark.watcher.daemon import run_daemon
    from safepark_server.clients import services

    if home:
        os.environ["SAFEPARK_HOME"] = home
    forms = {
        services.user_unit: systemd_unit,
        services.launchd_agent: launchd_agent,
        services.scheduled_task: scheduled_task,
    }
    try:
        for form, is_wanted in forms.items():
            if is_wanted:
                print(form(), end="")
                return
        asyncio.run(run_daemon(stay=True))
    except (Refusal, OSError) as error:
        refuse(error)
    raise typer.Exit(1)  # it stays unless its store is gone or unusable


def demo_command() -> None:
    """Watch a short night with a scripted agent, in a scratch folder."""
    from safepark_server.demo import run_demo

    run_demo()
