"""Hosts with their own mount, pid and network namespaces: each has a disk, and one wire, to the database."""

import json
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import tomlkit

from harness import SAFEPARK, until
from relay import Relay


class Machine:
    """Its home and workspace have the same paths on every machine, and other files."""

    def __init__(self, world, name, postgres, url, **settings):
        self.folder = world.folder / "machine"
        self.home, self.workspace, self.user_home = (self.folder / each for each in ("home", "project", "user"))
        self.env = world.env | {"HOME": str(self.user_home), "SAFEPARK_HOME": str(self.home)}
        self.cleanup, self._world = world.cleanup, world
        self.folder.mkdir(exist_ok=True)
        wire = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(wire / ".s.PGSQL.5432")), listener.listen()
        self.wire = Relay(self.cleanup, postgres.port, listener)
        self._boot()
        settings |= {"host": name, "database_url": f"postgresql://safepark@/{url.rpartition('/')[2]}?host={wire}"}
        self.sh('cat > "$SAFEPARK_HOME/config.toml"', tomlkit.dumps(world.settings | settings))
        world.last_words.append(lambda: self.sh('tail -n 20 "$SAFEPARK_HOME"/logs/*.log; true'))

    def _boot(self):
        script = 'mount -t tmpfs disk "$0" && cd "$0" && mkdir home project user && ip link set lo up && echo up; '
        script += "while :; do sleep 3600; done"  # the shell stays, to reap orphans
        namespaces = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        first = self._world.spawn([*namespaces, "sh", "-c", script, self.folder])
        if first.stdout.readline() != "up\n":
            pytest.skip("this needs Linux namespaces, as root")
        pid = Path(f"/proc/{first.pid}/task/{first.pid}/children").read_text().strip()
        self._enter = ["nsenter", "--target", pid, "--mount", "--net", "--pid", "env", "-C", str(self.workspace)]

    def sh(self, script, stdin="", status=0):
        done = subprocess.run(
            [*self._enter, "sh", "-c", script], env=self.env, input=stdin, capture_output=True, text=True
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    def safepark(self, arguments, status=0):
        return self.sh(f"{SAFEPARK} {arguments}", status=status)

    def approve(self, request_id):
        self.sh(f"script -qec '{SAFEPARK} approve {request_id}' /dev/null", "y\n")

    def server(self):
        return self._world.server(via=self._enter, **self.env)

    def shown(self, run_id="r"):
        return json.loads(self.safepark(f"show {run_id} --json"))

    def has(self, command):
        return command in self.sh("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '")

    def lines(self, name):
        return self.sh(f'cat "$HOME/{name}" 2>/dev/null; true').splitlines()

    def await_line(self, name, count=1):
        return until(lambda: len(self.lines(name)) >= count)
