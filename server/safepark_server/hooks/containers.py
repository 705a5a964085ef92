"""Noting the shell commands that start containers. A command has ended by its agent's next hook."""

import os

from safepark.home.notes import drop_note, read_note, write_note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def note_last_command_ended(home: str, agent: str) -> None:
    running = read_note(home, "starting", agent)
    if running:
        from safepark.home.containers import note_ended

        note_ended(home, agent, running["mark"])
        drop_note(home, "starting", agent)


def note_command(home: str, event: "dict[str, Any]", agent: str) -> None:
    given = event.get("tool_input") or {}
    command = given.get("command")
    if not (isinstance(command, str) and ("docker" in command or "podman" in command)):
        return
    from safepark.home.container_commands import goes_to_the_background, starts_in
    from safepark.home.containers import note_begun

    folder = os.path.join(event.get("cwd") or os.getcwd(), given.get("dir_path") or given.get("workdir") or "")
    starts = list(starts_in(command, folder))
    if not starts:
        return
    mark = note_begun(home, agent, starts)
    if not (given.get("run_in_background") or given.get("is_background") or goes_to_the_background(command)):
        write_note(home, "starting", agent, {"mark": mark})
