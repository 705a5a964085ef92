"""A systemd user unit, so that waiters are watched again after a reboot with no client running."""

import os

from safepark.home import home_folder
from safepark_server.clients.install import this_program


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def user_unit() -> str:
    command = " ".join(_quoted(word.replace("$", "$$")) for word in [*this_program().argv, "watcher"])
    return f"""\
[Unit]
Description=safepark watcher

[Service]
ExecStart={command}
Environment={_quoted(f"SAFEPARK_HOME={home_folder()}")} {_quoted(f"PATH={os.environ.get('PATH', os.defpath)}")}
Restart=always
RestartSec=5
# Agents that the watcher has woken go on when it is replaced.
KillMode=process

[Install]
WantedBy=default.target
"""
