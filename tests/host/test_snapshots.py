import hashlib
import os
import random
import shutil
from datetime import timedelta

import pytest

from harness import ok, parking
from safepark.store.layers import LayerReader, LayerWriter
from safepark.upkeep.gc import collect_garbage
from safepark.upkeep.restore import restore_work


def contents(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


def stamps(folder):
    return {
        path: ((each := path.lstat()).st_mtime_ns, each.st_ctime_ns, each.st_size)
        for path in [folder, *folder.rglob("*")]
    }


def everyday(world):
    world.commit({"same": "1", "edited": "1\n", "both": "1", "gone": "1", "unstaged": "1", "run.sh": "#!"})
    world.write({"both": "2", "new": "1"})
    world.git("add", "both", "new")
    world.git("rm", "--cached", "unstaged")
    world.write({"edited": "1\n2\n", "both": "3", "sub/un tracked\n": b"\0\xff", os.fsdecode(b"caf\xe9"): "latin"})
    (world.workspace / "gone").unlink()
    (world.workspace / "run.sh").chmod(0o755)
    (world.workspace / "link").symlink_to("/etc")


def plain(world):
    world.write({"a": "1", "deep/b": "2"})
    os.mkfifo(world.workspace / "pipe")


def unborn(world):
    world.git("init", "-b", "fresh")
    world.write({"staged": "1", "loose": "2"})
    world.git("add", "staged")


def mid_merge(world):
    world.commit({"f": "base\n"})
    world.git("checkout", "-b", "other")
    world.commit({"f": "theirs\n"})
    world.git("checkout", "main")
    world.commit({"f": "ours\n"})
    world.git("merge", "other", check=False)


def linked_worktree(world):
    (main := world.folder / "main").mkdir()
    world.commit({"a": "1", "b": "1"}, main)
    world.git("worktree", "add", "--detach", world.workspace, cwd=main)
    world.write({"a": "2"})


def submodule(world):
    (library := world.folder / "library").mkdir()
    world.commit({"x": "1", "y": "1"}, library)
    world.commit({"a": "1"})
    world.git("submodule", "add", library, "lib")
    world.git("commit", "-m", "add it")
    world.write({"lib/x": "2", "lib/z": "3"})


def split_index(world):
    everyday(world)
    world.git("update-index", "--split-index")


def sparse_index(world):
    world.commit({"near/a": "1", "far/away/b": "1"})
    world.git("sparse-checkout", "set", "--cone", "--sparse-index", "near")
    world.write({"near/a": "2", "near/new": "1"})
    world.git("add", "near/new")


def converted(world):
    world.git("init")
    world.git("config", "filter.rot.clean", "tr a-z n-za-m")
    world.commit({".gitattributes": "*.txt text\n*.rot filter=rot\n", "dos.txt": "a\r\n", "x.rot": "abc"})
    for name in ("dos.txt", "x.rot"):
        os.utime(world.workspace / name, (1, 1))
    world.git("update-index", "--refresh")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arrange", [everyday, plain, unborn, mid_merge, linked_worktree, submodule, split_index, sparse_index, converted]
)
def test_the_work_is_saved_untouched_and_restored_whole(world, arrange):
    arrange(world)
    agent, copy = world.started(), world.folder / "copy"
    watched = [each for each in (world.workspace, world.folder / "main") if each.exists()]
    before = list(map(stamps, watched))
    assert ok(agent.call("park_run", **parking()))["scene"]["verdict"] == "clean"
    world.signal()
    assert ok(agent.call("resume_run"))["drift"] == {"added": [], "modified": [], "removed": []}
    restored = world.do(restore_work, "r", copy)
    assert list(map(stamps, watched)) == before
    assert (restored.missing, restored.notes, contents(copy)) == ([], [], contents(world.workspace))
    for question in (["ls-files", "--stage"], ["rev-parse", "HEAD", "MERGE_HEAD"], ["branch", "--show-current"]):
        assert world.git(*question, cwd=copy, check=False) == world.git(*question, check=False)
    assert world.git("fsck", cwd=copy, check=arrange is not plain).count("missing") == 0


def test_none_of_the_repositorys_programs_run(world):
    world.commit({".gitattributes": "* filter=spy diff=spy\n", "a": "1"})
    spy = world.folder / "spy"
    spy.write_text(f"#!/bin/sh\ntouch {world.folder}/ran; cat\n"), spy.chmod(0o755)
    for key in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge", "diff.spy.textconv", "diff.external"):
        world.git("config", key, spy)
    for hook in ("post-index-change", "reference-transaction"):
        shutil.copy(spy, world.workspace / ".git/hooks" / hook)
    world.write({"a": "2", ".git/index.lock": ""})
    agent = world.started()
    ok(agent.call("park_run", **parking()))
    world.signal()
    ok(agent.call("resume_run"))
    world.do(restore_work, "r", world.folder / "copy")
    assert not (world.folder / "ran").exists()


