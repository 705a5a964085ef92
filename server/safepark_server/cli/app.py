"""Putting the command line together."""

import importlib
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from safepark import __version__

# A command's function has its name, with `_command` after it.
_MODULES = {
    "night": ("night",),
    "serving": ("serve", "inbox", "token", "watcher", "demo"),
    "reporting": ("report",),
    "looking": ("list", "show", "trace", "wait"),
    "deciding": ("approve", "deny", "answer", "release", "hand", "approvals"),
    "operating": ("tell", "signal", "park", "abort", "dismiss", "fork"),
    "jobs": ("exec", "run", "retry", "sweep"),
    "proving": ("prove",),
    "sealing": ("seal", "verify", "bind", "key", "trust"),
    "undoing": ("undo",),
    "upkeep": ("restore", "backup", "gc", "rebuild"),
    "setup": ("install", "uninstall", "doctor", "hook"),
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
# This is the order of the help and of the manual.
PANELS = {
    "A night and its morning": ("night", "report", "inbox", "answer", "approve", "deny", "retry", "tell", "abort"),
    "Setting up": ("doctor", "demo", "install", "uninstall"),
    "Single runs": ("run", "prove", "list", "show", "trace", "undo", "restore", "dismiss"),
    "Parks and waits": ("park", "release", "signal", "wait", "exec", "sweep", "fork", "approvals"),
    "Seals": ("seal", "verify", "bind", "key", "trust"),
    "Servers and upkeep": ("serve", "token", "hand", "watcher", "hook", "backup", "gc", "rebuild"),
}
_HOW_TO_NAME_A_CLIENT = "Put the client after `--`, as in: safepark night TODO.md -- claude --allowedTools Bash"
_TAKE_A_COMMAND = ("exec", "run")


def _plainly(parameters: list[Any]) -> list[Any]:
    """Typer would show a flag as taking a `<bool>`."""
    for each in parameters:
        if getattr(each, "is_flag", False):
            each.metavar = ""
    return parameters


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lacks_a_client = self.name == "night" and "--" not in args
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer does not export the class of its usage errors.
            if lacks_a_client and hasattr(error, "format_message"):
                error.format_message = partial(str, f"{error.format_message()}\n{_HOW_TO_NAME_A_CLIENT}")
            raise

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
    """Leave an agent a list and a budget, and wake to a branch whose every commit has passed your tests.

    ```
    safepark night TODO.md --max-cost 20 -- claude --allowedTools Bash Edit
    safepark report    # in the morning: what has landed, and what needs you
    ```
    """


def build_app(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(
        cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False, callback=_options, rich_markup_mode="markdown"
    )
    for panel, names in PANELS.items():
        for name in names:
            if name == wanted or wanted not in _MODULE_OF:
                module = importlib.import_module(f"safepark_server.cli.{_MODULE_OF[name]}")
                settings = {"allow_interspersed_args": name not in _TAKE_A_COMMAND}
                add = app.command(name, cls=_Command, rich_help_panel=panel, context_settings=settings)
                add(getattr(module, f"{name}_command"))
    return app
