"""The morning after a night is one screen: each task with how it stands, and the command that merges the branch."""

import asyncio
import os
import shlex
from datetime import datetime

from safepark.core.log.effects.night import night_of
from safepark.core.model.night import ListedTask, Night
from safepark.core.model.proof import Verdict
from safepark.core.model.record import Record
from safepark.core.model.run import Run
from safepark.core.model.spending import Spent, total_of
from safepark.core.rules.needs import needs_of
from safepark.core.rules.night import is_due_for_proof, limit_reached, wants_a_turn
from safepark.core.rules.standing import standing_of
from safepark.engine import Engine
from safepark.host.files.git import Git
from safepark.records.document import Quoting, Section
from safepark.records.evidence import evidence_of, in_a_few_words, not_checked
from safepark.records.words import awaited_by, credentials_in, size_of_the_work, standing_in_words
from safepark.text import clip, counted, name_some, within


class Needed(Record):
    action: str
    what: str
    command: str
    target: str


class TaskLine(Record):
    number: int
    run_id: str
    title: str
    text: str
    state: str = "queued"
    standing: str = "queued"
    in_words: str = "not begun"
    verdict: Verdict = "not_proven"
    has_landed: bool = False
    branch: str | None = None  # This has its work: the night's once it has landed, and else its own.
    worktree: str | None = None
    commits: list[str] = []
    shown_by: str = ""
    evidence: list[str] = []
    size: str = ""
    spent: Spent = Spent()
    needs: list[Needed] = []
    outlook: str = ""  # For one that has not landed, this says why not.

    @property
    def facts(self) -> list[str]:
        return list(filter(None, [self.shown_by, self.size, self.spent.describe()]))


class Morning(Record):
    tasks: list[TaskLine]
    merge: str | None  # There is none where nothing has landed, or all of it is merged.
    still_red: list[str]
    still_red_count: int
    not_checked: list[str]
    warnings: list[str]

    @property
    def landed(self) -> list[TaskLine]:
        return [each for each in self.tasks if each.has_landed]

    @property
    def groups(self) -> dict[str, list[TaskLine]]:
        """Those that need a person come first."""
        groups: dict[str, list[TaskLine]] = {"Needs you": [], "Not landed": [], "Still to do": [], "Landed": []}
        for each in self.tasks:
            others = "Not landed" if each.state == "finished" else "Still to do"
            groups["Landed" if each.has_landed else "Needs you" if each.needs else others].append(each)
        return {title: tasks for title, tasks in groups.items() if tasks}


async def morning_of(engine: Engine, run: Run) -> Morning:
    night = night_of(run)
    runs = {each.id: each for each in await engine.log.runs(parent=run.id)}
    for listed in night.tasks:  # Some may be of the night that this one follows.
        for run_id in {listed.run_id, *(each.run_id for each in listed.landings)} - runs.keys():
            runs |= {run_id: await engine.log.load(run_id)} if listed.stage != "queued" else {}
    landed = [runs[done.run_id] for each in night.tasks for done in each.landings]
    latest = max(landed, key=_landed_at, default=None)
    proofs = list(latest.proofs.values()) if latest else []
    red = [
        name for names in ([each.already_red for each in proofs] if latest else night.red.values()) for name in names
    ]
    merge, warnings = await asyncio.to_thread(_of_its_branch, night, engine.is_host_of(run))
    with_credentials = {path for each in landed if each.tally for path in each.tally.with_credentials or ()}
    return Morning(
        tasks=[_line_of(run, each, runs) for each in night.tasks],
        merge=merge if latest else None,
        still_red=red[:50],
        still_red_count=sum(each.counts.get("already_red", 0) for each in proofs) or len(red),
        not_checked=not_checked(proofs, run.done_when) if latest else [],
        warnings=list(filter(None, [credentials_in(sorted(with_credentials)), *warnings])),
    )


def _landed_at(task: Run) -> float:
    return max(seal.at.timestamp() for seal in task.seals.values())


def _of_its_branch(night: Night, is_here: bool) -> tuple[str | None, list[str]]:
    git, merge = Git(night.checkout), f"git merge {shlex.quote(night.branch)}"
    foreign = name_some([each[:12] for each in night.foreign])
    warnings = [within("You let it go on from commits that are not its own, and are not proven: ", foreign, ".")]
    if is_here and night.tip != night.base:
        tip = git.resolve(f"refs/heads/{night.branch}")
        if git.text("merge-base", "--is-ancestor", night.tip, f"refs/heads/{night.base_branch}") is not None:
            return None, list(filter(None, warnings))
        if tip != night.tip:
            now = f"is at {tip[:12]} now" if tip else "is gone"
            warnings.append(f"Its branch {now}. What was proven ends at {night.tip[:12]}.")
            merge = f"git merge {night.tip[:12]}"
    return merge, list(filter(None, warnings))


