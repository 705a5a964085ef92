"""The `safepark` command. What must start quickly skips the argument parser, whose import is slow."""

import gc
import io
import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["hook"] and "--help" not in arguments:
        from safepark_server.hooks.entry import run_hook

        sys.exit(run_hook(arguments[1:]))
    gc.disable()  # importing makes a great many objects, and all of them stay
    if arguments == ["serve"]:
        from safepark_server.protocol.stdio import serve_stdio

        sys.exit(serve_stdio())
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's code page may lack what an agent wrote
        sys.stdout.reconfigure(errors="backslashreplace")
    from safepark_server.cli.app import build_app

    app = build_app(arguments[0] if arguments else None)
    gc.freeze()
    gc.enable()
    app(prog_name="safepark")
