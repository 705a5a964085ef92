"""Most of a short command's time goes to imports, so the tests fork such commands from a process that has done them.

Each is still a process of its own, with its own environment and streams. But it does not look like `safepark` from
outside, so a command whose process matters, such as `run` or `hook`, is always started anew.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

COMMANDS = {"list", "show", "report", "trace", "verify", "restore", "signal", "install", "uninstall", "token", "key"}
COMMANDS |= {"approve", "deny", "answer", "release", "dismiss", "approvals", "fork", "backup", "gc", "rebuild", "bind"}


def start():
    multiprocessing.set_forkserver_preload([__name__])
    with mock.patch.dict(
        os.environ, {"PYTHONPATH": str(Path(__file__).parent), "SAFEPARK_TEST_PRELOAD": "1"}, clear=True
    ):
        forkserver.ensure_running()


def run(argv, env, cwd, terminal=None, input=""):
    """`terminal` is the name of one to read from, in place of `input`."""
    with tempfile.TemporaryDirectory() as folder:
        given, output, errors = (Path(folder, name) for name in ("in", "out", "err"))
        given.write_text(input)
        streams = [terminal or given, output, errors]
        process = multiprocessing.get_context("forkserver").Process(target=_become, args=(argv, env, cwd, streams))
        process.start()
        process.join(120)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(argv, 120)
        return subprocess.CompletedProcess(argv, process.exitcode, output.read_text(), errors.read_text())


def _become(argv, env, cwd, streams):
    from safepark_server.main import main

    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, (os.O_WRONLY | os.O_CREAT if descriptor else os.O_RDONLY) | os.O_NOCTTY), descriptor)
    sys.argv, sys.stdin = argv, open(0)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    main()


if "SAFEPARK_TEST_PRELOAD" in os.environ:
    import safepark.host.local_workspace  # noqa: F401
    import safepark_server.cli.advice  # noqa: F401
    from safepark.core.model.record import Record
    from safepark.settings import Settings
    from safepark_server.cli.app import build_app

    build_app()
    models = [Record, Settings]
    while models:  # Otherwise every child would build its own validators.
        (model := models.pop()).model_rebuild()
        models += model.__subclasses__()
