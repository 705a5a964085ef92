"""The proof that nothing can still change the workspace."""

import os
import signal
import sys
import tempfile

import pytest

from harness import PERSON, alive, ok, parking, refused, until
from safepark.control.operate import park_as_operator
from safepark.upkeep.sweep import sweep_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the full proof needs /proc")
KEEPS_WRITING = "threading.Thread(target=lambda: [(%s, time.sleep(0.01)) for _ in iter(int, 1)]).start()"


@pytest.mark.parametrize(
    ("code", "how"),
    [
        ("f = open('data', 'a')", "open for writing"),
        ("f = open('data', 'r+b'); m = mmap.mmap(f.fileno(), 0); os.closerange(3, 20)", "mapped for writing"),
        ("f = open('data'); fcntl.flock(f, fcntl.LOCK_EX)", "holds a lock"),
    ],
)
def test_a_foreign_writer_keeps_the_run_stopping_until_it_is_gone(world, code, how):
    world.write({"data": "x" * 100})
    agent, writer = world.started(), world.python(code)
    refusal = refused(agent.call("park_run", **parking()), "scene_not_clean", f"pid {writer.pid}", how, "data")
    assert (refusal["state"], refusal["scene"]["verdict"], alive(writer.pid)) == ("stopping", "not_clean", True)
    assert "Saw: refused" in world.read("park.md")
    refused(agent.call("record_progress", run_id="r", note="more"), "wrong_state")
    events = world.events()
    world.later(seconds=10)
    assert world.events() == events
    writer.kill(), writer.wait()
    assert ok(agent.call("park_run", run_id="r"))["scene"]["verdict"] == "clean"


def test_the_watcher_completes_a_park_once_the_scene_settles(world):
    writer = world.python("f = open('data', 'a')")
    refused(world.server().call("park_run", **parking(objective="x")), "scene_not_clean")
    writer.kill()
    until(lambda: world.agent().call("list_runs", state="parked")["runs"])


@pytest.mark.parametrize(
    ("write", "named"),
    [
        ("open('node_modules/x', 'w').close()", "node_modules/x"),
        ("os.utime('old', (1, 1))", "old"),
        ("open('node_modules/t', 'w').close(), os.unlink('node_modules/t')", "node_modules"),
    ],
)
def test_a_writer_with_no_open_file_is_caught_by_the_window(world, write, named):
    world.commit({".gitignore": "node_modules", "node_modules/x": "", "old": ""})
    world.python(KEEPS_WRITING % write)
    refused(world.started().call("park_run", **parking(quiet_seconds=0.5)), "scene_not_clean", named)


def test_the_agent_cannot_shorten_the_window(world):
    world.configure(quiet_seconds=0.2)
    assert world.started().call("park_run", **parking(quiet_seconds=0.01))["scene"]["quiet_seconds"] == 0.2


def test_everyday_set_ups_do_not_block_a_park(world):
    world.configure(quiet_seconds=0.3, volatile=["tmp/cache"])
    world.commit({"app.log": "", ".claude/state": "", "tmp/cache/x": "", "main.py": "x"})
    world.spawn(["tail", "-f", "app.log"])
    world.python(
        "swap = open('.main.py.swp', 'w'); f = open('main.py'); m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)"
    )
    world.python(KEEPS_WRITING % "open('.claude/state', 'w').close(), open(f'tmp/cache/{time.time()}', 'w').close()")
    scene = ok(world.server(via=["sh", "-c", '"$@" 2>client.log; :', "sh"]).call("park_run", **parking(objective="x")))[
        "scene"
    ]
    assert scene["verdict"] == "clean"
    assert {each.partition(":")[0] for each in scene["exceptions"]} >= {"tmp/cache", ".claude", ".*.sw?"}


def test_a_kept_job_survives_and_is_listed(world):
    (world.workspace / "out").mkdir()
    agent = world.started()
    job = world.python(
        "log = open('train.log', 'a')\n" + KEEPS_WRITING % "open(f'out/{time.time()}', 'w').close()",
        {"SAFEPARK_RUN": "r"},
    )
    kept = [{"pid": job.pid, "writes": ["out"], "reason": "training"}]
    scene = ok(agent.call("park_run", **parking(keep_running=kept, quiet_seconds=0.3)))["scene"]
    assert (scene["verdict"], alive(job.pid)) == ("clean", True)
    assert all(word in " ".join(scene["exceptions"]) for word in ("training", "out:", "train.log"))


