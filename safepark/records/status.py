"""A run's state in one line, for a supervisor's terminal."""

from safepark.core.model.run import Run
from safepark.core.rules.needs import needs_of
from safepark.text import clip, within


def status_line(run: Run) -> str:
    if run.state == "finished":
        return f"{run.id} is finished ({run.outcome}, {run.verdict})."
    line = f"{run.id} is {run.state}, in attempt {run.attempt}."
    awaited = [each.operation for each in run.waiters.values()]
    if run.live_park:
        line += f" {clip(run.live_park.recovery.blocker.summary, 200).rstrip('.')}."
        awaited = [each.describe() for each in run.live_park.contract.when]
    elif run.loop and run.resume and run.resume.how == "next_round":
        line += within(" Before it: ", run.loop.shortfall)
    if run.loop and run.loop.ended and awaited:
        line, awaited = f"{line} {run.loop.ended}", []
    line += within(" It awaits ", clip("; ".join(awaited), 200), ".")
    return line + "".join(within(" It needs you: ", need.command or need.what) for need in needs_of(run)[:1])
