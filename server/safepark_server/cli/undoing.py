"""`safepark undo`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from safepark.checks.guard import require_person
from safepark.control.undo import Proposal, undo_run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.snapshots.undo_git import GitPlan
from safepark.records.report_text import checkpoint_in_words
from safepark.text import counted, name_some, printable, shown, within
from safepark_server.cli.common import RunId, confirm, with_engine
from safepark_server.cli.output import say, warn

_NAMED = 30


@with_engine
async def undo_command(
    engine: Engine,
    run_id: RunId,
    at: Annotated[str, typer.Option(metavar="WHERE", help="`start`, or a checkpoint's number.")] = "start",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> int:
    """Put a run's workspace back: its files, index and branch. Exits 1 if something could not be put back."""

    def ask(proposal: Proposal) -> None:
        lines = [printable(line) for line in _lines_of(proposal)]
        if yes:
            say(*lines)
            return
        try:
            confirm([*lines, "The present state is saved first, so this can be undone."], "Go ahead?")
        except Refusal as refusal:
            say(*lines)
            refusal.next = "Nothing was changed. Run it in one, or pass --yes."
            raise

    person, run_id = await require_person(engine, "undo"), await engine.log.expand("run", run_id)
    proposal, saved_as, not_put_back = await undo_run(engine, run_id, person, at, ask)
    if saved_as is None:
        left_alone = within("Left alone: ", name_some(proposal.plan.left_alone, _NAMED))
        say(*filter(None, [f"Nothing is to put back to {checkpoint_in_words(proposal.target.listed())}.", left_alone]))
        return 0
    if not_put_back:
        warn(f"Not put back: {name_some(not_put_back, _NAMED)}")
    done = "The rest is put back" if not_put_back or proposal.plan.left_alone else "It is put back"
    say(f"{done}. What was there is checkpoint {saved_as}: `safepark undo {run_id} --at {saved_as}` returns to that.")
    return int(bool(not_put_back))


def _lines_of(proposal: Proposal) -> Iterator[str]:
    plan = proposal.plan
    yield f"This puts {proposal.folder} back to {checkpoint_in_words(proposal.target.listed())}."
    if proposal.is_replaced:
        yield "Take care: this does not seem to be the folder, or the clone, that the run worked in."
    for verb, paths in (("change", plan.changed), ("bring back", plan.brought_back), ("remove", plan.removed)):
        yield from (f"  {verb} {path}" for path in paths[:_NAMED])
        if paths[_NAMED:]:
            yield f"  {verb} {counted(len(paths[_NAMED:]), 'more file')}"
    if plan.folders:
        yield f"  put back as they were, or remove, the folders {name_some(plan.folders, 10)}"
    for repository in plan.repositories:
        yield from (f"  {within('in ', repository.prefix, ': ')}{line}" for line in _git_steps(repository))
    for repository in (each for each in plan.repositories if each.commits):
        yield _of_commits(repository)
        yield from (f"  {commit}" for commit in repository.commits[:10])
    later = [*(f"commit {commit}" for each in plan.repositories for commit in each.later), *plan.later]
    if later:
        yield f"This also takes back what came after the run: {name_some(later, 10)}"
    if plan.left_alone:
        yield f"Left alone: {name_some(plan.left_alone, _NAMED)}"


def _git_steps(plan: GitPlan) -> Iterator[str]:
    if plan.is_rebuilt:
        yield "rebuild the git repository"
        return
    if plan.checkout:
        yield f"check out {plan.checkout.now} instead of {plan.checkout.was}"
    for name, moved in plan.refs.items():
        short = shown(name).removeprefix("refs/").replace("heads/", "branch ", 1).replace("tags/", "tag ", 1)
        if moved.was and moved.now:
            yield f"move {short} from {moved.was[:12]} to {moved.now[:12]}"
        else:
            yield f"bring back {short}" if moved.now else f"remove {short}, which had no commit then"
    yield from (f"bring back the stash {each.message!r}" for each in plan.stashes)
    if plan.changes_index:
        yield "put back what was staged, and any merge or rebase as it stood"


def _of_commits(plan: GitPlan) -> str:
    commits = counted(len(plan.commits), "commit") + within(" in ", plan.prefix)
    line = f"{commits} will be kept as {name_some(list(plan.kept))}."
    if plan.pushed:
        line += f" Already pushed: {plan.pushed}. The remote keeps those, and a pull would bring them back."
    return line
