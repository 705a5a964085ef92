"""A run keeps every state of its work, and knows where that work is."""

import json
import os
import re
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from harness import ISOLATED, PERSON, SAFEPARK, SIGNAL, ok, parking, refused, until
from hook_events import Talk
from safepark.control.fork import fork_run
from safepark.upkeep.audit import verify_log
from safepark.upkeep.gc import collect_garbage
from safepark.upkeep.restore import restore_work
from stand_in import StandIn

GATES = {"tests": {"command": ["test", "-e", "whole"]}}
CLAUDE = ["claude", "-p", "migrate"]
WAIT = {"operation": "ci", "condition": SIGNAL, "on_wake": "go on"}
WHOLE = ("shell", "touch whole")


@pytest.fixture
def world(world):
    world.configure(gates=GATES)
    world.commit({"a": "1\n"})
    world.git("config", "user.name", "test"), world.git("config", "user.email", "test@example.invalid")
    return world


def loop(command, *options, run_id="r"):
    command = ["sh", "-c", command] if isinstance(command, str) else command
    return ["run", "--id", run_id, "--until-done", "--gate", "tests", *options, "--", *command]


def report(world, run_id="r"):
    return json.loads(world.cli("report", run_id, "--json", cwd=world.folder).stdout)


def restored(world, at, run_id="r"):
    folder = world.folder / f"{run_id}-at-{at}"
    assert world.do(restore_work, run_id, folder, None, at and str(at)).missing == []
    return folder


def stops(world, state, run_id="r"):
    return until(
        lambda: (run := world.do(lambda engine: engine.log.find(run_id))) and run.state == state and run.left_as
    )


def stored(world, shelf="snapshots"):
    return sum(each.stat().st_size for each in (world.home / shelf).rglob("*") if each.is_file())


@pytest.mark.slow
def test_what_the_agent_discards_comes_back_and_so_does_each_round(either):
    world = either
    world.write({"a": "1\nmine\n", "notes": "mine\n"})
    rounds = (
        "if test -e ../second; then rm draft; touch whole; else git reset --hard; git clean -fd; echo 1 > draft; fi"
    )
    world.cli(*loop(f"{rounds}; touch ../second"))
    told = report(world)
    assert [(each["number"], each["occasion"], each["files_changed"]) for each in told["checkpoints"]] == [
        *((0, "start", None), (1, "round", 3), (2, "round", 2), (3, "end", 0))
    ]
    assert (told["verdict"], told["changes"]["discarded"]) == ("proven", ["a", "notes"])
    assert "discarded your uncommitted changes to a, notes" in world.cli("report").stdout
    world.cli("restore", "r", "--at", "start", "--into", start := world.folder / "start")
    assert world.git("status", "--short", cwd=start) == " M a\n?? notes\n"
    assert [(restored(world, at) / "draft").exists() for at in (1, 2, None)] == [True, False, False]
    assert "checkpoints 0 to 3" in world.cli("restore", "r", "--at", "9", "--into", "x", status=1).stderr
    assert "--at: give `start`" in world.cli("restore", "r", "--at", "-1", "--into", "x", status=1).stderr
    assert world.do(verify_log).problems == []


@pytest.mark.no_watcher
def test_an_unattended_conversation_is_saved_as_it_begins_and_gc_drops_that_if_no_run_follows(either):
    either.write({"notes": "mine"})
    talk = Talk(either)
    talk.shell("git clean -fd")
    assert ok(talk.call("park_run", **parking(objective="x")))["state"] == "parked"
    (run,) = either.do(lambda engine: engine.log.runs())
    if "database_url" in either.settings:
        shutil.rmtree(either.home / "snapshots")
    assert (restored(either, "start", run.id) / "notes").read_text() == "mine"

    either.write({"notes": "of no run"})
    event = {"hook_event_name": "SessionStart", "session_id": "other", "cwd": str(either.workspace)}
    either.cli("hook", "--client", "claude-code", stdin=json.dumps(event))
    next(either.home.glob("conversations/other.session")).unlink()

    def is_kept():
        return any(each.read_bytes() == b"of no run" for each in either.home.glob("snapshots/??/*"))

    either.do(collect_garbage, timedelta(days=30), False)
    assert is_kept()
    either.later(days=31), either.do(collect_garbage, timedelta(days=30), False)
    shutil.rmtree(either.folder / f"{run.id}-at-start")
    assert not is_kept() and (restored(either, "start", run.id) / "notes").exists()


