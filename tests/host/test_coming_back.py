"""Saved means that it comes back: after the checkout is lost, from a fresh clone of its remote."""

import os
import random
import re
import shutil
import stat
import subprocess
import time

import pytest

from harness import PERSON, SIGNAL, ok, parking
from safepark.control.undo import undo_run
from safepark.errors import Refusal
from safepark.records.checkpoints import list_checkpoints
from safepark.upkeep.restore import restore_work

pytestmark = pytest.mark.no_watcher
NAMES = ["a.txt", "b.py", "src/c.py", "src/deep/d.txt", "docs/e f.md", "g.log", "build/h", "i.rot", "caf\u00e9.txt"]
QUESTIONS = [
    ["rev-parse", "HEAD"],
    ["branch", "--show-current"],
    ["for-each-ref", "refs/heads", "refs/tags"],
    ["log", "--all", "--format=%H %T"],
    ["stash", "list", "--format=%gd %H %gs"],
    ["ls-files", "--stage", "-v"],
    ["diff", "--cached", "--name-status"],
    ["remote", "-v"],
    ["sparse-checkout", "list"],
    *(["rev-parse", "--quiet", "--verify", each] for each in ("MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD")),
]


class Day:
    """Everyday steps. One that git refuses in the present state is just not taken."""

    def __init__(self, world, seed):
        self.world, self.chance, self.here, self.number = world, random.Random(seed), world.workspace, 0

    def git(self, *arguments):
        return self.world.git("-c", "core.editor=true", *arguments, cwd=self.here, check=False)

    def name(self):
        return self.chance.choice(NAMES)

    def fresh(self, kind):
        self.number += 1
        return f"{kind}{self.number}"

    def branch_name(self):
        return self.chance.choice(self.git("for-each-ref", "--format=%(refname:short)").split() or ["main"])

    def edit(self):
        (self.here / (name := self.name())).unlink(missing_ok=True)
        ending = self.chance.choice(["\n", "\r\n", "", "\0"])
        self.world.write({name: self.fresh("text") + ending}, self.here)
        os.utime(self.here / name, (self.number, self.number))  # so that the index vouches for it

    def remove(self):
        (self.here / self.name()).unlink(missing_ok=True)

    def odd_file(self):
        place = self.here / self.fresh("odd")
        self.chance.choice(
            [
                lambda: (place / "empty").mkdir(parents=True),
                lambda: place.mkdir(0o700),
                lambda: place.symlink_to("a.txt"),
                lambda: place.touch(0o755),
                lambda: place.write_bytes(b"x" * 300_000),
                lambda: os.mkfifo(place),
            ]
        )()

    def ignore(self):
        with open(self.here / ".gitignore", "a") as rules:
            print(self.chance.choice(["*.log", "build/", "/src/deep", "trees/", "!g.log"]), file=rules)

    def stage(self):
        self.edit()
        self.git(*self.chance.choice([["add", "."], ["add", "-N", "."], ["rm", "--cached", self.name()]]))

    def commit(self):
        self.edit(), self.edit()
        self.git("add", "-A", "--", ".", ":!trees"), self.git("commit", "-m", self.fresh("work"))

    def push(self):
        self.git("push", "origin", "HEAD")

    def branch(self):
        self.git(
            "checkout", *self.chance.choice([["-b", self.fresh("b")], [self.branch_name()], ["--detach", "HEAD~"]])
        )

    def mark(self):
        self.git(*self.chance.choice([["stash", "-u"], ["tag", "-a", self.fresh("v"), "-m", "x"], ["stash"]]))

    def flag(self):
        self.git("update-index", self.chance.choice(["--assume-unchanged", "--skip-worktree"]), self.name())

    def worktree(self):
        place = self.world.workspace / "trees" / self.fresh("w")
        self.git("worktree", "add", place)
        if place.exists() and self.chance.random() < 0.6:
            self.here = place

    def filter(self):
        self.git("config", "filter.rot.clean", "tr a-z n-za-m")
        rule = self.chance.choice(["*.rot filter=rot\n", "*.txt text\n", "*.py filter=rot\n", ""])
        self.world.write({".gitattributes": rule}, self.here)

    def rebase(self):
        side = self.fresh("side")
        self.commit(), self.git("branch", side), self.git("reset", "--keep", "HEAD~"), self.commit()
        self.git(self.chance.choice(["rebase", "rebase", "merge", "cherry-pick"]), side)

    def sparse(self):
        self.git("sparse-checkout", "set", "--cone", "--no-sparse-index", "src")

    def live(self, in_git, steps=14):
        if self.git("config", "index.sparse") == "true\n":
            self.sparse()
        kinds = [self.edit, self.edit, self.remove, self.odd_file, self.ignore]
        if in_git:
            kinds += [self.stage, self.commit, self.commit, self.push, self.branch, self.mark, self.flag]
            kinds += [self.worktree, self.filter, self.rebase, self.sparse]
        for _ in range(steps):
            self.chance.choice(kinds)()
        if in_git and self.chance.random() < 0.2:  # last, since git 2.39 can write broken trees from such an index
            self.git("sparse-checkout", "set", "--cone", "--sparse-index", "src")


