"""A hostile machine: each fault gives a clear message, and harms nothing stored."""

import os
import subprocess

import pytest

from harness import ISOLATED, ok, parking, refused, until


def mount(*arguments):
    if subprocess.run(["mount", *map(str, arguments)], capture_output=True).returncode:
        pytest.skip("needs the right to mount, which tests/isolated gives")


@pytest.fixture
def small_disk(either):
    if not ISOLATED:
        pytest.skip("mounts only inside tests/isolated")
    mount("-t", "tmpfs", "-o", "size=4m", "tmpfs", either.home)
    either.cleanup.callback(subprocess.run, ["umount", "--lazy", either.home])
    either.configure()
    return either


def test_a_full_disk(small_disk):
    world, agent = small_disk, small_disk.started()
    world.write({"work": os.urandom(300_000)})
    with pytest.raises(OSError, match="No space"):
        (world.home / "filler").write_bytes(bytes(5 << 20))
    result = agent.call("park_run", **parking())
    assert not result["ok"] and ("No space" in result["message"] or "disk is full" in result["message"])
    (world.home / "filler").unlink()
    assert ok(agent.call("park_run", **parking()))["state"] == "parked"
    world.cli("verify", "--log")


def test_a_read_only_home(small_disk):
    world = small_disk
    world.cli("run", "--id", "r", "--", "true")
    mount("-o", "remount,ro", world.home)
    message = world.cli("run", "--id", "r2", "--", "true", status=1).stderr
    assert str(world.home) in message and ("Read-only" in message or "permissions" in message)
    mount("-o", "remount,rw", world.home)
    world.cli("verify", "--log")


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_database_is_named_and_left_as_it_is(world, offset):
    world.cli("run", "--id", "r", "--", "true")
    until(lambda: not world.processes("safepark.watcher"))  # or the newest pages are still in its write-ahead log
    file = world.home / "safepark.db"
    file.write_bytes(damaged := file.read_bytes()[:offset] + b"\xff" * 50_000 + file.read_bytes()[offset + 50_000 :])
    assert "is damaged" in world.cli("verify", "--log", status=1).stderr
    assert "FAULT store" in world.cli("doctor", status=1).stdout
    assert file.read_bytes() == damaged


def test_a_missing_key_stops_signing_until_a_person_replaces_it(either):
    either.cli("run", "--id", "earlier", "--", "true")
    (either.home / "keys/signing.pem").unlink()
    agent = either.started()
    refused(agent.call("park_run", **parking()), "key_missing", "safepark key --new")
    assert either.run().park.account.observed == ["refused"]
    either.cli("key", "--new")
    ok(agent.call("park_run", **parking()))
    assert "2 signed heads" in either.cli("verify", "--log").stdout


def test_a_workspace_that_vanishes_under_a_gate(either):
    either.configure(
        gates={"tests": {"command": ["sh", "-c", 'test ! -e b || rm -r "$HOME/../project"'], "sandbox": False}}
    )
    either.write({"a": "1"})
    agent = either.started()
    either.write({"b": "2"})
    refused(agent.call("seal_artifact", path=".", gate="tests"), "artifact_changed")
    assert ok(agent.call("park_run", **parking()))["scene"]["verdict"] == "unverified"


def test_a_gate_that_floods_its_output_until_its_time_is_up(either):
    either.configure(gates={"tests": {"command": ["yes"], "timeout_seconds": 0.5}})
    either.write({"a": "1"})
    assert (
        len(
            refused(either.started().call("seal_artifact", path="a", gate="tests"), "gate_failed", "did not end")[
                "output"
            ]
        )
        == 4000
    )
