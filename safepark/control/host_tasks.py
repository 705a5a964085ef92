"""This module does what other hosts have left to this one. Each host task is safe to repeat."""

from collections.abc import Awaitable, Callable

from safepark.control.decide import pass_on_answer
from safepark.control.retry import retry_run
from safepark.core.log import events
from safepark.core.log.fold import replay
from safepark.core.model.run import HostTask, HostTaskKind, Run
from safepark.engine import Engine
from safepark.entry.checkpoints import save_work
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal, as_refusal
from safepark.home.locks import locked
from safepark.operations.finish import leftovers
from safepark.proof.verdict import judge_again
from safepark.remedies import Remedy
from safepark.text import name_some
from safepark.upkeep.sweep import sweep_run


async def run_host_tasks(engine: Engine, run_id: str) -> None:
    async with locked(engine.home, f"errands-{run_id}"):
        while task := _next_here(engine, run := await engine.log.load(run_id)):
            problem = None
            try:
                await _do(engine, run, task)
            except (Refusal, OSError) as error:
                if as_refusal(error).code in ("store_unavailable", "bad_settings"):
                    raise
                problem = as_refusal(error).message
            async with engine.change(run_id) as draft:
                draft.observe(events.HostTaskDone(kind=task.kind, problem=problem, host=task.host))


def _next_here(engine: Engine, run: Run) -> HostTask | None:
    return next((each for each in run.errands if (each.host or run.host) == engine.host), None)


async def _do(engine: Engine, run: Run, task: HostTask) -> None:
    doings: dict[HostTaskKind, Callable[[], Awaitable[object]]] = {
        "stop": lambda: stop_processes_of(engine, run),
        "sweep": lambda: sweep_run(engine, run.id),
        "save": lambda: save_work(engine, run, "end"),
        "judge": lambda: judge_again(engine, run),
        "retry": lambda: retry_run(engine, run.id, task.by, task.note),
        "answer": lambda: pass_on_answer(engine, run, task.note or ""),
        "list": lambda: _list_leftovers(engine, run),
        "vacate": lambda: _vacate(engine, run.id, task.seq),
    }
    await doings[task.kind]()


async def _list_leftovers(engine: Engine, run: Run) -> None:
    left = await leftovers(engine, run)
    async with engine.change(run.id) as draft:
        draft.observe(events.LeftoversSeen(**left))


async def _vacate(engine: Engine, run_id: str, seq: int) -> None:
    """Which processes are the run's here follows from the run as it stood before it moved."""
    before = replay([each async for each in engine.log.every_event(run_id) if each.seq < seq])
    assert before is not None
    workspace = engine.workspace_of(before)
    stopped = await (workspace.stop(spare_agent=True) if before.awaits_clean_check else workspace.sweep())
    survivors = [each.label for each in stopped if each.survived]
    if survivors:
        raise Refusal("scene_not_clean", f"These would not end: {name_some(survivors, 5)}.", Remedy("look_at_it_again"))
