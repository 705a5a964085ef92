"""Telling an agent whether it will be woken."""

import shlex

from safepark.core.model import Run
from safepark.core.routes import route_for, will_wake
from safepark.settings import Settings
from safepark_tools.results import WakeView


def describe_route(run: Run, settings: Settings) -> WakeView:
    route = route_for(run, settings)
    if route and will_wake(run, settings):
        return {"autonomous": True, "route": route, "note": "safepark will wake you. End your turn; do not poll."}
    why = "It has used up its wakes" if route else "No wake route is configured"
    return {
        "autonomous": False,
        "route": "none",
        "note": f"{why}, so this run will not wake by itself. Call wait_for_run, or start `safepark wait "
        f"{shlex.quote(run.id)}` as a background job. Otherwise tell the user: a person must run that command "
        "and then have an agent call resume_run.",
    }