def _line_of(night_run: Run, listed: ListedTask, runs: dict[str, Run]) -> TaskLine:
    line = TaskLine(number=listed.number, run_id=listed.run_id, title=listed.title, text=listed.text)
    task = runs.get(listed.run_id)
    while task and task.successor in runs:
        task = runs[task.successor or ""]
    if task is None or task.task is None:
        return line
    line.run_id, line.state, line.standing, line.verdict = task.id, task.state, standing_of(task), task.verdict
    line.in_words, line.size = (
        standing_in_words(task, standing_of(task)),
        size_of_the_work(task.tally, with_commits=False),
    )
    line.commits = [each.commit for each in listed.landings]
    line.has_landed = listed.has_landed and task.id == listed.run_id
    stem = f"{night_of(night_run).name}-{listed.number}."
    earlier = [
        bill.spent for run_id, bill in night_run.bills.items() if f"{run_id}.".startswith(stem) and run_id != task.id
    ]
    line.spent, line.needs = total_of([*earlier, task.spent]), [Needed(**each._asdict()) for each in needs_of(task)]
    proofs = list(task.proofs.values())
    if line.has_landed:
        line.branch, line.evidence = night_of(night_run).branch, evidence_of(proofs)
        line.shown_by = in_a_few_words(proofs) or "no test shows the change"
        return line
    has_its_folder = os.path.isdir(task.top or "")
    line.branch = (
        task.task.branch
        if has_its_folder or task.state != "finished" or (task.tally and task.tally.file_count)
        else None
    )
    line.worktree, line.outlook = task.top if has_its_folder else None, _outlook_of(task)
    return line


def _outlook_of(task: Run) -> str:
    if task.state == "finished":
        why = task.verdict_reason if task.outcome == "succeeded" else task.summary
        why = clip(why or "The night's branch was moved as it landed", 300).rstrip(".")
        return f"{why}. To send it back: safepark retry {task.id} --note TEXT"
    if task.left_to:
        return "It goes on when the night does."
    return within("It awaits ", clip("; ".join(awaited_by(task)), 200), ".") or clip(task.progress.latest or "", 200)


def headline_of(morning: Morning, branch: str | None) -> str:
    needy = sum(bool(each.needs) for each in morning.tasks)
    landed = f"{len(morning.landed)} of {counted(len(morning.tasks), 'task')} landed on {branch}"
    return landed + within("; ", needy and f"{needy} need{'s' * (needy == 1)} you") + "."


def still_red_of(morning: Morning) -> str:
    rest = within(" and ", morning.still_red_count - len(morning.still_red[:10]), " more")
    return within("Still red, as when it began: ", ", ".join(morning.still_red[:10]), f"{rest}.")


def sections_of_a_night(morning: Morning, needs: list[str]) -> list[Section]:
    """`needs` are the night's own."""
    groups = {title: list(map(_described, tasks)) for title, tasks in morning.groups.items()}
    merged = "All that has landed is merged." if morning.landed else "Nothing has landed."
    return [
        Section("Needs you", [*needs, *groups.pop("Needs you", [])]),
        *(Section(title, lines) for title, lines in groups.items()),
        Section("Before you merge", [*morning.warnings, still_red_of(morning)]),
        Section("To merge", [morning.merge or merged]),
    ]


def _described(task: TaskLine) -> Quoting:
    where = [each[:8] for each in task.commits] + ([] if task.has_landed else [within("on ", task.branch)])
    facts = "; ".join(filter(None, [task.in_words, *task.facts, *where]))
    line = f"{task.number}. {clip(task.title, 100).rstrip('.')} ({facts})"
    told = [line for each in task.needs for line in (*each.what.splitlines(), within("\u2192 ", each.command))]
    return Quoting(line, list(filter(None, told or [task.outlook])))


def what_follows_for_a_task(night: Run, task: Run, now: datetime) -> str:
    """A person has just decided something for it."""
    if night.loop is None or not wants_a_turn(task, now):
        return ""
    limit = limit_reached(night.loop, night.spent, now)
    is_stopped = not (night.running_loop or night.left_to or limit)
    if is_stopped or (limit and not is_due_for_proof(task)):
        why, way_on = (limit.why, limit.way_on) if limit else (night.loop.ended, night.loop.way_on)
        return f"Its night has stopped. {why} To go on: safepark retry {night.id}{within(' ', way_on)}"
    return f"Night {night.id} goes on with it."
