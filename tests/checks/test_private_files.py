"""The server reads for an agent only what is the agent's."""

import os
import tempfile

import pytest

from harness import ok, parking, refused

pytestmark = pytest.mark.no_watcher
KEY = "~/.aws/credentials"


@pytest.fixture(autouse=True)
def files(world, monkeypatch):
    world.write({".aws/credentials": "secret", "notes/plan": "secret"}, world.user_home)
    world.write({"tmp/build.log": "secret", "elsewhere/log": "secret"}, world.folder)
    monkeypatch.setattr(tempfile, "tempdir", str(world.folder / "tmp"))


def wait(agent, target, **more):
    condition = {"kind": "file", "target": str(target)} | (more or {"pattern": "sec"})
    return agent.call("register_waiter", operation=str(target), condition=condition, on_wake="go")


def park(agent, log):
    return agent.call("park_run", **parking(account={"observed": ["x"], "logs": [str(log)]}))


@pytest.mark.parametrize("read", [wait, park])
def test_a_file_outside_needs_a_person_also_through_a_link(world, read):
    agent = world.started()
    (world.workspace / "link").symlink_to(world.user_home / ".aws")
    (world.folder / "tmp/link").symlink_to(world.user_home / "notes/plan")
    for path in ("../elsewhere/log", world.folder / "tmp/link", world.home / "config.toml"):
        refused(read(agent, path), "needs_approval")
    asked = {
        refused(read(agent, path), "needs_approval", ".aws/credentials")["request_id"]
        for path in (KEY, "link/credentials")
    }
    world.decide(*asked)
    ok(read(agent, KEY))
    assert ".aws/credentials" in world.cli("approvals").stdout


@pytest.mark.parametrize("read", [wait, park])
@pytest.mark.parametrize("path", ["own", "../tmp/build.log", "~/notes/plan"])
def test_its_own_files_and_those_of_the_settings_need_nobody(world, read, path):
    world.write({"own": "secret"}), world.configure(allow_paths=["~/notes"])
    ok(read(world.started(), path))
    run = world.run()
    assert run.fired_waiters if read is wait else run.park.work.logs == [path]


def test_naming_a_folder_as_the_workspace_does_not_make_it_the_agents(world):
    for folder in ("~/.aws", "..", str(world.home)):
        refused(world.agent().call("start_run", objective="x", workspace=folder), "forbidden", "is private")
    agent = world.agent()
    ok(agent.call("start_run", objective="x", workspace="~/notes"))
    refused(wait(agent, "plan"), "needs_approval")


def test_a_repository_of_its_own_making_cannot_name_a_wider_top(world):
    world.commit({"a": "1"}, world.workspace / "inner")
    world.git("config", "core.worktree", world.folder, cwd=world.workspace / "inner")
    agent = world.agent()
    ok(agent.call("start_run", objective="x", workspace="inner"))
    refused(wait(agent, world.folder / "elsewhere/log"), "needs_approval")
    assert world.run(agent.call("list_runs")["runs"][0]["run_id"]).top == f"{world.workspace}/inner"


def test_another_checkout_that_it_works_in_is_its_own(world):
    world.commit({"log": "secret"}, world.user_home / ".codex/worktrees/other")
    agent = world.agent()
    ok(agent.call("start_run", objective="x", workspace="~/.codex/worktrees/other")), ok(wait(agent, "log"))


def test_a_link_that_is_made_later_or_an_approval_that_is_revoked_ends_the_reading(world):
    agent = world.started()
    world.decide(request_id := wait(agent, "~/notes/plan", pattern="never")["request_id"])
    world.write({"changing": "1"})
    (
        ok(wait(agent, "~/notes/plan", pattern="never")),
        ok(wait(agent, "later")),
        ok(wait(agent, "changing", until="changed")),
    )
    for name in ("later", "changing"):
        (world.workspace / name).unlink(missing_ok=True), (world.workspace / name).symlink_to(os.path.expanduser(KEY))
    world.cli("approvals", "--revoke", request_id), world.later(minutes=1)
    assert [each.observed.detail[:19] for each in world.run().fired_waiters] == ["this is not allowed"] * 3


def test_a_log_whose_folder_becomes_a_link_while_the_run_parks_is_not_saved(world):
    world.write({"logs/credentials": "its own"})
    swap = f"os.rename('logs', 'old'), os.symlink({os.path.expanduser('~/.aws')!r}, 'logs'), os._exit(0)"
    agent = world.started()
    world.python(f"signal.signal(signal.SIGTERM, lambda *_: ({swap}))", {"SAFEPARK_RUN": "r"})
    world.configure(stop_grace_seconds=30)
    ok(park(agent, "logs/credentials"))
    assert (world.workspace / "logs").is_symlink() and world.run().park.work.logs == []


def test_a_change_to_any_file_can_be_awaited_with_no_digest_of_it_on_record(world):
    agent = world.started()
    ok(wait(agent, KEY, until="changed"))
    (waiter,) = world.run().waiters.values()
    assert waiter.condition.baseline.startswith("6@")
    world.later(minutes=1)
    assert not world.run().ready
    world.write({".aws/credentials": "renewed"}, world.user_home), world.later(minutes=1)
    assert world.run().ready
