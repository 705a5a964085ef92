"""`safepark undo`. tests/host/test_coming_back.py also takes it through random days."""

import os
import re
import shutil
import signal
import time

import pytest

from harness import SAFEPARK, ok, parking, until
from hook_events import Talk

pytestmark = pytest.mark.no_watcher


@pytest.fixture
def world(world):
    world.commit({"a": "1\n", "b": "1\n", ".gitignore": ".env\nbuild/\n"})
    world.git("config", "user.name", "test"), world.git("config", "user.email", "test@example.invalid")
    return world


def night(world, script, cwd=None):
    world.cli("run", "--id", "r", "--", "sh", "-ec", script, cwd=cwd)


def state(world):
    files = {
        str(each.relative_to(world.workspace)): each.read_bytes()
        for each in world.workspace.rglob("*")
        if each.is_file() and ".git" not in each.parts
    }
    questions = (["status", "--short", "--branch"], ["rev-parse", "HEAD"], ["ls-files", "--stage"], ["stash", "list"])
    return files, [world.git(*each) for each in questions]


@pytest.mark.slow
def test_it_shows_asks_puts_back_and_can_be_undone(either):
    world = either
    world.write({"a": "stashed\n"}), world.git("stash"), world.git("branch", "idea")
    world.write({"a": "staged\n"}), world.git("add", "a"), world.write({"a": "edited\n", "notes": "mine"})
    evening = state(world)
    night(world, "git reset --hard; git clean -fd; git stash clear; git branch -D idea; git mv b c; git commit -m c")
    morning, tip = state(world), world.git("rev-parse", "HEAD").strip()
    shown = world.cli("undo", "r", answer="n", status=1).stderr
    for line in ("change a", "bring back notes", "remove c", "move branch main", "bring back branch idea", "the stash"):
        assert line in shown
    assert "pass --yes" in world.cli("undo", "r", stdin="y\n", status=1).stderr
    assert "for a person" in world.cli("undo", "r", "--yes", status=1, SAFEPARK_RUN="r").stderr
    assert state(world) == morning
    assert "`safepark undo r --at 2` returns" in world.cli("undo", "r", answer="y").stdout
    assert state(world) == evening and world.git("branch", "--list", "idea")
    assert "Nothing is to put back" in world.cli("undo", "r").stdout
    world.git("reflog", "expire", "--expire=now", "--all"), world.git("gc", "--prune=now")
    assert world.git("for-each-ref", "--contains", tip, "--format=%(refname)") == f"refs/safepark/undone/{tip[:12]}\n"
    world.cli("undo", "r", "--at", "2", "--yes")
    assert (state(world)[0], state(world)[1][:3]) == (morning[0], morning[1][:3])
    assert world.run().tally.commit_count == 1


def test_it_says_that_commits_were_pushed_and_leaves_other_branches_where_they_are(world):
    world.git("init", "--bare", remote := world.folder / "remote.git"), world.git("remote", "add", "origin", remote)
    world.git("branch", "mine")
    night(
        world,
        "git checkout -b night; echo 2 > a; git commit -am 1; git push origin night; echo 3 > a; git commit -am 2",
    )
    world.git("checkout", "mine"), world.commit({"later": "1"})
    branches = world.git("for-each-ref", "refs/heads", "refs/remotes")
    world.git("checkout", "night")
    assert "2 commits will be kept" in (said := world.cli("undo", "r", "--yes").stdout) and "Already pushed: 1." in said
    assert (world.git("branch", "--show-current"), world.git("for-each-ref", "refs/heads", "refs/remotes")) == (
        "main\n",
        branches,
    )


def test_it_leaves_alone_what_no_checkpoint_holds(world):
    world.configure(snapshot_file_mb=0.01)
    world.write({".env": "KEY", "build/old": "1", "large": bytes(20_000)})
    script = ": > .gitignore; echo 2 > build/new; echo >> large; head -c 20000 /dev/zero > a; echo 2 > b"
    night(world, f"{script}; git init -q clone; echo 1 > clone/own")
    files = state(world)[0]
    said = world.cli("undo", "r", "--yes").stdout
    assert state(world)[0] == files | {"b": b"1\n", ".gitignore": b".env\nbuild/\n"}
    for named in (
        ".env (it was ignored then)",
        "a (it was past the size limits",
        "clone/ (a repository that came later)",
    ):
        assert named in said


def test_a_file_that_the_night_has_ignored_is_saved_before_it_is_put_back(world):
    night(world, "git rm -q --cached a; echo a >> .gitignore; echo hidden > a")
    world.write({"a": "the person's"})
    world.cli("undo", "r", "--yes")
    assert world.git("status", "--short") == ""
    world.cli("undo", "r", "--at", "2", "--yes")
    assert (world.workspace / "a").read_text() == "the person's"


def test_it_writes_through_no_link_and_over_nothing_that_is_not_saved(world):
    world.commit({"src/main.py": "1", "out": "1"})
    (outside := world.folder / "outside").mkdir()
    night(
        world, "rm -r src out; ln -s ../outside src; echo src >> .gitignore; mkdir -p out/build; echo 1 > out/build/x"
    )
    said = world.cli("undo", "r", "--yes", status=1).stderr
    assert "src/main.py (a link is in its way)" in said and "out (something that is not saved" in said
    assert os.listdir(outside) == [] and (world.workspace / "out/build/x").exists()