def test_a_job_that_is_not_running_excuses_no_path(world):
    world.python(KEEPS_WRITING % "os.utime('out')", cwd=world.write({"out": ""}) or world.workspace)
    kept = [{"command": "no-such-trainer", "writes": ["out"]}]
    refused(world.started().call("park_run", **parking(keep_running=kept, quiet_seconds=0.3)), "scene_not_clean", "out")


def test_a_git_commit_in_progress_is_not_clean(world):
    world.commit({"a": "1"})
    world.write({"a": "2"})
    world.spawn("git -c user.name=t -c user.email=t@example.invalid commit -a", {"GIT_EDITOR": "sleep 300 #"})
    until((world.workspace / ".git/index.lock").exists)
    refused(world.started().call("park_run", **parking()), "scene_not_clean", "index.lock")


def test_an_operator_can_accept_an_unclean_scene(world):
    world.python("f = open('data', 'a')")
    refused(world.started().call("park_run", **parking()), "scene_not_clean")
    assert world.do(park_as_operator, "r", PERSON, accept_unclean=True).state == "parked"
    assert "Verdict: not_clean" in world.read("park.md") and "accepted by operator" in world.read("park.md")


def test_a_stopping_run_can_resume_once_its_contract_is_met(world):
    world.python("f = open('data', 'a')")
    agent = world.started()
    refused(agent.call("park_run", **parking()), "scene_not_clean")
    world.signal()
    assert "scene not_clean" in ok(agent.call("resume_run"))["brief"]


def test_a_vanished_workspace_is_unverified_and_reported(world):
    agent = world.started()
    world.workspace.rmdir()
    assert "no longer exists" in ok(agent.call("park_run", **parking()))["scene"]["reason"]
    world.signal()
    assert ok(agent.call("resume_run"))["drift"]["workspace_missing"]


def test_a_folder_that_cannot_be_read_is_unverified(world, program):
    (world.workspace / "closed").mkdir(0)
    without_root = [program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    scene = ok(world.server(via=without_root).call("park_run", **parking(objective="x")))["scene"]
    assert (scene["verdict"], "closed/" in scene["reason"]) == ("unverified", True)


def test_part_of_a_command_line_excuses_no_stranger(world):
    world.python("f = open('data', 'a')")
    refused(world.started().call("park_run", **parking(keep_running=["python"])), "scene_not_clean")


def test_failed_retries_store_nothing(world):
    world.write({"out": ""})
    world.python(KEEPS_WRITING % "os.utime('out')")
    agent, stored = world.started(), set()
    for _ in range(3):
        refused(agent.call("park_run", **parking(quiet_seconds=0.3)), "scene_not_clean")
        stored.add(frozenset((world.home / "snapshots").rglob("*")))
    assert len(stored) == 1


SERVER = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); open('../up', 'w').close(); time.sleep(600)"


def serve_in_tmux(world, tmux, *options, env=None):
    """Each socket lies in the test's own folder."""
    world.env["TMUX_TMPDIR"] = world.cleanup.enter_context(tempfile.TemporaryDirectory())
    assert world.spawn([tmux, *options, "new", "-d", sys.executable, "-c", SERVER], env, stdout=None).wait() == 0
    until((world.folder / "up").exists)
    return next(each.pid for each in world.processes(SERVER) if "python" in each.name())


def test_a_tmux_on_a_socket_of_the_runs_own_is_stopped_with_its_jobs(world, program):
    agent = world.started()
    job = serve_in_tmux(world, program("tmux"), "-L", "dev", env={"SAFEPARK_RUN": "r"})
    scene = ok(agent.call("park_run", **parking()))["scene"]
    assert (scene["verdict"], alive(job), world.processes("tmux")) == ("clean", False, [])


