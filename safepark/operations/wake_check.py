"""To tell an agent that it will be woken is a promise, so each part of it is checked before it is made."""

import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from safepark.core.model.run import Run
from safepark.core.rules.routes import has_wakes_left, route_for
from safepark.engine import Engine
from safepark.entry.resume_command import Agent


class WakeCheck(NamedTuple):
    route: str | None
    obstacle: str | None = None
    caveats: Sequence[str] = ()
    is_used_up: bool = False
    is_elsewhere: bool = False  # Another host's settings decide.


def check_wake(engine: Engine, run: Run) -> WakeCheck:
    if not engine.is_host_of(run) and not run.running_loop:
        return WakeCheck(None, is_elsewhere=True)
    route = route_for(run, engine.settings)
    if route and not has_wakes_left(run, engine.settings):
        return WakeCheck(None, is_used_up=True)
    if route == "conversation":
        return _to_conversation(Agent(engine, run))
    if route == "command":
        return WakeCheck(route, _command_obstacle(engine, run))
    return WakeCheck(route)


def _to_conversation(agent: Agent) -> WakeCheck:
    command = agent.continued("")
    if not (agent.is_open and agent.is_interactive):
        return WakeCheck("conversation", command.obstacle, command.caveats)
    by_hook = agent.client.wakes_by_hook and agent.session
    if not (by_hook or (agent.client.wake_open("", "") and command.program)):
        return WakeCheck("conversation", command.obstacle or "this conversation cannot be reached until it is closed")
    if command.obstacle:
        return WakeCheck("conversation", None, [f"That holds only while it stays open, since {command.obstacle}."])
    return WakeCheck("conversation", None, command.caveats)


def _command_obstacle(engine: Engine, run: Run) -> str | None:
    agent, (program, *_) = Agent(engine, run), engine.settings.wake.command or [""]
    if os.sep in program:
        program = os.path.join(run.workspace or engine.home, program)
    if shutil.which(program, path=agent.environment().get("PATH")):
        return agent.obstacle
    return f"the wake command {program} cannot be found"
