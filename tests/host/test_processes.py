"""A park stops everything that the run owns, and nothing else."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from harness import ISOLATED, SAFEPARK, TALK, alive, ok, parking, until
from safepark import markers
from safepark.host.processes.identity import identify, signal_process
from safepark.host.processes.procfs import Procfs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the full proof needs /proc")
MARKED = {"SAFEPARK_RUN": "r"}
EXEC = [SAFEPARK, "exec", "--run", "r", "--"]


def park(agent, **more):
    return ok(agent.call("park_run", **parking(**more)))["scene"]


@pytest.mark.parametrize("backend", ["auto", "psutil"])
def test_a_detached_server_is_stopped_and_its_twin_is_not(world, backend):
    world.configure(process_backend=backend)
    agent = world.started()
    code = (
        "os.fork() and os._exit(0); os.setsid(); os.fork() and os._exit(0); "
        "s = socket.create_server(('127.0.0.1', 0)); print(os.getpid(), s.getsockname()[1])"
    )
    (pid, port), (twin, _) = (map(int, world.python(code, env).said.split()) for env in (MARKED, None))
    scene = park(agent)
    (stopped,) = scene["stopped"]
    assert (stopped["pid"], stopped["ended"], stopped["ports"]) == (
        pid,
        "exited on SIGTERM",
        [{"name": f"tcp:{port}", "free": True}],
    )
    assert "SAFEPARK_RUN=r" in stopped["why"] and "python" in stopped["command"]
    assert (alive(pid), alive(twin)) == (False, True)
    assert twin in [each["pid"] for each in scene["reported"]]
    assert scene["verdict"] == {"auto": "clean", "psutil": "unverified"}[backend]
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("backend", ["auto", "psutil"])
def test_stubborn_stopped_and_respawning_processes_all_end(world, backend):
    world.configure(process_backend=backend)
    agent = world.started()
    deaf = world.python("signal.signal(signal.SIGTERM, signal.SIG_IGN)", MARKED)
    stopped = world.python("", MARKED)
    stopped.send_signal(signal.SIGSTOP)
    world.spawn("trap '' TERM; echo; while :; do sleep 300; done", MARKED).stdout.readline()
    bare_child = int(world.spawn("env -i sleep 300 & echo $!; wait", MARKED).stdout.readline())
    endings = {each["pid"]: each["ended"] for each in park(agent)["stopped"]}
    assert (endings[deaf.pid], endings[stopped.pid]) == ("killed with SIGKILL", "exited on SIGTERM")
    assert (world.processes(), alive(bare_child)) == ([], False)


def test_a_process_whose_main_thread_has_exited_is_still_stopped(world):
    agent = world.started()
    job = world.python(
        (
            "import ctypes; threading.Thread(target=time.sleep, args=(300,)).start(); print(flush=True); "
            "ctypes.CDLL(None).pthread_exit(0)"
        ),
        MARKED,
    )
    until(lambda: psutil.Process(job.pid).status() == psutil.STATUS_ZOMBIE)
    assert [each["pid"] for each in park(agent)["stopped"]] == [job.pid]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", [[], [*EXEC, "env", "-i"]])
def test_a_fast_fork_chain_cannot_outrun_the_sweep(world, prefix):
    world.configure(quiet_seconds=0.3)
    agent, trail = world.started(), world.workspace / "trail"
    chain = (
        "import os, signal, time\nsignal.signal(15, signal.SIG_IGN)\nend = time.time() + 60\n"
        "while time.time() < end:\n open('trail', 'a').write('x'); time.sleep(0.001); "
        "os.fork() and os._exit(0); os.setsid()"
    )
    job = world.spawn([*prefix, sys.executable, "-S", "-c", chain], MARKED)
    until(lambda: trail.exists() and trail.stat().st_size > 50)
    assert park(agent)["verdict"] == "clean"
    size = trail.stat().st_size
    job.stdout.read()  # every link holds this pipe, so it ends only when the last one has
    assert trail.stat().st_size == size


@pytest.mark.slow
def test_the_keeper_holds_an_orphan_with_no_environment_and_no_tag(world):
    agent = world.started()
    script = (
        "import os, resource, time\nresource.setrlimit(10, (-1, -1))\nif pid := os.fork(): print(pid); "
        "raise SystemExit(7)\nos.setsid(); os.closerange(0, 3); time.sleep(300)"
    )
    orphan = int(world.cli(*EXEC[1:], "env", "-i", sys.executable, "-c", script, status=7).stdout)
    (stopped,) = park(agent)["stopped"]
    assert (stopped["pid"], "keeper" in stopped["why"], alive(orphan)) == (orphan, True, False)
    until(lambda: not world.processes("keeper.py"))
    assert "is parked" in world.cli(*EXEC[1:], "true", status=1).stderr


@pytest.mark.slow
def test_exec_passes_on_stdio_signals_and_the_exit_code(world):
    world.started()
    assert world.cli(*EXEC[1:], "tr", "a-z", "A-Z", stdin="hello").stdout == "HELLO"
    assert "No such file" in world.cli(*EXEC[1:], "no-such-program", status=127).stderr
    job = world.spawn([*EXEC, "sh", "-c", "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done"])
    job.stdout.readline()
    job.terminate()
    assert job.wait() == 9


def test_a_lock_is_shown_free_afterwards_and_secrets_are_masked(world):
    agent = world.started()
    world.spawn(
        [
            sys.executable,
            "-c",
            "import fcntl, time; f = open('db.lock', 'w'); fcntl.flock(f, 2); print(flush=True); time.sleep(300)",
            "--token=s3cretvalue",
        ],
        MARKED,
    ).stdout.readline()
    assert park(agent)["stopped"][0]["locks"] == [{"name": str(world.workspace / "db.lock"), "free": True}]
    assert b"s3cretvalue" not in world.stored_bytes()


def test_other_runs_homes_and_shared_daemons_are_left_alone(world):
    agent = world.started()
    shutil.copy(shutil.which("sh"), tmux := world.folder / "tmux")
    daemon = world.spawn([tmux, "-c", "sleep 300 & echo $!; wait"], MARKED)
    spared = [daemon.pid, int(daemon.stdout.readline())]
    spared += [
        world.python("", env).pid
        for env in ({"SAFEPARK_RUN": "r2"}, MARKED | {"SAFEPARK_HOME": str(world.folder / "other")})
    ]
    scene = park(agent)
    assert (scene["stopped"], all(map(alive, spared))) == ([], True)
    assert "shared daemon" in next(each["why"] for each in scene["reported"] if each["pid"] == daemon.pid)


def test_a_conversations_marker_owns_jobs_since_the_run_began_but_not_other_servers(world):
    marker = {"CLAUDE_CODE_SESSION_ID": TALK}
    earlier = world.python("", marker)
    server = world.server(**marker)
    ok(server.call("start_run", run_id="r", objective="x"))
    job, other_server = world.python("", marker), world.python("", marker, stdin=subprocess.PIPE)
    stranger = world.python("", {"CLAUDE_CODE_SESSION_ID": "other"})
    waiting = world.spawn(f"{SAFEPARK} wait r; echo woken", marker)
    until(lambda: len(world.processes("safepark wait")) == 2)
    assert [each["pid"] for each in park(server)["stopped"]] == [job.pid]
    assert all(alive(each.pid) for each in (earlier, other_server, stranger, waiting))


def test_without_descriptors_a_job_is_known_by_its_shell_or_by_a_marker_that_only_jobs_get(world):
    world.configure(process_backend="psutil")
    marker = {"CLAUDE_CODE_SESSION_ID": TALK}
    server = world.server(**marker)
    ok(server.call("start_run", run_id="r", objective="x"))
    (world.folder / "bash.exe").symlink_to(shutil.which("sh"))
    shell = world.spawn([world.folder / "bash.exe", "-c", "echo; read line"], marker, stdin=subprocess.PIPE)
    shell.stdout.readline()
    job, other_server = world.python("", marker | {"CLAUDE_PID": str(os.getpid())}), world.python("", marker)
    assert {each["pid"] for each in park(server)["stopped"]} == {shell.pid, job.pid} and alive(other_server.pid)


def test_an_implicit_run_began_when_its_client_did(world):
    job = world.python("", {"CODEX_THREAD_ID": "thread"})
    call = {"name": "park_run", "arguments": parking(objective="x"), "_meta": {"threadId": "thread"}}
    scene = world.server().request("tools/call", call)["structuredContent"]["scene"]
    assert [each["pid"] for each in scene["stopped"]] == [job.pid]


@pytest.mark.slow
def test_a_marker_says_nothing_while_its_conversation_has_two_live_runs(world):
    server = world.server(CLAUDE_CODE_SESSION_ID=TALK)
    for run_id in ("r", "r2"):
        ok(server.call("start_run", run_id=run_id, objective=run_id))
    job = world.python("", {"CLAUDE_CODE_SESSION_ID": TALK})
    assert (park(server, run_id="r")["stopped"], alive(job.pid)) == ([], True)


def test_a_reused_pid_is_not_signalled(world):
    if not (ISOLATED and os.access(last_pid := Path("/proc/sys/kernel/ns_last_pid"), os.W_OK)):
        pytest.skip("needs a pid namespace of its own")
    first = world.python("")
    identity = identify(first.pid)
    first.kill(), first.wait()
    time.sleep(0.02)  # start times have a grain of 10 ms

    def reuse():
        last_pid.write_text(str(first.pid - 1))
        return second if (second := world.spawn(["sleep", "300"])).pid == first.pid else second.kill()

    second = until(reuse)
    assert (signal_process(identity, signal.SIGKILL), alive(second.pid)) == (False, True)


def test_finish_reports_what_is_left_running_and_stops_nothing(world):
    agent = world.started()
    job = world.python("", MARKED)
    (left,) = agent.call("finish_run", run_id="r", outcome="succeeded", summary="done")["left_running"]
    assert left.startswith(f"pid {job.pid}") and alive(job.pid)


def test_a_port_that_outlives_the_stopped_job_is_said_to_be_held(world):
    agent = world.started()
    with socket.create_server(("127.0.0.1", 0)) as shared:
        world.python("", MARKED, pass_fds=[shared.fileno()])
        park(agent)
        assert f"tcp:{shared.getsockname()[1]} is STILL HELD" in world.read("park.md")


def test_a_process_that_is_exiting_is_never_seen_without_its_command_line(world):
    """Without it, a keeper that has done its job would pass for a stray."""
    process, table, seen = world.python("memory = b'x' * (200 << 20)"), Procfs(), set()
    seen.add(tuple(table.read(process.pid).argv))
    process.kill()
    while found := table.read(process.pid):
        seen.add(tuple(found.argv))
    assert len(seen) == 1


def test_a_process_whose_threads_are_ending_can_be_looked_at_at_any_moment(world, monkeypatch):
    """Its last thread ends between two reads."""
    process = world.python("import threading; threading.Thread(target=time.sleep, args=[300]).start()")
    monkeypatch.setattr(os.path, "exists", lambda path: False)
    monkeypatch.setattr(os, "listdir", lambda path: process.kill() or (process.wait() and []))
    uses = list(Procfs().file_uses(process.pid, bool))
    monkeypatch.undo()
    assert uses == []


def test_runs_with_one_id_in_two_homes_never_share_a_tag():
    homes = [f"/home/user{number}/.safepark" for number in range(20_000)]
    assert len({markers.limit_tag(home, "night") for home in homes}) == len(homes)