@pytest.mark.parametrize("kept", [False, True])
def test_a_job_in_a_tmux_that_a_person_may_share_is_not_clean(world, program, kept):
    agent = world.started()
    job = serve_in_tmux(world, program("tmux"), env={"SAFEPARK_RUN": "r"})
    world.spawn(["tmux", "new", "-d", "sh"]).wait()
    refusal = refused(agent.call("park_run", **parking()), "scene_not_clean", f"`kill {job}`")
    assert (len(refusal["scene"]["remaining"]), alive(job)) == (1, True)
    if not kept:
        os.kill(job, signal.SIGTERM), until(lambda: not alive(job))
    assert ok(agent.call("park_run", run_id="r", keep_running=[job] * kept))["scene"]["verdict"] == "clean"
    assert world.processes("tmux")


def test_an_untagged_server_that_began_during_the_run_is_told_of_and_left_alone(world, program):
    earlier = world.python("s = socket.create_server(('127.0.0.1', 0)); time.sleep(0.05)")
    agent = world.started()
    job = serve_in_tmux(world, program("tmux"), "-L", "persons")
    world.python("# holds no port")
    parked = ok(agent.call("park_run", **parking()))
    assert [each["pid"] for each in parked["scene"]["reported"] if each.get("may_be_own")] == [job]
    assert f"perhaps yours: pid {job} " in parked["next"]

    other = world.started("other")
    later = world.python("s = socket.create_server(('127.0.0.1', 0))")
    (left,) = ok(other.call("finish_run", run_id="other", outcome="failed", summary="x"))["left_running"]
    assert left.startswith(f"pid {later.pid}:") and "may be the run's" in left
    assert world.do(sweep_run, "other") == []
    assert all(map(alive, (job, earlier.pid, later.pid)))


COMMITTING = "while git -c user.name=t -c user.email=t@example.invalid -C '%s' commit -q --allow-empty -m x; do :; done"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parked", "busy", "verdict"),
    [
        ("linked", "linked", "not_clean"),
        ("main/sub", "main", "not_clean"),
        ("linked", "main", "clean"),
        ("main", "linked", "clean"),
    ],
)
def test_commits_count_in_the_checkout_where_they_land(world, parked, busy, verdict):
    world.commit({"sub/a": "1"}, (world.folder / "main").mkdir() or world.folder / "main")
    world.git("worktree", "add", world.folder / "linked", cwd=world.folder / "main")
    agent = world.agent()
    ok(agent.call("start_run", run_id="r", objective="x", workspace=str(world.folder / parked)))
    world.spawn(COMMITTING % (world.folder / busy), cwd=world.user_home)
    until(lambda: len(world.git("log", "--oneline", cwd=world.folder / busy).splitlines()) > 2)
    assert agent.call("park_run", **parking(run_id="r", quiet_seconds=1))["scene"]["verdict"] == verdict


def test_a_worktree_in_a_clients_folder_is_work(world):
    world.commit({".gitignore": ".claude/\n", "app.py": "1"})
    world.git("worktree", "add", ".claude/worktrees/x")
    world.write({".claude/worktrees/x/.claude/state": "", ".claude/worktrees/x/app.py": "edited"})
    world.python(KEEPS_WRITING % "os.utime('.claude/worktrees/x/.claude/state')")
    editor, agent = world.python(KEEPS_WRITING % "os.utime('.claude/worktrees/x/app.py')"), world.started()
    refusal = refused(agent.call("park_run", **parking(quiet_seconds=0.3)), "scene_not_clean")
    assert [each["path"] for each in refusal["scene"]["remaining"]] == [".claude/worktrees/x/app.py"]
    editor.kill(), editor.wait()
    ok(agent.call("park_run", run_id="r"))
    world.cli("restore", "r", "--into", copy := world.folder / "copy")
    assert world.git("status", "--short", cwd=copy / ".claude/worktrees/x") == " M app.py\n"


def test_a_fetch_that_finds_nothing_is_no_change(world):
    world.commit({"a": "1"}, (origin := world.folder / "origin").mkdir() or origin)
    world.git("clone", origin, ".")
    world.spawn("while git fetch -q; do :; done")
    until((world.workspace / ".git/FETCH_HEAD").exists)
    assert ok(world.started().call("park_run", **parking(quiet_seconds=1)))["scene"]["verdict"] == "clean"
