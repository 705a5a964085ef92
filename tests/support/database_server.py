"""A real PostgreSQL on loopback, which the tests and benchmarks start and restart themselves."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_programs():
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1]).parent if found[-1] else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __enter__(self):
        self.programs, self.port = find_programs(), free_port()
        self.folder = tempfile.mkdtemp(prefix="safepark-postgres-")
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-D", "data", "-U", "safepark", "--auth=trust", "--no-sync", "-E", "UTF8")
        rules = Path(self.folder, "data/pg_hba.conf")
        rules.write_text("host all +tenants 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        self.start()
        self.sql(f"postgresql://safepark@127.0.0.1:{self.port}/postgres", "CREATE ROLE tenants")  # they need a password
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 300"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def crash(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self, *options):
        name = f"db{secrets.token_hex(6)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "safepark", *options, name)
        return f"postgresql://safepark@127.0.0.1:{self.port}/{name}"

    def sql(self, url, statements):
        """As the database's owner."""
        command = [self.programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", statements, url]
        return subprocess.run(command, env={}, check=True, capture_output=True, text=True).stdout.strip()

    def _run(self, program, *arguments):
        subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            user=self.user,
            env={},
            check=True,
            stdout=subprocess.DEVNULL,
        )
