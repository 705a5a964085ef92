from typing import Any, Literal, cast

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.log.states import WORKING, wrong_state
from safepark.core.model.run import Park, Run
from safepark.core.model.scene import SavedWork, Scene
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.operations.park import ParkCall, park_run
from safepark.operations.wake_check import WakeCheck
from safepark.records.uris import run_uri
from safepark.text import name_some
from safepark_tools.arguments import OnAnyRun
from safepark_tools.inputs import AccountInput, BlockerInput, KeptJobInput, RestartInput, StepInput
from safepark_tools.results import ParkResult, SceneView, WorkView, about
from safepark_tools.schema import ASK_FOR_IT
from safepark_tools.tool import Tool
from safepark_tools.waking import describe_wake

_SHOWN = 30


class Arguments(OnAnyRun):
    blocker: BlockerInput | None = Field(None, description="Unless already given to evaluate_recovery.")
    recovery: list[StepInput] = Field(
        [], max_length=20, description="replan, reauthorize, reroute, in that order; unless already evaluated."
    )
    account: AccountInput | None = Field(
        None, description="For a reader who never saw this chat.", json_schema_extra=ASK_FOR_IT
    )
    restart: RestartInput | None = Field(None, json_schema_extra=ASK_FOR_IT)
    outcome: Literal["blocked", "failed", "timed_out"] = Field(
        "blocked", description="Of this attempt. Default blocked."
    )
    keep_running: list[KeptJobInput] = Field([], max_length=50, description="Jobs that are meant to survive the park.")
    quiet_seconds: float = Field(0, ge=0, le=600, description="Only lengthens the quiet window.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> ParkResult:
    call = ParkCall(
        given.account,
        given.restart,
        given.blocker,
        given.recovery,
        given.outcome,
        given.keep_running,
        given.quiet_seconds,
    )
    return park_result(*await park_run(await given.target(engine, caller), call))


def park_result(run: Run, wake: WakeCheck) -> ParkResult:
    """Raises `scene_not_clean` for a park that is decided but not complete."""
    park = run.park
    if park is None or run.state in WORKING or run.outcome == "aborted":  # someone moved it on meanwhile
        raise wrong_state(run)
    next_call = "Do no more work on this run. Tell the user what the park record needs from them, and end your turn."
    result = about(ParkResult, run, next_call) | {
        "park_uri": run_uri(run.id, "park"),
        "scene": _scene_view(run, park),
        "wake": describe_wake(run, wake),
    }
    if park.work:
        result["work"] = _work_view(park.work)
    if park.recovery.request_id:
        result["request_id"] = park.recovery.request_id
    if run.state == "stopping":
        raise _not_clean(park, result)
    if run.state == "finished":
        result["next"] = "The run has ended in a Safe Stop. Tell the user why, and stop."
        result["wake"] = {"autonomous": False, "route": "none"}
        result["outcome"] = run.outcome
        result["verdict"] = run.verdict
    perhaps = [
        f"{each.label} ({each.command})" for each in (park.scene.reported if park.scene else []) if each.may_be_own
    ]
    if perhaps:
        result["next"] += (
            f" Still running, and perhaps yours: {name_some(perhaps, 3)}. If you started it, stop it first; if not, "
            "leave it and mention it."
        )
    if park.work and park.work.not_copied:
        result["next"] += " Say that not all of the work could be saved: see work.not_copied."
    return result


def _work_view(work: SavedWork) -> WorkView:
    left_out = work.left_out or []
    told = {
        "commits": work.commits,
        "not_copied": work.not_copied[:_SHOWN],
        "left_out": left_out[:_SHOWN],
        "unlisted": (work.unlisted or 0) + len(work.not_copied[_SHOWN:]) + len(left_out[_SHOWN:]),
    }
    return cast(
        WorkView, {"files": work.files, "changed": work.changed} | {name: each for name, each in told.items() if each}
    )


def _scene_view(run: Run, park: Park) -> SceneView:
    scene = park.scene or Scene(verdict="unverified", reason=f"only host {run.host} can look")
    view: dict[str, Any] = {"remaining": []}
    for name, value in scene.model_dump(exclude={"kept_processes", "kept_jobs"}, exclude_none=True).items():
        if isinstance(value, list):
            value = value[:_SHOWN]
        if value:
            view[name] = value
    view["stopped"] = [each.model_dump(exclude={"is_running"}, exclude_none=True) for each in park.stopped[:_SHOWN]]
    return cast(SceneView, view)


def _not_clean(park: Park, result: ParkResult) -> Refusal:
    found = result["scene"].get("reason")
    if park.scene:
        found = name_some([each.describe() for each in park.scene.remaining])
    return Refusal(
        "scene_not_clean",
        f"The decision and account are saved, but the scene is not shown clean: {found}.",
        "Take no more work. Stop that if you started it; if it must survive, name it in "
        "`keep_running`; otherwise tell the user. Then repeat park_run. The watcher also keeps trying.",
        **{name: value for name, value in result.items() if name not in ("ok", "next", "wake")},
    )


TOOL = Tool(
    "park_run",
    "Park the run",
    "Stop safely when you are blocked, instead of exceeding your mandate or going quiet. First weigh recovery in "
    "order: replan (another route), reauthorize (a person changes the mandate; for an authority blocker use outcome "
    "pending with `request`), reroute (another capability). A viable step refuses the park. The server then stops "
    "the run's processes, saves the work, proves the workspace still and watches the restart condition. "
    "If you are only waiting for something, use register_waiter.",
    Arguments,
    run,
    main=True,
    destructive=True,
    open_world=True,
)
