"""Processes that carry a run's tag but are not its work: safepark's own, shared daemons, other MCP servers."""

import os
import re

from safepark import markers
from safepark.host.processes.table import Process, ProcessTable

_OWN_MODULES = {"safepark.watcher": "watcher", "safepark.supervision": "run"}
_OWN_COMMANDS = ("serve", "watcher", "wait", "hook", "run", "exec", "inbox")
# Each hands its environment on to jobs that the user starts through it later.
_SHARED_NAME = re.compile(
    r"tmux.*|screen|zellij|sshd.*|ssh-agent|gpg-agent|dbus-daemon|watchman|sccache|adb|bazel.*|buck2?d?"
    r"|code(-server|-insiders)?|codium|cursor|zed.*|sublime_text|idea|pycharm|gnome-terminal.*"
    # Containers are stopped through their engine, and some of its helpers serve them all.
    r"|conmon|slirp4netns|pasta.*|rootlessport.*|aardvark-dns|fuse-overlayfs|podman pause",
    re.IGNORECASE,
)
_SHARED_COMMAND = re.compile(
    r"^ssh: .*\[mux\]|^\S*emacs\S* .*--(bg-|fg-)?daemon|^\S*java .*(Gradle|KotlinCompile)Daemon|catatonit -P$"
    r"|^\S*cline\S* --cline-hub-daemon"
)
_PRIVATE_TMUX = re.compile(r"\S*tmux\S*(?: -[2CDlNuv]+| -[cfT] \S+)* -[2CDlNuv]*[LS] ?(?!(?:\S*/)?default(?: |$))\S")
# Not cmd, through which MCP servers are often started.
_SHELLS = ("sh", "bash", "dash", "zsh", "fish", "powershell", "pwsh")


def _program_of(process: Process) -> str:
    return process.name.lower().removesuffix(".exe")


def _is_shell(process: Process) -> bool:
    return _program_of(process) in _SHELLS


def own_role(process: Process) -> str | None:
    """`serve`, `watcher`, `keeper` and so on, for a process of safepark itself."""
    argv = process.argv[:8]
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        if word.endswith(os.path.join("safepark", "supervision", "keeper.py")):
            return "keeper"
        if word in _OWN_MODULES:
            return _OWN_MODULES[word]
        if (
            os.path.basename(word).lower() in ("safepark", "safepark.exe", "safepark_server")
            and following in _OWN_COMMANDS
        ):
            return following
    return None


def is_wait_shell(process: Process) -> bool:
    """The shell around a background `safepark wait`: its exit is what wakes the agent."""
    return _is_shell(process) and bool(re.search(r"safepark wait \S", " ".join(process.argv)))


def is_idle_shell(process: Process) -> bool:
    return _is_shell(process) and all(word.startswith("-") for word in process.argv[1:])


def is_shared_daemon(process: Process) -> bool:
    if _PRIVATE_TMUX.match(" ".join(process.argv)):  # the user's own `tmux` does not lead to its socket
        return False
    return bool(_SHARED_NAME.fullmatch(_program_of(process)) or _SHARED_COMMAND.search(" ".join(process.argv)))


def speaks_stdio(table: ProcessTable, process: Process) -> bool:
    """Whether a client's child is wired like an MCP server. A shell job reads from nothing, or a terminal."""
    is_shell, given = _is_shell(process), table.markers(process.pid)
    if is_idle_shell(process) or (is_shell and not given.keys().isdisjoint(markers.CLIENT_PID)):
        return False
    source, sink = table.stream(process.pid, 0), table.stream(process.pid, 1)
    if not source:  # descriptors cannot be seen here, and a job's shell may have replaced itself with its command
        inherited = table.markers(process.parent)
        return not is_shell and all(given.get(name) in (None, inherited.get(name)) for name in markers.ONLY_IN_JOBS)
    piped = all(each.startswith(("pipe:", "socket:")) for each in (source, sink))
    return piped and source != table.stream(process.parent, 0)