def tree_of(folder):
    found = {}
    for path in folder.rglob("*"):
        if ".git" not in path.parts:
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(folder))] = (mode, content)
    return found


def git_states(world, folder):
    states = set()
    for checkout in (each.parent for each in folder.rglob(".git")):
        place, own = checkout.relative_to(folder), world.git("rev-parse", "--git-dir", cwd=checkout).strip()
        for question in QUESTIONS:
            answer = world.git(*question, cwd=checkout, check=False)
            states |= {f"{place}: {' '.join(question)}: {line}" for line in answer.splitlines()}
        states |= {f"{place}: {each.name}: {each.read_bytes()}" for each in (checkout / own).glob("rebase-merge/*")}
    return states


def cloned(world):
    world.git("init", "--bare", remote := world.folder / "remote.git")
    world.commit({name: f"{name}\n" for name in NAMES[:5]})
    world.git("remote", "add", "origin", remote), world.git("push", "-u", "origin", "main")
    return remote


def park(world, run_id="r"):
    return ok(world.started(run_id).call("park_run", **parking(run_id=run_id)))


def lose_and_restore(world, remote=None, run_id="r"):
    shutil.rmtree(world.workspace)
    clone = remote and world.folder / "clone"
    if remote:
        world.git("clone", "--no-local", remote, clone, cwd=world.folder)
    restored = world.do(restore_work, run_id, world.folder / "copy", clone)
    if remote:
        shutil.rmtree(clone)
    assert (restored.missing, restored.notes) == ([], [])
    return world.folder / "copy"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SAFEPARK_TEST_DAYS", 24))))
def test_whatever_does_not_come_back_was_named(world, seed):
    world.configure(snapshot_file_mb=0.25)
    in_git = seed % 6 > 0
    remote = cloned(world) if in_git and seed % 6 > 1 else None
    if in_git and not remote:
        world.git("init")
    day = Day(world, seed)
    if seed % 2:  # the next save builds on this one
        day.live(in_git), park(world, "earlier")
    day.live(in_git)
    files, states = tree_of(world.workspace), git_states(world, world.workspace)
    work = park(world)["work"]
    named = [each.partition(" (")[0].rstrip("/") for each in work.get("not_copied", []) + work.get("left_out", [])]

    copy = lose_and_restore(world, remote)
    back = tree_of(copy)
    lost = [path for path in files if path not in back]
    assert {path: files.get(path) for path in back} == back
    assert [path for path in lost if not any(f"{path}/".startswith(f"{each}/") for each in named)] == []
    too_large = tuple(each.removeprefix("the staged ") for each in named if each.startswith("the staged "))
    assert [line for line in git_states(world, copy) ^ states if not line.endswith(too_large)] == []
    if in_git:
        world.git("fsck", "--full", cwd=copy)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SAFEPARK_TEST_DAYS", 12))))
