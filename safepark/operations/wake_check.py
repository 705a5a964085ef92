"""Whether safepark will wake a run's agent. That is a promise, so each part of it is looked at."""

import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from safepark.core.model.run import Run
from safepark.core.rules.routes import has_wakes_left, route_for
from safepark.engine import Engine
from safepark.entry.resume_command import is_interactive, is_open, plan_comeback, wake_environment
from safepark.home.notes import read_note


class WakeCheck(NamedTuple):
    route: str | None
    obstacle: str | None = None
    caveats: Sequence[str] = ()


def check_wake(engine: Engine, run: Run) -> WakeCheck:
    route = route_for(run, engine.settings)
    if route is None or not has_wakes_left(run, engine.settings):
        return WakeCheck(None)
    if route == "conversation":
        return _to_conversation(engine, run)
    if route == "command":
        return WakeCheck(route, _command_obstacle(engine, run))
    return WakeCheck(route)


def _to_conversation(engine: Engine, run: Run) -> WakeCheck:
    conversation = run.conversation
    assert conversation is not None
    comeback = plan_comeback(engine, run, wake_environment(engine, run))
    if not (is_open(engine, conversation) and is_interactive(engine, run, conversation)):
        return WakeCheck("conversation", comeback.obstacle, comeback.caveats())
    client = comeback.client
    by_hook = client.wakes_by_hook and read_note(str(engine.home), "session", conversation.id)
    if not (by_hook or (client.wake_open(conversation.id, "") and comeback.program)):
        return WakeCheck("conversation", comeback.obstacle or "this conversation cannot be reached until it is closed")
    if comeback.obstacle:
        return WakeCheck("conversation", None, [f"That holds only while it stays open, since {comeback.obstacle}."])
    return WakeCheck("conversation", None, comeback.caveats())


def _command_obstacle(engine: Engine, run: Run) -> str | None:
    program, *_ = engine.settings.wake.command or [""]
    if os.sep in program:
        program = os.path.join(run.workspace or engine.home, program)
    if shutil.which(program, path=wake_environment(engine, run).get("PATH")):
        return None
    return f"the wake command {program} cannot be found"
