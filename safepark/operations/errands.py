"""Doing what other hosts have left to this one. Each errand is safe to repeat."""

from safepark.core import events
from safepark.core.model import Errand, Run
from safepark.engine import Engine
from safepark.errors import Refusal, as_refusal
from safepark.locks import locked
from safepark.operations.endings import save_work
from safepark.operations.park import stop_processes_of
from safepark.operations.retry import retry_run
from safepark.operations.sweep import sweep_run
from safepark.operations.verdict import renew_verdict


async def run_errands(engine: Engine, run_id: str) -> None:
    async with locked(engine.home, f"errands-{run_id}"):
        while (run := await engine.log.load(run_id)).errands and run.host == engine.host:
            errand, problem = run.errands[0], None
            try:
                await _do(engine, run, errand)
            except (Refusal, OSError) as error:
                if as_refusal(error).code in ("store_unavailable", "bad_settings"):
                    raise
                problem = as_refusal(error).message
            async with engine.change(run_id) as draft:
                draft.observe(events.ErrandDone(kind=errand.kind, problem=problem))


async def _do(engine: Engine, run: Run, errand: Errand) -> None:
    match errand.kind:
        case "stop":
            await stop_processes_of(engine, run)
        case "sweep":
            await sweep_run(engine, run.id)
        case "save":
            await save_work(engine, run)
        case "judge":
            await renew_verdict(engine, run)
        case "retry":
            await retry_run(engine, run.id, errand.by, errand.note)