def test_what_the_limits_leave_out_is_named_at_the_start(world):
    world.configure(snapshot_file_mb=0.01)
    world.write({"data.bin": bytes(20_000)})
    said = "Its start is saved without data.bin (20000 bytes)"
    assert said in ok(world.agent().call("start_run", objective="x"))["next"]
    assert said in world.cli("run", "--", "true").stderr


@pytest.mark.slow
def test_a_run_in_a_subfolder_has_the_whole_repository_and_those_nested_in_it(world):
    world.commit({"pkg/api/main.py": "1\n", "shared/auth.py": "1\n", ".gitignore": "vendor/\n"})
    (nested := world.workspace / "pkg/api/vendor/lib").mkdir(parents=True)
    world.commit({"lib.py": "1\n"}, nested)
    commit = "git -c user.name=a -c user.email=a@example.invalid commit -qam more"
    script = f"echo 2 > ../../shared/auth.py; cd vendor/lib; echo x >> lib.py; {commit}"
    world.cli(*loop(script, "--max-attempts", "5"), cwd=world.workspace / "pkg/api", status=75)
    changes = report(world)["changes"]
    assert [(each["path"], each["insertions"]) for each in changes["files"]] == [
        *(("shared/auth.py", 1), ("pkg/api/vendor/lib/lib.py", 5))
    ]
    assert (changes["commit_count"], changes["commits"][0]["repository"]) == (5, "pkg/api/vendor/lib/")
    copy = restored(world, None)
    assert world.git("status", "--short", cwd=copy) == " M shared/auth.py\n"
    assert world.git("rev-list", "--count", "HEAD", cwd=copy / "pkg/api/vendor/lib") == "6\n"


@pytest.mark.no_watcher
@pytest.mark.parametrize("why", ["it is the home folder", "it ignores the workspace", "it is outside the roots"])
def test_a_repository_above_the_workspace_is_left_out_where_it_is_not_the_runs(world, why):
    world.write({"secret": "1", "sub/own": "1", ".gitignore": "sub/\n" * ("ignores" in why)})
    agent, folder = world.agent(), str(world.workspace / "sub")
    if "home" in why:
        os.environ["HOME"] = str(world.workspace)
    if "roots" in why:
        agent.caller.roots = [folder]
    ok(agent.call("start_run", run_id="r", objective="x", workspace=folder))
    assert os.listdir(restored(world, "start")) == ["own"]


@pytest.mark.slow
def test_a_change_while_it_waits_is_saved_and_told_in_the_wake_itself(world):
    client = StandIn(world, [("register_waiter", WAIT)], [("shell", "git checkout a; touch whole")])
    supervisor = world.spawn([SAFEPARK, *loop(CLAUDE)])
    stops(world, "waiting"), world.write({"a": "mine\n"}), world.cli("signal", "r", "go")
    assert supervisor.wait() == 0
    assert "| Modified (1): a" in client.launches[1]["arguments"][-1]
    assert [each["occasion"] for each in report(world)["checkpoints"]] == ["start", "wait", "resume", "round", "end"]
    assert (restored(world, 2) / "a").read_text() == "mine\n"
    assert "discarded what was changed in a while it was stopped" in world.cli("report", "r").stdout


@pytest.mark.slow
def test_a_plain_retry_is_told_of_a_change_and_the_agent_is_not_blamed_for_the_persons_own(world):
    world.write({"notes": "mine\n"})
    client = StandIn(world, [("park_run", parking())], [("shell", "echo more >> a")])
    world.cli("run", "--id", "r", "--", *CLAUDE, status=75)
    world.write({"a": "mine\n"}), (world.workspace / "notes").unlink(), world.cli("retry", "r")
    until(lambda: world.run().state == "finished")
    assert "| Modified (1): a\n| Removed (1): notes" in Path(client.launches[1]["env"]["SAFEPARK_BRIEF"]).read_text()
    assert "discarded" not in world.cli("report", "r").stdout


