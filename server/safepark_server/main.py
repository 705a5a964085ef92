"""The `safepark` command. Hooks and the stdio server skip the argument parser, whose import they cannot afford."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["hook"] and "--help" not in arguments:
        from safepark_server.hooks.entry import run_hook

        sys.exit(run_hook(arguments[1:]))
    if arguments == ["serve"]:
        from safepark_server.protocol.stdio import serve_stdio

        sys.exit(serve_stdio())
    from safepark_server.cli.app import build_app

    build_app(arguments[0] if arguments else None)(prog_name="safepark")
