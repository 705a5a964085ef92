"""The list of runs. It does without the argument parser, so that a plain `safepark list` can skip loading it."""

import asyncio
from datetime import datetime

from safepark.clock import spell
from safepark.engine import open_engine
from safepark.errors import Refusal
from safepark.records.shapes import RunPage, RunSummary
from safepark.records.views import list_runs
from safepark.text import name_some
from safepark_server.cli.output import print_json, print_table, say, warn


def list_plainly(as_json: bool) -> bool:
    """False on any trouble, which the full command then meets and explains."""

    async def show() -> None:
        async with open_engine() as engine:
            await engine.revive_watcher()
            print_runs(await list_runs(engine), engine.clock.now(), as_json)

    try:
        asyncio.run(show())
    except (Refusal, OSError):
        return False
    return True


def print_runs(page: RunPage, now: datetime, as_json: bool) -> None:
    if as_json:
        print_json(page)
    elif not page["runs"]:
        say("No runs.")
    else:
        runs = sorted(page["runs"], key=lambda run: not run["needs"])
        print_table(("RUN", "STATE", "AGE", "OBJECTIVE", "NEXT"), [_row(run, now) for run in runs])
        if "cursor" in page:
            warn(f"These are the latest {len(runs)}; --limit shows more.")
    if "needs_upgrade" in page:
        warn(f"Upgrade safepark to see the runs that a newer one wrote: {name_some(page['needs_upgrade'])}.")


def _row(run: RunSummary, now: datetime) -> tuple[str, ...]:
    if run["needs"]:
        outlook = run["needs"][0]["command"] or run["needs"][0]["what"]
    elif run["state"] == "finished":
        outlook = f"{run['outcome']}, {run['verdict']}"
    else:
        outlook = f"awaits {run['awaits']}" if run["awaits"] else run["last_progress"] or ""
    age = spell(now - datetime.fromisoformat(run["updated_at"])).split()[0]
    return run["run_id"], "interrupted" if run["interrupted"] else run["state"], age, run["objective"], outlook