@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git",
        "git reset --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git checkout -b side HEAD~; echo 3 > a; git commit -am side; git rebase main || :",
        "cd ..; rm -rf project/* project/.git project/.gitignore",
    ],
)
def test_it_mends_what_the_night_did_to_git_itself(world, damage):
    world.commit({"a": "2\n", "sub/c": "1"}), world.write({"b": "mine"})
    evening = state(world)
    night(world, f"cd ..; {damage}", cwd=world.workspace / "sub")
    world.cli("undo", "r", "--yes")
    assert state(world) == evening and "rebase" not in world.git("status")
    world.git("fsck")


def test_it_runs_none_of_the_repositorys_programs(world):
    night(world, "echo '* filter=spy' > .git/info/attributes; echo 2 > a; git commit -am night")
    (spy := world.folder / "spy").write_text(f"#!/bin/sh\ntouch {world.folder}/ran; cat\n"), spy.chmod(0o755)
    for key in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge"):
        world.git("config", key, spy)
    for hook in ("post-index-change", "reference-transaction", "post-checkout"):
        shutil.copy(spy, world.workspace / ".git/hooks" / hook)
    world.cli("undo", "r", "--yes")
    assert not (world.folder / "ran").exists()


@pytest.mark.slow
def test_it_refuses_while_an_agent_is_at_work_there(world):
    night(world, "echo 2 > a; mkdir sub")
    other = world.spawn([SAFEPARK, "run", "--id", "other", "--", "sleep", "300"], cwd=world.workspace / "sub")
    until(lambda: world.processes("keeper.py"))
    assert "run other is at work" in world.cli("undo", "r", "--yes", status=1).stderr
    world.cli("park", "other"), other.wait()
    talk = Talk(world)
    assert "A claude-code agent" in world.cli("undo", "r", "--yes", status=1).stderr
    assert (world.workspace / "a").read_text() == "2\n"
    talk.hook("SessionEnd")
    world.cli("undo", "r", "--yes")


def test_an_agent_that_comes_back_is_told_of_the_undo(world):
    agent = world.started()
    world.write({"a": "2"}), ok(agent.call("park_run", **parking()))
    world.cli("undo", "r", "--yes"), world.signal()
    assert ok(agent.call("resume_run"))["drift"]["modified"] == ["a"]


def test_it_refuses_a_branch_that_another_worktree_has(world):
    night(world, "git checkout -b night; git worktree add ../other main; echo 2 > a")
    assert "Branch main is checked out in" in world.cli("undo", "r", "--yes", status=1).stderr
    assert (world.workspace / "a").read_text() == "2\n"


@pytest.mark.slow
def test_killed_halfway_it_loses_nothing_and_can_be_run_again(world):
    names = [f"d{number % 30}/f{number}" for number in range(900)]
    world.commit(dict.fromkeys(names, "evening"))
    evening = state(world)
    night(world, "for f in d*/f*; do echo night > $f; done; git commit -qam night; echo loose > b")
    morning = state(world)
    undo = world.spawn([SAFEPARK, "undo", "r", "--yes"])
    while all((world.workspace / name).read_text() != "evening" for name in names[::30]):
        time.sleep(0.001)
    undo.send_signal(signal.SIGKILL)
    assert undo.wait() == -signal.SIGKILL
    assert "--at 2` returns" in world.cli("undo", "r", "--yes").stdout and state(world) == evening
    world.cli("undo", "r", "--at", "2", "--yes")
    assert state(world) == morning


def test_it_says_what_came_after_the_run_and_takes_back_each_branch_that_the_night_moved(world):
    world.git("branch", "dev")
    evening = world.git("rev-parse", "main", "dev")
    night(world, "git checkout dev; echo 2 > a; git commit -am night; git checkout main")
    assert "committed on other branches: dev" in world.cli("report", "r").stdout
    world.write({"b": "2"}), world.git("commit", "-am", "my own"), world.write({"notes": "1"})
    morning = world.git("rev-parse", "main", "dev")
    assert re.search(r"came after the run: commit \w+ my own, b, notes\n", world.cli("undo", "r", "--yes").stdout)
    assert world.git("rev-parse", "main", "dev") == evening
    world.cli("undo", "r", "--at", "2", "--yes")
    assert world.git("rev-parse", "main", "dev") == morning


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_persons_worktree_within_the_checkout_is_not_the_runs_work(world, is_deleted):
    world.git("worktree", "add", mine := world.workspace / "build/mine")
    world.write({"a": "mine"}, mine), time.sleep(0.02)
    agent = world.started()
    shutil.rmtree(mine) if is_deleted else world.commit({"b": "later"}, mine)
    world.write({"a": "2"}), ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    assert ([each.path for each in world.run().tally.files], world.run().tally.commit_count) == (["a"], 0)
    world.cli("undo", "r", "--yes")
    assert [(mine / name).read_text() for name in "ab"] == ["mine", "1\n" if is_deleted else "later"]
    assert world.git("status", "--short", cwd=mine) == " M a\n" * is_deleted


def test_what_counts_as_ignored_follows_the_rules_of_the_time_and_a_second_undo_does_nothing(world):
    (
        world.write({"src/.env": "1", ".venv/.gitignore": "*\n", ".venv/python": "1"}),
        (world.workspace / "link").symlink_to("a"),
    )
    script = "echo 1 > src/new; echo deps >> .gitignore; mkdir deps; echo 1 > deps/x; git add -f .venv"
    night(world, f"{script}; rm link; mkdir -p link/empty")
    world.cli("undo", "r", "--yes")
    assert {"src/.env", ".venv/python", "deps/x", "link"} == state(world)[0].keys() - {
        "a",
        "b",
        ".gitignore",
        ".venv/.gitignore",
    }
    assert "Nothing is to put back" in world.cli("undo", "r", "--yes").stdout
