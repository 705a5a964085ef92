"""This module sums up what a run has changed: what a merge would bring, what is not committed, and what was lost."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from safepark.core.model.run import Baseline
from safepark.core.model.scene import ChangeSummary, FileChange
from safepark.host.files.diffstat import CREDENTIAL, TOO_LARGE
from safepark.host.files.git import Git
from safepark.host.files.manifest import Repository
from safepark.host.paths import prefix_in
from safepark.host.snapshots.checkout import first_commit_of
from safepark.host.snapshots.commits import Commits, branches_moved
from safepark.host.snapshots.compare import Contents, Difference, Snapshot, Version, compare, differences, is_work
from safepark.host.snapshots.diff import Budget, Diff, diff_of, is_test
from safepark.host.snapshots.repository import refs_of, stashes_of, state_files
from safepark.text import shown

LISTED = 30  # This many go in the log. The diff has every file.
_DISCARDED = "your uncommitted change is gone"


class Start(NamedTuple):
    at: datetime
    baseline: Baseline | None
    files: Snapshot | None
    pauses: Sequence[tuple[Snapshot, Snapshot]] = ()  # Each has the work as its agent left it, and as it found it.


def sum_up_changes(start: Start, end: Snapshot) -> tuple[ChangeSummary, Diff] | None:
    """Returns None for a plain folder whose start is not known."""
    if end.top is None and start.files is None:
        return None
    basis = "files" if start.files else "commit" if start.baseline else "time"
    changes = ChangeSummary.model_validate({"since": start.at, "basis": basis})
    net = compare(start.files, end, among=is_work) if start.files else {}
    discarded, discarded_later = _discarded(start, end, net)
    changes.discarded_later = sorted(map(shown, discarded_later))[:LISTED] or None
    changes.discarded_later_count = len(discarded_later) or None
    made = {prefix: _commits_in(prefix, repository, start, end) for prefix, repository in end.repositories.items()}
    for prefix in sorted(made):
        _count_from_its_footing(net, prefix, made[prefix], start, end)
    _fill_in_commits(changes, made, end)
    if start.files and start.files.top and end.top:
        git, before = Git(end.git_folder(end.top)), start.files.top
        changes.other_branches = [
            shown(each) for each in branches_moved(git, before.refs, refs_of(git)) if each != end.top.branch
        ][:LISTED]
        changes.has_stashed = bool(discarded) and _has_stashed(git, before)

    merged = {path: difference for each in made.values() for path, difference in each.merged.items()}
    submodules = [change for each in made.values() for change in each.submodules]
    diff = whole = diff_of(net, end.contents)
    if merged or submodules:
        rest = {path: net[path] for path in net.keys() - merged.keys()}
        diff = diff_of(rest | end.against_head(merged.keys() & end.uncommitted.keys()), end.contents)
        diff.committed = diff_of(merged, end.contents)
        _say_where_committed(diff.committed.files, sorted(map(shown, filter(None, made))))
        diff.committed.files[:0] = submodules
        diff.files[:0] = [
            FileChange(path=shown(prefix).rstrip("/"), change="modified", note="a submodule")
            for prefix, is_committed in end.submodules.items()
            if made[prefix].own and not is_committed
        ]
    _fill_in_files(changes, whole, diff, end, set(map(shown, discarded)))
    return changes, diff


def _has_stashed(git: Git, before: Repository) -> bool:
    is_put_aside = any("autostash" in name.lower() for name in state_files(git))
    return is_put_aside or any(each not in before.stashes for each in stashes_of(git))


def _say_where_committed(files: list[FileChange], nested: list[str]) -> None:
    for file in files:
        for prefix in [each for each in nested if file.path.startswith(each)][-1:]:
            file.note = "; ".join(filter(None, [file.note, f"committed in {prefix}, a repository of its own"]))


def _commits_in(prefix: str, repository: Repository, start: Start, end: Snapshot) -> Commits:
    git = Git(end.git_folder(repository))
    earlier = start.files.repositories.get(prefix) if start.files else None
    if prefix:
        base = earlier.head if earlier else (first_commit_of(git.folder) or [None])[0]
    elif start.baseline:
        base = start.baseline.commit
    else:
        before = f"--before={start.at.isoformat(timespec='seconds')}"
        base = git.text("rev-list", "--max-count=1", before, "HEAD") or None
    is_known = base is not None and bool(git.present([base]))  # A new clone in its place may lack it.
    return Commits(git, prefix, base if is_known else None, repository.head, start.at)


def _count_from_its_footing(
    net: dict[str, Difference], prefix: str, made: Commits, start: Start, end: Snapshot
) -> None:
    """What a pull, another branch or a new clone has brought is not the run's work."""
    if start.files is None or (prefix and prefix not in start.files.repositories):
        brought = {path for path in (*net, *end.uncommitted) if path.startswith(prefix)}
        if start.files and made.footing is None:
            return
    elif made.moved_to:
        brought = made.brought
    else:
        return
    own = made.merged.keys() | (brought & end.uncommitted.keys())
    for path in brought | own:
        net.pop(path, None)
    net |= differences(end.in_commit(end.repositories[prefix], made.footing, own), end.versions(own), end.contents)


