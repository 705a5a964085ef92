"""Putting the command line together."""

import importlib
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from safepark import __version__

# Module, help panel, commands. A command's function has its name, with `_command` after it.
GROUPS = (
    ("night", "Supervise", ("night",)),
    ("serving", "Serve", ("serve", "inbox", "token", "watcher", "demo")),
    ("reporting", "Look", ("report",)),
    ("looking", "Look", ("list", "show", "trace", "wait")),
    ("deciding", "Decide", ("approve", "deny", "answer", "release", "hand", "approvals")),
    ("operating", "Operate", ("tell", "signal", "park", "abort", "dismiss", "fork")),
    ("jobs", "Supervise", ("exec", "run", "retry", "sweep")),
    ("proving", "Seals", ("prove",)),
    ("sealing", "Seals", ("seal", "verify", "bind", "key", "trust")),
    ("undoing", "Saved work", ("undo",)),
    ("upkeep", "Saved work", ("restore", "backup", "gc", "rebuild")),
    ("setup", "Set up", ("install", "uninstall", "doctor", "hook")),
)
_TAKE_A_COMMAND = ("exec", "run")


def _plainly(parameters: list[Any]) -> list[Any]:
    """Typer would show a flag as taking a `<bool>`."""
    for each in parameters:
        if getattr(each, "is_flag", False):
            each.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plainly(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plainly(super().get_params(ctx))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"safepark {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Let an unattended agent stop well and come back."""


def build_app(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(
        cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False, callback=_options, rich_markup_mode="markdown"
    )
    known = any(wanted in names for _, _, names in GROUPS)
    for module, panel, names in GROUPS:
        for name in names:
            if name == wanted or not known:
                function = getattr(importlib.import_module(f"safepark_server.cli.{module}"), f"{name}_command")
                settings = {"allow_interspersed_args": name not in _TAKE_A_COMMAND}
                app.command(name, cls=_Command, rich_help_panel=panel, context_settings=settings)(function)
    return app
