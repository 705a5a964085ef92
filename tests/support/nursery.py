"""Forks real servers and watchers that SIGKILL themselves at a chosen step. Forking spares each the imports.

A step is the moment before or after a commit, a signal, a file's rename or a process's launch.
"""

import asyncio
import importlib
import itertools
import json
import os
import signal
import socket
import sys
import threading
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from safepark.core.model.record import Record
from safepark.host.processes.identity import identify
from safepark_server.wire import StdioClient, WireError


class Nursery:
    def __init__(self, world):
        self.world = world
        self.listener = world.cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=64))
        world.spawn([sys.executable, __file__, self.listener.fileno()], pass_fds=[self.listener.fileno()])

    def fork(self, role, step=None, seconds=None, real_watcher=False):
        connection = socket.create_connection(self.listener.getsockname())
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(json.dumps([role, step, seconds, real_watcher]).ljust(100).encode())
        return Child(connection, int(connection.recv(10, socket.MSG_WAITALL)))


class Child(StdioClient):
    def __init__(self, connection, pid):
        self.connection, self.identity = connection, identify(pid) or "gone/0/0"
        self._ids, self._name, self.notifications = itertools.count(1), "test", []
        self.process = SimpleNamespace(
            stdin=connection.makefile("wb"), stdout=connection.makefile("rb"), kill=self.kill
        )

    def kill(self):
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)  # a server leaves when its input ends

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.kill()
        for each in (self.process.stdin, self.process.stdout, self.connection):
            with suppress(OSError):
                each.close()

    def send(self, message):
        with suppress(OSError):
            super().send(message)

    def receive(self):
        try:
            return json.loads(self.process.stdout.readline())
        except (ValueError, OSError):
            raise WireError("killed") from None


def arm(fatal_step, seconds):
    from safepark.host.processes import commands, stopping
    from safepark.store.postgres import Postgres
    from safepark.store.sqlite import Sqlite

    steps = itertools.count(1)

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def step():
        if (number := next(steps)) == fatal_step:
            die()
        if number == 1 and seconds is not None:
            threading.Timer(seconds, die).start()

    def around(function):
        return lambda *arguments: (step(), function(*arguments), step())[1]

    def around_commit(transaction):
        @asynccontextmanager
        async def stepped(*arguments):
            async with transaction(*arguments) as inner:
                yield inner
                step()
            step()

        return stepped

    for database in (Sqlite, Postgres):
        database.transaction = around_commit(database.transaction)
    for owner, name in ((stopping, "signal_process"), (os, "replace"), (commands.PausedLaunch, "go")):
        setattr(owner, name, around(getattr(owner, name)))


def main():
    import mcp.server.stdio  # noqa: F401

    import safepark_server.protocol.server  # noqa: F401
    from safepark.host.watcher_launch import Launcher
    from safepark.watcher.daemon import run_daemon
    from safepark_server.protocol.stdio import serve_stdio

    for module in ("filelock", "cryptography.hazmat.primitives.serialization", "safepark.host.processes.procfs"):
        importlib.import_module(module)
    models = [Record]
    while models:  # or every child would build its own validators
        (model := models.pop()).model_rebuild()
        models += model.__subclasses__()

    listener = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            break
        connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    role, fatal_step, seconds, real_watcher = json.loads(connection.recv(100, socket.MSG_WAITALL))
    connection.sendall(b"%10d" % os.getpid())
    if not real_watcher:
        Launcher.ensure = lambda _: None
    arm(fatal_step, seconds)
    if role == "watcher":
        asyncio.run(run_daemon(stay=True))
    for descriptor in (0, 1):
        os.dup2(connection.fileno(), descriptor)
    os._exit(serve_stdio())


if __name__ == "__main__":
    main()