def test_every_checkpoint_comes_back_in_a_copy_and_in_place(world, seed):
    in_git = seed % 6 > 0
    if in_git:
        cloned(world) if seed % 6 > 1 else world.git("init")
    day, agent, states = Day(world, seed), world.agent(), []
    waiting = {"operation": "ci", "condition": SIGNAL, "on_wake": "go on"}
    for tool, arguments in (
        ("start_run", {"objective": "x"}),
        ("register_waiter", waiting),
        ("finish_run", {"outcome": "failed", "summary": "no"}),
    ):
        day.live(in_git, steps=7)
        states.append((tree_of(world.workspace), git_states(world, world.workspace)))
        ok(agent.call(tool, run_id="r", **arguments))
    works = [each.work for each in world.do(list_checkpoints, world.run())]
    left_out = [[f"{each.partition(' (')[0].rstrip('/')}/" for each in work.left_out or []] for work in works]

    def held(files, number):
        return {path: each for path, each in files.items() if not f"{path}/".startswith(tuple(left_out[number]))}

    for number, (files, git_state) in enumerate(states):
        copy = world.folder / f"copy{number}"
        assert world.do(restore_work, "r", copy, None, str(number)).missing == []
        assert (held(tree_of(copy), number), git_states(world, copy)) == (held(files, number), git_state)

    commits = set(world.git("rev-list", "--all", check=False).split())
    # A worktree that was there before the run is someone else's, and stays as it is.
    theirs = tuple(f"{path}/" for path in states[0][0] if re.fullmatch(r"trees/w\d+", path))
    for number in (day.chance.randrange(2), 3):  # The last is what the first undo has saved.
        try:
            outcome = world.do(undo_run, "r", PERSON, str(number), lambda proposal: None)
        except Refusal as refusal:
            assert "is checked out in" in refusal.message
            return
        files, git_state = states[min(number, 2)]
        wanted = {path: each for path, each in held(files, min(number, 2)).items() if not path.startswith(theirs)}
        wanted |= {path: each for path, each in states[2][0].items() if path.startswith(theirs)}
        after = tree_of(world.workspace)
        assert ({path: after.get(path) for path in wanted}, outcome.not_put_back) == (wanted, [])
        spared = tuple(each.partition(" (")[0] for each in outcome.proposal.plan.left_alone)
        extra = [path for path in after.keys() - wanted.keys() if after[path][1] and not path.startswith(spared)]
        assert [path for path in extra if path in held(states[2][0], 2) and path not in files] == []
        of_the_checkout = [each for each in git_state if not re.search("for-each-ref|log|stash", each)]
        missing = set(of_the_checkout) - git_states(world, world.workspace)
        assert [each for each in missing if not each.replace(":", "/", 1).startswith(theirs)] == []
        assert commits <= set(world.git("rev-list", "--all", "--reflog", check=False).split())
        if outcome.saved_as is None:
            return


@pytest.mark.parametrize("in_git", [False, True])
def test_what_is_ignored_is_named_by_the_widest_folder_that_holds_no_work(world, in_git):
    if in_git:
        world.commit({"a": "1"})
    names = ["new/kept.py", "new/deep/d.txt", "new/x.log", "cache/a/b/1.log", "cache/c/2.log"]
    world.write({".gitignore": "/new/deep\n*.log\n", **dict.fromkeys(names, "1")})
    assert park(world)["work"]["left_out"] == ["cache/ (ignored)", "new/deep/ (ignored)", "new/x.log (ignored)"]


def test_a_rebase_in_progress_goes_on_in_the_copy(world):
    remote = cloned(world)
    world.git("checkout", "-b", "feature")
    world.commit({"a.txt": "mine\n"}), world.commit({"later": "1"})
    world.git("checkout", "main"), world.commit({"a.txt": "theirs\n"})
    world.git("rebase", "main", "feature", check=False)
    assert park(world)["work"]["commits"] == 3
    copy = lose_and_restore(world, remote)
    world.write({"a.txt": "both\n"}, copy), world.git("add", "a.txt", cwd=copy)
    world.git("-c", "core.editor=true", "rebase", "--continue", cwd=copy)
    assert ((copy / "later").read_text(), world.git("branch", "--show-current", cwd=copy)) == ("1", "feature\n")
    world.git("push", "origin", "feature", cwd=copy)


def test_only_new_commits_are_stored_and_pushed_ones_are_not(world):
    def stored():
        return sum(each.stat().st_size for each in (world.home / "snapshots").rglob("*") if each.is_file())

    cloned(world)
    world.commit({"pushed": os.urandom(90_000)}), world.git("push")
    assert "commits" not in park(world, "one")["work"]
    assert stored() < 9000
    for number in (1, 2):
        world.commit({f"own{number}": os.urandom(90_000)})
        assert park(world, f"r{number}")["work"]["commits"] == number
        assert number * 90_000 < stored() < number * 90_000 + 20_000


def test_work_comes_back_after_the_remote_has_dropped_its_branch(world):
    remote = cloned(world)
    world.git("checkout", "-b", "feature"), world.commit({"pushed": "1"}), world.git("push", "origin", "feature")
    world.commit({"own": "1"})
    assert park(world)["work"]["commits"] == 1
    world.git("branch", "-D", "feature", cwd=remote)
    assert world.git("rev-list", "--count", "feature", cwd=lose_and_restore(world, remote)) == "3\n"


def test_a_submodule_that_is_not_checked_out_is_named(world):
    world.commit({"x": "1"}, (library := world.folder / "library").mkdir() or library)
    world.commit({"a": "1"}), world.git("submodule", "add", library, "lib"), world.commit({})
    assert "left_out" not in park(world, "earlier")["work"]
    world.git("submodule", "deinit", "-f", "lib")
    assert park(world)["work"]["left_out"] == ["the commits of submodules that are not checked out: lib"]


def test_commits_that_do_not_fit_are_named(world):
    world.configure(snapshot_total_mb=0.05)
    world.commit({"large": os.urandom(90_000)})
    world.write({"loose": "1"})
    result = park(world)
    assert result["work"]["not_copied"] == [
        "the unpushed commits of HEAD in the workspace (they are past snapshot_total_mb)"
    ]
    assert "not all of the work could be saved" in result["next"]