@pytest.mark.slow
def test_a_commit_on_a_detached_head_is_no_switch(world):
    world.git("checkout", "--detach")
    world.cli(*loop("test -e b && touch whole; :", "--max-attempts", "1"), status=75)
    world.commit({"b": ""}), world.cli("retry", "r")
    until(lambda: world.run().outcome == "succeeded")


@pytest.mark.slow
@pytest.mark.parametrize("made", [[], ["one", "two"]])
def test_no_gate_runs_in_the_main_checkout_for_a_client_that_was_to_work_in_a_worktree(world, made):
    world.write({"whole": "only the main checkout passes"})
    (program := world.folder / "bin/claude").parent.mkdir(exist_ok=True)
    program.write_text("#!/bin/sh\n" + "".join(f"git worktree add --quiet ../{each}\n" for each in made))
    program.chmod(0o755)
    world.cli(*loop([program, "-p", "migrate", "-w"]), status=75)
    assert ("several new worktrees" if made else "has left none") in world.show()["needs"][0]["what"]
    assert not world.run().seals


@pytest.mark.slow
def test_an_ignored_repository_that_is_made_anew_in_each_round_is_no_progress(world):
    world.commit({".gitignore": "tmp/\n"})
    world.cli(
        *loop("rm -rf tmp; git init -q tmp/$$; git init -q tmp/same; echo $$ | tee tmp/$$/a tmp/same/a"), status=75
    )
    assert world.run().loop.rounds == 3


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["waiting", "parked"])
@pytest.mark.parametrize("goes_back", [True, False])
def test_a_switch_of_branch_needs_the_person_before_any_launch(world, stop, goes_back):
    world.commit({"whole": ""}), world.git("checkout", "-b", "feature"), world.git("rm", "whole"), world.commit({})
    stopping = ("register_waiter", WAIT) if stop == "waiting" else ("park_run", parking())
    client = StandIn(world, [("shell", "echo 2 > b; git add b; git commit -m b"), stopping], [WHOLE])
    supervisor = world.spawn([SAFEPARK, *loop(CLAUDE)])
    stops(world, stop), until(lambda: world.run().loop.rounds)
    world.git("checkout", "main"), world.cli("signal", "r", "go")
    assert (supervisor.wait(), len(client.launches)) == (75, 1)
    told = report(world)
    assert "was on feature when its agent stopped, and is on main now" in told["needs"][0]["what"]
    assert (told["branch"], told["changes"]["commit_count"]) == ("feature", 1)
    if goes_back:
        world.git("checkout", "feature")
    world.cli("retry", "r")
    until(lambda: world.run().state == "finished")
    assert ("branch moved from feature to main" in client.launches[1]["arguments"][-1]) is not goes_back


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
def test_a_retry_does_not_go_on_in_another_branch_that_the_person_has_not_heard_of(world, is_detached):
    world.commit({"a": "2"}), world.git("checkout", "--detach" if is_detached else "main")
    world.cli(*loop("test -e ../mended && touch whole; :", "--max-attempts", "1"), status=75)
    world.git("checkout", *(["HEAD~"] if is_detached else ["-b", "mine"])), (world.folder / "mended").touch()
    assert "when its agent stopped, and is on" in world.cli("retry", "r", status=1).stderr
    world.cli("retry", "r")
    until(lambda: world.run().verdict == "proven")


