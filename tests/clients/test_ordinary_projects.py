"""A project with a container, unpushed work and a job that fails, in each real client."""

import shutil

import pytest

from harness import SAFEPARK, parking, until
from night import START, Night, the_rest
from real_clients import CLIENTS

pytestmark = pytest.mark.clients
DATABASE = "docker run -d -v $PWD:/work box sh -c 'trap exit TERM; while :; do date >/work/out; sleep 8 & wait; done'"
COMMIT = "echo half > a && git -c user.name=t -c user.email=t@example.invalid commit -qam half"


def unsandboxed(world, client):
    """Codex's sandbox lets no command reach an engine."""
    night = Night(world, client)
    night.command = [word.replace("workspace-write", "danger-full-access") for word in night.command]
    world.configure(wake={**world.engine.settings.wake.model_dump(exclude_none=True), "permissions": "same"})
    return night


@pytest.mark.parametrize("client", CLIENTS)
def test_its_container_is_stopped_and_its_commit_outlives_the_checkout(world, client, podman):
    night = unsandboxed(world, client)
    night.ended(night.start(START, ("shell", DATABASE), ("shell", COMMIT), ("park_run", parking())))
    park = night.reaches("parked").park
    ((name, state),) = podman.states().items()
    assert (park.scene.verdict, state, [each.container for each in park.stopped]) == ("clean", "Exited", [name])

    shutil.rmtree(world.workspace)
    world.cli("restore", "r", "--into", world.workspace, cwd=world.folder)
    assert world.git("log", "--format=%s") == "half\nwork\n"
    resume, work, finish = the_rest()
    night.model.script = [resume, ("shell", f"docker start {name}"), work, finish]
    world.cli("signal", "r", "go")
    assert [line.partition(":")[0] for line in night.is_done().left_running] == [f"container {name}"]


@pytest.mark.parametrize("client", CLIENTS)
def test_it_is_woken_with_the_last_words_of_a_job_that_failed(world, client):
    night = unsandboxed(world, client)
    failing = "echo $$ >../pid; until [ -e ../go ]; do sleep 0.1; done; echo 3 tests failed; exit 3"
    world.write({"tests.sh": failing, "pause.sh": "until [ -e ../told ]; do sleep 0.1; done"})
    background = f"nohup setsid {SAFEPARK} exec --run r -- sh tests.sh >tests.log 2>&1 & sleep 2"
    condition = {"kind": "process"}
    waiting = ("register_waiter", {"run_id": "r", "operation": "tests", "condition": condition, "on_wake": "mend"})
    agent = night.start(START, ("shell", background), ("shell", "sh pause.sh"), waiting)
    condition["target"] = until(lambda: (world.folder / "pid").exists() and (world.folder / "pid").read_text().strip())
    (world.folder / "told").touch()
    night.ended(agent)
    night.model.script = the_rest()
    assert night.reaches("waiting") and night.is_quiet()
    (world.folder / "go").touch()
    night.is_done()
    assert "exited with code 3: 3 tests failed" in night.model.turns[-1]
