import json
import os
import socket

import pytest

from database_server import free_port
from harness import ok, parking, refused


def register(agent, kind, target=None, **fields):
    condition = {"kind": kind, "target": target, **fields}
    return agent.call("register_waiter", run_id="r", operation="op", condition=condition, on_wake="go on")


def file_appears(world):
    return {"kind": "file", "target": "out"}, lambda: world.write({"out": ""})


def file_goes(world):
    world.write({"lock": ""})
    return {"kind": "file", "target": "lock", "until": "absent"}, (world.workspace / "lock").unlink


def file_changes(world):
    world.write({"state": "1"})
    return {"kind": "file", "target": "state", "until": "changed"}, lambda: world.write({"state": "2"})


def file_matches(world):
    world.write({"log": "NOT DONE\r\n"})
    return {"kind": "file", "target": "log", "pattern": "^DONE$"}, lambda: world.write({"log": "x\r\nDONE\r\n"})


def process_exits(world):
    job = world.python("")
    return {"kind": "process", "target": job.pid}, lambda: (job.kill(), job.wait())


def port_opens(world):
    port = free_port()
    return {"kind": "port", "target": f"localhost:{port}"}, lambda: world.cleanup.enter_context(
        socket.create_server(("127.0.0.1", port))
    )


def port_closes(world):
    listener = socket.create_server(("127.0.0.1", 0))
    return {"kind": "port", "target": f"127.0.0.1:{listener.getsockname()[1]}", "until": "closed"}, listener.close


def ref_moves(world):
    world.commit({"a": "1"})
    return {"kind": "git_ref", "target": "main"}, lambda: world.commit({"a": "2"})


def remote_ref_moves(world):
    (origin := world.folder / "origin").mkdir()
    world.commit({"a": "1"}, origin)
    world.git("clone", origin, ".")
    return {"kind": "git_ref", "target": "main", "remote": "origin"}, lambda: world.commit({"a": "2"}, origin)


def command_passes(world):
    world.configure(allow_commands=["test -e *"])
    return {"kind": "command", "argv": ["test", "-e", "out"]}, lambda: world.write({"out": ""})


def run_succeeds(world):
    other = world.started("other")
    return {"kind": "run", "target": "other"}, lambda: other.call(
        "finish_run", run_id="other", outcome="succeeded", summary="x"
    )


def time_passes(world):
    return {"kind": "time", "target": "1h 30m", "reason": "the quota resets"}, lambda: world.later(minutes=90)


def signal_comes(world):
    return {"kind": "signal", "target": "go"}, world.signal


CASES = [file_appears, file_goes, file_changes, file_matches, process_exits, port_opens, port_closes, ref_moves]
CASES += [remote_ref_moves, command_passes, run_succeeds, time_passes, signal_comes]


@pytest.mark.parametrize("as_contract", [False, True])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_each_kind_is_silent_until_it_is_met(world, case, as_contract):
    condition, happen = case(world)
    agent = world.started()
    ok(agent.call("park_run", **parking(condition)) if as_contract else register(agent, **condition))
    events = world.events()
    world.later(seconds=5)
    assert (world.run().wake, world.events()) == (None, events)
    happen()
    world.later(seconds=5)
    assert world.run().wake.reason == "met"
    assert "recovery_only" not in ok(agent.call("resume_run"))
    assert world.do(lambda engine: engine.watches.next_due()) is None


@pytest.mark.parametrize(
    ("argv", "status"),
    [
        (["sh", "-c", "exit 3"], "failed"),
        (["sh", "-c", "exit 4"], "pending"),
        (["false"], "ambiguous"),
        (["no-such-program"], "ambiguous"),
    ],
)
def test_a_commands_exit_code_is_read_at_once(world, argv, status):
    world.configure(allow_commands=["*"])
    assert (
        register(world.started(), "command", argv=argv, failed_codes=[3], pending_codes=[4])["observed"]["status"]
        == status
    )


def test_a_probe_that_nobody_allowed_is_not_run(world):
    world.configure(allow_commands=["touch allowed", "git status *"])
    agent = world.started()
    for argv in (["touch", "x"], ["touch", "allowed", "x"], ["touch allowed"], ["git", "statusx"]):
        refused(register(agent, "command", argv=argv), "needs_approval")
    assert (os.listdir(world.workspace), world.run().state) == ([], "active")


def test_a_remote_is_held_to_the_allowed_hosts_and_runs_nothing_of_the_workspace(world):
    world.commit({"a": "1"})
    world.git("remote", "add", "far", "git@git.example.invalid:x.git")
    world.git("remote", "add", "sly", f"ext::touch {world.folder}/ran")
    world.git("config", "protocol.ext.allow", "always")
    agent = world.started()
    refused(register(agent, "git_ref", "main", remote="far"), "needs_approval", "git.example.invalid")
    refused(register(agent, "git_ref", "main", remote="sly"), "invalid_input")
    assert not (world.folder / "ran").exists()


def test_a_pipe_is_never_opened(world):
    os.mkfifo(world.workspace / "pipe")
    assert register(world.started(), "file", "pipe", pattern="x")["observed"]["status"] == "ambiguous"


@pytest.mark.slow
def test_a_port_that_never_answers_says_so(world):
    listener = world.cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    world.cleanup.enter_context(socket.create_connection(listener.getsockname()))  # which fills its queue
    condition = {"kind": "port", "target": "{}:{}".format(*listener.getsockname())}
    result = ok(world.started().call("register_waiter", operation="db", condition=condition, on_wake="migrate"))
    assert "no answer" in json.dumps(result)