@pytest.mark.slow
@pytest.mark.parametrize("has_work", [True, False])
def test_a_replaced_folder_needs_the_person_unless_it_has_the_same_work(world, has_work):
    client = StandIn(world, [("shell", "echo 2 > a" if has_work else ":"), ("park_run", parking())], [WHOLE])
    supervisor = world.spawn([SAFEPARK, *loop(CLAUDE)])
    stops(world, "parked"), until(lambda: world.run().loop.rounds)
    world.workspace.rename(old := world.folder / "old"), world.git("clone", old, world.workspace, cwd=world.folder)
    world.cli("signal", "r", "go")
    assert supervisor.wait() == 75 * has_work and not (old / "whole").exists()
    if has_work:
        assert "replaced by another folder" in world.show()["needs"][0]["what"] and len(client.launches) == 1


@pytest.mark.slow
@pytest.mark.parametrize("change", ["an edit", "a switch"])
def test_the_watcher_too_looks_at_the_workspace_before_it_wakes(world, change):
    world.configure(wake={"conversation": True})
    own_switch = ("shell", "git checkout -b own; touch half")
    client = StandIn(world, [("register_waiter", WAIT | {"objective": "x"}), own_switch, ("hook", "Stop")], [])
    world.spawn(CLAUDE).wait()
    (run,) = world.do(lambda engine: engine.log.runs())
    world.write({"a": "mine\n"}) if change == "an edit" else world.git("checkout", "main")
    world.cli("signal", run.id, "go")
    if change == "an edit":
        assert until(lambda: client.launches[1:])[0]["arguments"][-1].endswith("instruction.\n| Modified (1): a")
    else:
        assert "is on main now" in until(lambda: world.show(run.id)["needs"])[0]["what"] and not client.launches[1:]


@pytest.mark.slow
@pytest.mark.parametrize("hooks", [True, False])
@pytest.mark.parametrize("option", [["--worktree", "x"], ["-w"]])
def test_the_run_follows_its_client_into_a_worktree(world, hooks, option):
    world.write({"whole": "only the main checkout passes"})
    first = [("shell", "echo 2 > a; git commit -am half")]
    client = StandIn(world, first, [WHOLE])
    world.cli(*loop([*CLAUDE, *option]), **({} if hooks else {"NO_HOOKS": "1"}))
    run, (tree,) = world.run(), (world.workspace / ".claude/worktrees").iterdir()
    assert (run.verdict, run.workspace, [each["cwd"] for each in client.launches]) == (
        "proven",
        str(tree),
        [str(tree)] * 2,
    )
    changes = report(world)["changes"]
    assert ([each["path"] for each in changes["files"]], changes["commit_count"]) == (["a", "whole"], 1)
    world.cli("undo", "r", "--yes")
    assert (world.git("status", "--short", cwd=tree), (tree / "a").read_text()) == ("", "1\n")
    assert (world.workspace / "whole").exists()
    world.write({"later": ""})
    back = re.search(r"--at (\d+)", world.cli("undo", "r", "--at", "0", "--yes").stdout)[1]
    world.cli("undo", "r", "--at", back, "--yes")
    assert [(each / "later").exists() for each in (world.workspace, tree)] == [True, False]


@pytest.mark.no_watcher
@pytest.mark.parametrize("has_worked_here", [False, True])
def test_a_conversation_that_goes_into_a_worktree_takes_its_untouched_run_along(world, has_worked_here):
    talk = Talk(world).started()
    world.git("worktree", "add", tree := world.workspace / ".claude/worktrees/x")
    world.write({"whole": ""}, tree), world.write({"b": ""} if has_worked_here else {})
    talk.cwd = tree
    talk.hook("PreToolUse", tool_name="mcp__safepark__seal_artifact")
    assert talk.call("seal_artifact", path=".", gate="tests")["ok"] is not has_worked_here
    assert world.run().workspace == str(world.workspace if has_worked_here else tree)


@pytest.mark.no_watcher
def test_a_later_worktree_does_not_make_a_change_to_protected_files_the_start(world):
    world.configure(gates={"tests": {"command": ["true"], "protect": ["a"]}})
    talk = Talk(world).started()
    world.git("checkout", "-b", "gutted"), world.commit({"a": ""}), world.git("checkout", "main")
    world.git("worktree", "add", tree := world.folder / "tree", "gutted")
    talk.cwd = tree
    talk.hook("PreToolUse", tool_name="mcp__safepark__seal_artifact")
    assert ok(talk.call("seal_artifact", path=".", gate="tests"))["protected"]["changed"] == ["a"]


