"""Telling a machine that goes down from a person who stops a program: both send SIGTERM."""

from safepark.host.processes.commands import run_bounded


async def is_shutting_down() -> bool:
    """False where there is no systemd to ask."""
    return (await run_bounded(["systemctl", "is-system-running"], "/", 2)).output.strip() == "stopping"
