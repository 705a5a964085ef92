"""The list of runs."""

from datetime import datetime

from safepark.clock import spell
from safepark.records.shapes import RunPage, RunSummary
from safepark.text import name_some
from safepark_server.cli.output import print_json, print_table, say, warn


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
    age = spell(now - datetime.fromisoformat(run["updated_at"])).split()[0]
    state = "interrupted" if run["interrupted"] else run["state"]
    return run["run_id"], state, age, run["objective"], _outlook(run)


def _outlook(run: RunSummary) -> str:
    if run["needs"]:
        return run["needs"][0]["command"] or run["needs"][0]["what"]
    if run["state"] == "finished":
        return f"{run['outcome']}, {run['verdict']}"
    if run["awaits"]:
        return f"awaits {run['awaits']}"
    return run["last_progress"] or ""
