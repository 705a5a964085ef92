"""The list of runs."""

from collections import defaultdict
from datetime import datetime

from safepark.clock import spell
from safepark.records.shapes import RunPage, RunSummary
from safepark.records.words import repository_name
from safepark.text import name_some, within
from safepark_server.cli.output import print_json, print_table, say, warn


def print_runs(page: RunPage, now: datetime, as_json: bool) -> None:
    if as_json:
        print_json(page)
    elif not page["runs"]:
        say("No runs.")
    else:
        runs = _as_a_tree(page["runs"])
        print_table(("RUN", "STATE", "AGE", "OBJECTIVE", "NEXT"), [_row(run, depth, now) for run, depth in runs])
        if "cursor" in page:
            total, needy = (
                within(" of ", page.get("total")),
                within("; ", page.get("needing_a_person"), " need a person"),
            )
            warn(f"These are {len(runs)}{total} runs{needy}. --limit shows more, and --search finds one.")
    if "needs_upgrade" in page:
        warn(f"Upgrade safepark to see the runs that a newer one wrote: {name_some(page['needs_upgrade'])}.")


def _as_a_tree(runs: list[RunSummary]) -> list[tuple[RunSummary, int]]:
    """Each with its depth. Families in which someone needs a person come first."""
    listed, children = {run["run_id"] for run in runs}, defaultdict(list)
    for run in runs:
        children[run["parent"] if run["parent"] in listed else None].append(run)

    def below(parent: str | None, depth: int) -> list[tuple[RunSummary, int]]:
        families = [[(run, depth), *below(run["run_id"], depth + 1)] for run in children[parent]]
        families.sort(key=lambda family: not any(run["needs"] for run, _ in family))
        return [member for family in families for member in family]

    return below(None, 0)


def _row(run: RunSummary, depth: int, now: datetime) -> tuple[str, ...]:
    age = spell(now - datetime.fromisoformat(run["updated_at"])).split()[0]
    state = "interrupted" if run["interrupted"] else run["state"]
    branch = "└" + "─" * (depth - 1) + " " if depth else ""
    return (
        branch + run["run_id"],
        state,
        age,
        within("[", repository_name(run["repository"]), "] ") + run["objective"],
        _outlook(run),
    )


def _outlook(run: RunSummary) -> str:
    if run["needs"] and run["needs"][0]["action"] == "dismiss":
        return f"{run['outcome']}, {run['verdict']}: {run['needs'][0]['command']}"
    if run["needs"]:
        return run["needs"][0]["command"] or run["needs"][0]["what"]
    if run["pending"]:
        return run["pending"][0]
    if run["state"] == "finished":
        return f"{run['outcome']}, {run['verdict']}"
    if run["awaits"]:
        return f"awaits {run['awaits']}"
    return run["last_progress"] or ""