@pytest.mark.slow
def test_a_second_loop_in_the_same_checkout_is_refused(world):
    world.commit({"sub/b": ""}), world.git("worktree", "add", world.folder / "other")
    world.cli(*loop(":", "--max-attempts", "1", run_id="ended"), status=75)
    world.spawn([SAFEPARK, *loop("sleep 300")])
    until(lambda: world.processes("sleep 300") and world.do(lambda engine: engine.log.find("r")))
    for folder in (world.workspace, world.workspace / "sub"):
        assert "Run r already has a loop" in world.cli(*loop("touch ran", run_id="two"), cwd=folder, status=1).stderr
    assert "Run r already has a loop" in world.cli("retry", "ended", status=1).stderr
    world.cli(*loop("touch whole", run_id="two"), cwd=world.folder / "other")


@pytest.mark.slow
@pytest.mark.parametrize("finishes", [True, False])
def test_neither_an_editors_swap_file_nor_its_own_piped_output_is_work(world, finishes):
    world.python("swap = open('.a.swp', 'w')")
    command = [SAFEPARK, *loop("echo tried" + "; touch whole" * finishes)]
    world.spawn(["sh", "-c", '"$@" 2>&1 | grep --line-buffered . | cat > night.log', "sh", *command]).wait()
    run = world.run()
    if finishes:
        assert (run.verdict, [each.path for each in run.tally.files]) == ("proven", ["whole"])
    else:
        assert (run.loop.rounds, run.park.scene.verdict) == (3, "clean")


@pytest.mark.no_watcher
@pytest.mark.parametrize("name", ["scratch", "deep/scratch"])
def test_a_scratch_file_that_comes_and_goes_is_no_clean_scene(world, name):
    world.configure(quiet_seconds=1), world.write({"deep/b": ""})
    agent = world.started()
    blink = f"while True:\n os.symlink('x', {name!r}); os.unlink({name!r}); time.sleep(0.05)"
    world.python(f"threading.Thread(target=exec, args=({blink!r}, globals())).start()")
    refused(agent.call("park_run", **parking()), "scene_not_clean", "quiet window")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["loop", "plain", "before the start"])
def test_work_that_does_not_fit_on_the_disk_is_said_not_to_be_saved(world, command):
    if not ISOLATED or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", world.home]).returncode:
        pytest.skip("needs the right to mount, which tests/isolated gives")
    world.cleanup.callback(subprocess.run, ["umount", "--lazy", world.home]), world.configure()
    script = "echo >> ../rounds; head -c 6000000 /dev/urandom > whole"
    if command == "before the start":
        world.write({"large": os.urandom(6_000_000)})
        assert "No space left on device. So nothing was started" in world.cli(*loop(script), status=1).stderr
        return
    arguments = loop(script) if command == "loop" else ["run", "--id", "r", "--", "sh", "-c", script]
    said = "Its work is not saved: No space left on device"
    assert said in world.cli(*arguments, status=75 * (command == "loop")).stderr
    assert said in world.cli("report", "r").stdout
    assert ((world.folder / "rounds").read_text(), world.run().verdict) == ("\n", "not_proven")


@pytest.mark.slow
@pytest.mark.parametrize("change", ["an edit", "a switch"])
def test_the_watcher_wakes_no_agent_onto_a_change_that_cannot_be_saved(world, change):
    if not ISOLATED or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", world.home]).returncode:
        pytest.skip("needs the right to mount, which tests/isolated gives")
    world.cleanup.callback(subprocess.run, ["umount", "--lazy", world.home])
    world.configure(wake={"conversation": True})
    client = StandIn(world, [("register_waiter", WAIT | {"objective": "x"}), ("hook", "Stop")], [])
    world.spawn(CLAUDE).wait()
    (run,) = world.do(lambda engine: engine.log.runs())
    world.git("checkout", "-B", "main" if change == "an edit" else "mine"), world.write({"a": os.urandom(9_000_000)})
    world.cli("signal", run.id, "go")
    said = "cannot be saved: No space left" if change == "an edit" else "is on mine now"
    until(lambda: said in str(world.show(run.id)["needs"]))
    assert not client.launches[1:]