def _discarded(start: Start, end: Snapshot, net: Mapping[str, Difference]) -> tuple[set[str], set[str]]:
    """Return the files in which the agent has left nothing of a person's change: from before its start, and since."""
    first, later = start.files, [compare(left, found, among=is_work) for left, found in start.pauses]
    if first is None or prefix_in(first.root, end.root):
        return set(), set()
    at_first = first.against_head(set(filter(is_work, net.keys() & first.uncommitted.keys()))) if first.top else {}
    # What a person has changed again in a later pause is held against how the agent had left it then.
    as_left: dict[str, Version | None] = dict(end.versions(set(at_first).union(*later)))
    lost = []
    for edits in reversed([at_first, *later]):
        lost.append({path for path, edit in edits.items() if _is_lost(edit, as_left.get(path), end.contents)})
        as_left |= {path: edit.was for path, edit in edits.items()}
    return lost.pop(), set().union(*lost)


def _is_lost(edit: Difference, now: Version | None, contents: Contents) -> bool:
    def differ(one: Version | None, other: Version | None) -> bool:
        return bool(differences({"": one} if one else {}, {"": other} if other else {}, contents))

    was, edited = edit
    if edited and not edited.is_held:  # That it was not saved was said at the start.
        return False
    if not (differ(was, edited) and differ(edited, now)):
        return False
    if edited is None or now is None:
        return True
    versions = [each for each in (was, edited, now) if each and (each.size or 0) <= Budget().file_bytes]
    lines = {version: set(content.splitlines()) for version, content in contents.of(versions)}
    if edited not in lines or now not in lines:
        return False
    before = lines.get(was, set()) if was else set()
    added, cut = {each for each in lines[edited] - before if each.strip()}, before - lines[edited]
    return added.isdisjoint(lines[now]) if added else bool(cut) and cut <= lines[now]


def _fill_in_commits(changes: ChangeSummary, made: Mapping[str, Commits], end: Snapshot) -> None:
    if end.top:
        top = made[""]
        changes.head, changes.branch = end.top.head, end.top.branch
        changes.base, changes.moved_to = top.base, top.moved_to
        changes.commits_on_other_branches, changes.dropped_commits = top.on_other_branches(), top.dropped()
    own = {commit.id: commit for each in made.values() for commit in each.own}
    changes.commits, changes.commit_count = list(own.values())[:LISTED], len(own)
    changes.unpushed = len(set().union(*(each.unpushed for each in made.values())))
    undone = [path for each in made.values() for path in each.touched - each.merged.keys()]
    changes.only_in_history = sorted(map(shown, undone))[:LISTED]


def _fill_in_files(changes: ChangeSummary, whole: Diff, diff: Diff, end: Snapshot, discarded: set[str]) -> None:
    committed = diff.committed.files if diff.committed else []
    named = {name for each in whole.files for name in (each.path, each.was)}
    files = [*(each for each in committed if each.path not in named), *whole.files]
    discarded -= {each.was for each in files}
    for each in (each for each in diff.files if each.path in discarded):
        each.note = "; ".join(filter(None, [each.note, _DISCARDED]))
    changes.discarded, changes.discarded_count = sorted(discarded)[:LISTED], len(discarded)
    changes.files, changes.file_count = files[:LISTED], len(files)
    changes.insertions = sum(each.insertions or 0 for each in files)
    changes.deletions = sum(each.deletions or 0 for each in files)
    changes.uncompared = sum(TOO_LARGE in (each.note or "") for each in files) or None
    with_credentials = {each.path for each in (*committed, *files) if CREDENTIAL in (each.note or "")}
    changes.with_credentials = sorted(with_credentials)[:LISTED] or None
    tests = [each for each in files if is_test(each.path) or is_test(each.was or "")]
    changes.tests, changes.test_count = sorted(tests, key=_is_new)[:LISTED], len(tests)
    if end.repositories:
        uncommitted = set(map(shown, [*end.uncommitted, *(prefix.rstrip("/") for prefix in end.submodules)]))
        loose = [each for each in diff.files if each.path in uncommitted or each.was in uncommitted]
        changes.not_committed, changes.uncommitted = loose[:LISTED], len(loose)
        changes.committed, changes.committed_count = committed[:LISTED], len(committed)


def _is_new(change: FileChange) -> bool:
    return change.change == "added"