def test_only_what_git_lacks_is_copied_and_large_files_are_named(world):
    world.configure(snapshot_file_mb=0.1)
    world.commit({"committed": os.urandom(90_000), "edited": "a\nb\n", ".gitignore": "*.log\n"})
    world.git("update-ref", "refs/remotes/origin/main", "HEAD")
    world.write({"edited": "a\nc\nd\n", "huge": (huge := b"x" * 200_000), "build.log": "it failed"})
    ok(world.started().call("park_run", **parking(account={"observed": ["x"], "logs": ["build.log", "absent.log"]})))
    assert sum(each.stat().st_size for each in (world.home / "snapshots").rglob("*") if each.is_file()) < 5000
    text = world.read("park.md")
    for fact in (
        "modified edited (+2 -1)",
        f"Not copied: huge (200000 bytes, sha256 {hashlib.sha256(huge).hexdigest()})",
        "Not copied: absent.log",
    ):
        assert fact in text
    assert "Not copied at the park: huge" in world.cli("restore", "r", "--into", world.folder / "copy").stdout
    assert (world.folder / "copy/build.log").read_text() == "it failed"
    assert "never overwrites" in world.cli("restore", "r", "--into", world.folder / "copy", status=1).stderr


def test_drift_is_by_content(world):
    world.commit({"touched": "1", "sneaky": "1", "gone": "1", "committed later": "1"})
    world.write({"committed later": "2"})
    agent = world.started()
    ok(agent.call("park_run", **parking()))
    was = (world.workspace / "sneaky").stat()
    world.git("checkout", "-b", "other")
    world.git("commit", "-am", "same bytes")
    world.write({"touched": "1", "sneaky": "2", "dir/new": "1"})
    os.utime(world.workspace / "sneaky", ns=(was.st_atime_ns, was.st_mtime_ns))
    (world.workspace / "gone").unlink()
    world.signal()
    drift = ok(agent.call("resume_run"))["drift"]
    assert (drift["added"], drift["modified"], drift["removed"]) == (["dir/new"], ["sneaky"], ["gone"])
    assert (drift["branch"], drift["head"]["now"]) == (
        {"was": "main", "now": "other"},
        world.git("rev-parse", "HEAD").strip(),
    )


def test_committed_files_come_from_a_clone_when_the_workspace_is_gone(world):
    world.commit({"committed": "1"})
    world.write({"loose": "2"})
    world.git("clone", ".", clone := world.folder / "clone")
    world.git("update-ref", "refs/remotes/origin/main", "HEAD")
    ok(world.started().call("park_run", **parking()))
    expected = contents(world.workspace)
    shutil.rmtree(world.workspace)
    assert world.do(restore_work, "r", world.folder / "part").missing == ["committed"]
    world.do(restore_work, "r", world.folder / "whole", clone)
    assert contents(world.folder / "whole") == expected


@pytest.mark.slow
def test_gc_drops_only_what_long_finished_runs_alone_had(either):
    either.write({"shared": "both", "own": "old"})
    ok(either.started("old").call("park_run", **parking(restart={"final": True, "reason": "x"})))
    either.write({"own": "live"})
    ok(either.started("live").call("park_run", **parking()))
    events, month = either.events("old"), timedelta(days=30)
    assert either.do(collect_garbage, month, False).runs == []
    either.later(days=31)
    assert either.do(collect_garbage, month, True).bytes > 0
    assert either.do(restore_work, "old", either.folder / "a").files == 2
    assert either.do(collect_garbage, month, False).runs == ["old"]
    assert "is gone" in either.cli("restore", "old", "--into", either.folder / "b", status=1).stderr
    assert either.do(restore_work, "live", either.folder / "c").files == 2
    assert either.events("old") == events


def test_a_sparse_partial_clone_parks_and_restores(world):
    (origin := world.folder / "origin").mkdir()
    (
        world.commit({".gitattributes": "* text=auto\n", "top": "old", "far/away": "1"}, origin),
        world.commit({"top": "new"}, origin),
    )
    world.git("config", "uploadpack.allowFilter", "true", cwd=origin)
    world.git("clone", "--filter=blob:none", "--sparse", origin.as_uri(), ".")
    ok(world.started().call("park_run", **parking()))
    assert (world.run().park.work.changed, world.run().park.work.not_copied) == (0, [])
    world.do(restore_work, "r", world.folder / "copy")
    assert contents(world.folder / "copy") == contents(world.workspace)


def test_a_repository_that_git_cannot_read_is_saved_as_files(world):
    world.commit({"a": "1"})
    for folder in (world.workspace / ".git/objects").glob("??"):
        shutil.rmtree(folder)
    ok(world.started().call("park_run", **parking()))
    assert "Not copied: the git state" in world.read("park.md")
    assert world.do(restore_work, "r", world.folder / "copy").files == 1


@pytest.mark.parametrize("count", [0, 1, 30_000])
def test_each_layer_reads_back_whole_and_holds_only_what_is_new(count):
    def keep(content):
        stored[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    chance, stored, base, states = random.Random(count), {}, None, {}
    records = [f"copied {chance.randbytes(32).hex()} é {n}/移\udcff\n" for n in range(count)]
    for step in range(6):
        writer = LayerWriter(base)
        for record in records:
            writer.add(record)
        base = writer.finish(b"%d" % step, keep)
        states[base.digests[0]] = (set(records), b"%d" % step)
        records = [*records[3:], f"git {step}"]
    assert {digest: LayerReader(stored.get)(digest)[1:3] for digest in states} == states
    assert max(map(len, list(stored.values())[1:])) < 400