def test_a_backup_has_every_checkpoint(world):
    world.write({"notes": "mine"})
    world.cli("run", "--id", "r", "--", "sh", "-c", "echo -n theirs > notes")
    world.cli("backup", archive := world.folder / "backup.tar")
    shutil.unpack_archive(archive, copy := world.folder / "copy")
    for at, text in (("start", "mine"), ("1", "theirs")):
        world.cli("restore", "r", "--at", at, "--into", world.folder / at, SAFEPARK_HOME=str(copy))
        assert (world.folder / at / "notes").read_text() == text


@pytest.mark.no_watcher
def test_a_fork_has_the_work_of_its_moment(world):
    agent = world.started()
    world.write({"a": "first"}), ok(agent.call("park_run", **parking()))
    seq = world.run().seq
    world.signal(), ok(agent.call("resume_run"))
    world.write({"a": "second"}), ok(agent.call("finish_run", run_id="r", outcome="failed", summary="no"))
    world.do(fork_run, "r", PERSON, seq, "fork")
    world.later(days=31), world.do(collect_garbage, timedelta(days=30), False)
    assert [(restored(world, at, "fork") / "a").read_text() for at in ("start", None)] == ["1\n", "first"]
    assert ok(world.agent().call("resume_run", run_id="fork"))["drift"]["modified"] == ["a"]


@pytest.mark.slow
@pytest.mark.no_watcher
def test_checkpoints_and_seals_store_what_has_not_changed_once(world):
    world.commit({"whole": "", **{f"d{n % 20}/f{n}": os.urandom(20).hex() for n in range(1500)}})
    agent, seals = world.started(), []
    for number in range(8):
        if number == 1:
            before = stored(world), stored(world, "manifests")
        world.commit({"a": str(number)}), ok(agent.call("register_waiter", **WAIT))
        seals.append(ok(agent.call("seal_artifact", path=".", gate="tests"))["seal_id"])
    assert len(report(world)["checkpoints"]) == 9
    assert stored(world) - before[0] < 7 * 4000 and stored(world, "manifests") - before[1] < 7 * 400
    assert len(list(world.home.glob("seals/*.manifest"))) == 3
    assert "modified: a" in world.cli("verify", seals[1], status=1).stderr
    world.cli("verify", seals[1], "--path", restored(world, 2))
    digest = subprocess.check_output(["sha256sum", world.home / f"seals/{seals[1]}.manifest"], text=True).split()[0]
    assert digest == world.run().seals[seals[1]].digest


@pytest.mark.no_watcher
def test_an_index_that_vouches_for_a_changed_file_hides_nothing(world):
    world.commit({f"0/{number}": "" for number in range(2001)} | {"z": "true\n"})
    agent = world.started()
    (
        world.git("config", "filter.hide.clean", "echo true"),
        world.write({".git/info/attributes": "z filter=hide", "z": "fake\n"}),
    )
    os.utime(world.workspace / "z", (1, 1)), world.git("add", "z"), world.write({".git/info/attributes": ""})
    assert world.git("status", "--short") == ""
    ok(agent.call("finish_run", run_id="r", outcome="failed", summary="no"))
    assert (restored(world, None) / "z").read_text() == "fake\n"
    assert [each.path for each in world.run().tally.files] == ["z"]


@pytest.mark.slow
def test_the_work_is_saved_though_the_agent_has_renamed_the_subfolder_that_it_ran_in(world):
    world.commit({"api/main.py": "1"})
    world.cli(*loop("cd ..; git mv api web; echo 1 > web/new"), cwd=world.workspace / "api", status=75)
    assert "is gone" in world.show()["needs"][0]["what"] and (restored(world, None) / "web/new").exists()
    assert [each["change"] for each in report(world)["changes"]["files"]] == ["renamed", "added"]
