"""A report as a pull request says what changed and what shows that it works. How the night went is no part of that."""

import re
import shlex
from contextlib import suppress

from safepark.clients.command import AgentCommand
from safepark.core.model.run import Run
from safepark.records.document import Quoting, Section, to_pull_request
from safepark.records.night import Morning, TaskLine, still_red_of
from safepark.records.report import Report
from safepark.records.report_text import decision_in_words, files_in_words, gates_in_words, verdict_of, warnings_of
from safepark.records.words import size_of_the_work
from safepark.text import clip, counted, name_some, within

_TITLE = 100


def pull_request_of(run: Run, report: Report) -> str:
    if report.morning:
        return _of_a_night(report.morning)
    changes, said = report.changes, report.summary if report.summary_by == "agent" else report.last_words
    opening = [verdict_of(report), within("The agent's summary, as reported: ", said)]
    sections = [
        Section(
            "Before you merge", [*warnings_of(report), *report.contradictions, *(each.what for each in report.needs)]
        ),
        Section("Commits", [each.subject for each in reversed(changes.commits)] if changes else []),
        Section(
            f"Changes: {size_of_the_work(changes, with_commits=False)}",
            files_in_words(changes.files, changes.file_count) if changes else [],
        ),
        Section("Evidence", report.evidence or list(gates_in_words(report))),
        Section("Decisions", [decision_in_words(each) for each in report.decisions]),
        Section("Not checked", report.not_checked),
    ]
    return to_pull_request(_title_of(run, report), list(filter(None, opening)), sections)


def _title_of(run: Run, report: Report) -> str:
    """A run that was given no objective has its command line as one, which says nothing to a reviewer."""
    title, changes = run.objective, report.changes
    if run.supervision and (title == f"Run {run.supervision.command}" or _prompt_in(title)):
        commits = [each.subject for each in reversed(changes.commits)] if changes else []
        files = name_some([each.path for each in changes.files], 3) if changes else ""
        candidates = [*commits[: len(commits) == 1], _prompt_in(title), *commits, within("Change ", files)]
        title = next(filter(None, candidates), "No changes")
    return clip(re.split(r"\n|(?<=\w{3}\.)\s", title.strip())[0].rstrip("."), _TITLE)


def _prompt_in(objective: str) -> str:
    with suppress(ValueError):
        return AgentCommand(shlex.split(objective.removeprefix("Run "))).prompt
    return ""


def _of_a_night(morning: Morning) -> str:
    landed, left = (
        [each for each in morning.tasks if each.commits],
        [each for each in morning.tasks if not each.commits],
    )
    if not landed:
        return to_pull_request("No changes", ["No task has landed."], [])
    title = clip(landed[0].title.rstrip("."), _TITLE - 25) + within(
        ", and ", landed[1:] and counted(len(landed) - 1, "more change")
    )
    proven = sum(each.verdict == "proven" for each in landed)
    opening = (
        "Each commit was tested by itself, on a clean copy, with the project's original tests. "
        f"{proven} of {len(landed)} {'has' if proven == 1 else 'have'} a test that fails without it."
    )
    sections = [
        Section("Before you merge", [*morning.warnings, still_red_of(morning)]),
        Section("Changes", list(map(_change_of, landed))),
        Section("Not in this branch", [each.title for each in left]),
        Section("Not checked", morning.not_checked),
    ]
    return to_pull_request(title, [opening], sections)


def _change_of(task: TaskLine) -> Quoting:
    commits = ", ".join(each[:8] for each in task.commits)
    tests = [each for each in task.evidence if each.startswith(("Fixed", "Added or", "Renamed", "Gone", "Broken"))]
    return Quoting(
        f"{task.title.rstrip('.')} ({commits}).{within(' ', task.shown_by[:1].upper() + task.shown_by[1:], '.')}", tests
    )