def test_unpushed_commits_need_the_remotes_history(world):
    remote = cloned(world)
    world.commit({"own": "1"}), park(world), shutil.rmtree(world.workspace)
    said = world.cli("restore", "r", "--into", world.folder / "copy", status=1, cwd=world.folder).stdout
    assert f"--repo names a clone of {remote}" in said
    assert (world.folder / "copy/own").read_text() == "1"


def test_a_file_that_left_lfs_comes_back_as_it_was_on_disk(world, program):
    program("git-lfs")
    world.git("init"), world.git("lfs", "install", "--local"), world.git("lfs", "track", "*.bin")
    world.write({"model.bin": (weights := os.urandom(5000))})
    os.utime(world.workspace / "model.bin", (1, 1))
    world.commit({}), world.git("lfs", "untrack", "*.bin")
    assert any("LFS content" in each for each in park(world)["work"]["left_out"])
    assert (lose_and_restore(world) / "model.bin").read_bytes() == weights


def test_an_empty_git_folder_above_a_plain_one_is_no_damaged_repository(world):
    (world.folder / ".git").mkdir()
    world.write({"a": "1"})
    assert not park(world)["work"].get("not_copied")


@pytest.mark.parametrize("kind", ["plain", "another user's", "damaged index"])
def test_ignore_rules_hold_in_any_folder_and_small_new_files_go_first(world, kind):
    world.configure(snapshot_total_mb=0.1)
    world.write({".gitignore": ".env\n", **{f"node_modules/p{n}/i.js": os.urandom(2000) for n in range(80)}})
    if kind != "plain":
        world.git("init")
    if kind == "damaged index":
        world.write({".git/index": "damaged"})
    if kind == "another user's" and subprocess.run(["chown", "-R", "12345", world.workspace]).returncode:
        pytest.skip("only root can give a folder away")
    if kind == "another user's" and world.git("rev-parse", "--git-dir", check=False):
        pytest.skip("this git opens any user's repository")
    new = {f"src/new{number}.py": "x" * 3000 for number in range(5)}
    world.write({".env": "KEY=very-secret", **new})
    work = park(world)["work"]
    assert (work["left_out"], work["unlisted"] > 0) == ([".env (ignored)"], True)
    trouble = {"plain": "node_modules", "another user's": "dubious ownership", "damaged index": "index file"}
    assert trouble[kind] in work["not_copied"][0]
    copy = lose_and_restore(world)
    assert all((copy / name).exists() for name in new) and not (copy / ".env").exists()


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda content: content[:3], bytes.upper])
@pytest.mark.parametrize("settled", [False, True])
def test_damaged_content_is_stored_again(world, damage, settled):
    world.write({"notes": "the only copy"})
    time.sleep(2.1 * settled)  # a file that old is not read again
    park(world, "earlier")
    (blob,) = (each for each in world.home.glob("snapshots/*/*") if each.read_bytes() == b"the only copy")
    time.sleep(0.02)
    blob.write_bytes(damage(blob.read_bytes()))
    park(world)
    assert (lose_and_restore(world) / "notes").read_text() == "the only copy"


def test_a_file_that_changes_behind_its_times_is_read_again(world):
    world.write({"notes": "one"})
    was = (world.workspace / "notes").stat()
    time.sleep(2.1)
    park(world, "earlier")
    world.write({"notes": "two"})
    os.utime(world.workspace / "notes", ns=(was.st_atime_ns, was.st_mtime_ns))
    park(world)
    assert (lose_and_restore(world) / "notes").read_text() == "two"


def test_a_remotes_credential_is_not_saved(world):
    world.commit({"a": "1"})
    world.git("remote", "add", "origin", "https://me:very-secret@git.example.invalid/r.git")
    assert park(world)["work"]["left_out"] == ["the git settings remote.origin.url (its credential)"]
    assert (
        world.git("remote", "get-url", "origin", cwd=lose_and_restore(world)) == "https://git.example.invalid/r.git\n"
    )


def test_the_diff_counts_lines_that_look_like_headers(world):
    world.commit({"schema.sql": "-- old\nsame\n", "dos.txt": "a\nb\n"})
    world.write({"schema.sql": "same\n++ new\ndiff --git a/0 b/0\n", "dos.txt": "a\r\nc\r\n", "empty": ""})
    park(world)
    counts = {each.path: (each.insertions, each.deletions) for each in world.run().park.work.diffstat}
    assert counts == {"schema.sql": (2, 1), "dos.txt": (1, 1), "empty": (0, 0)}
