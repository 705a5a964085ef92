"""Containers in the scene. Over its socket, Podman is as Docker is: a container has no tie to whoever asked for it."""

import json
import os
import socket
import subprocess
import threading
from contextlib import suppress

import pytest

from harness import SAFEPARK, TALK, ok, parking, refused, until
from safepark.home.activity import ContainerStart
from safepark.home.container_commands import starts_in

WRITES = ["box", "sh", "-c", "trap exit TERM; while :; do date >/work/out; sleep 8 & wait; done"]
IDLES = ["box", "sh", "-c", "trap exit TERM; sleep 600 & wait"]
IDLE_LINE = "box sh -c 'trap exit TERM; sleep 600 & wait'"


def mounting(world, mode="rw"):
    return ["-v", f"{world.workspace}:/work:{mode}"]


def hook(world, name, **fields):
    event = {"hook_event_name": name, "session_id": TALK, "cwd": str(world.workspace), **fields}
    return world.cli("hook", "--client", "claude-code", stdin=json.dumps(event)).stdout


def conversation(world):
    hook(world, "SessionStart", source="startup")
    server = world.server(CLAUDE_CODE_SESSION_ID=TALK)
    ok(server.call("start_run", run_id="r", objective="x"))
    return server


def shell(world, command):
    """As a client runs it. Returns the hook's denial, if there is one."""
    denial = hook(world, "PreToolUse", tool_name="Bash", tool_input={"command": command})
    if not denial:
        subprocess.run(command, shell=True, check=True, cwd=world.workspace, env=world.env, stdout=subprocess.DEVNULL)
    return denial


def test_a_container_with_the_runs_label_is_stopped_and_not_removed(world, podman):
    agent = world.started()
    published = ["--network", "slirp4netns", "-p", "18080:80"]
    podman("run", "-d", "--name", "web", "--label", "safepark.run=r", *published, *mounting(world), *WRITES)
    podman("run", "-d", "--name", "theirs", "--label", "safepark.run=other", *IDLES)
    scene = ok(agent.call("park_run", **parking()))["scene"]
    (stopped,) = scene["stopped"]
    assert (scene["verdict"], podman.states()) == ("clean", {"web": "Exited", "theirs": "Up"})
    assert (stopped["ports"], stopped["mounts"]) == (
        [{"name": "tcp:18080", "free": True}],
        [f"{world.workspace} at /work"],
    )
    assert "Stopped container web" in world.read("park.md") and "at /work" in world.read("park.md")


@pytest.mark.slow
def test_a_stranger_that_can_write_is_named_with_a_command_that_the_hold_lets_through(world, podman):
    server = conversation(world)
    podman("run", "-d", "--name", "writer", *mounting(world), *WRITES)
    podman("run", "-d", "--name", "reader", *mounting(world, "ro"), *IDLES)
    command = f"docker -H {podman.url} stop writer"
    refusal = refused(server.call("park_run", **parking()), "scene_not_clean", "container writer", f"`{command}`")
    assert (len(refusal["scene"]["remaining"]), set(podman.states().values())) == (1, {"Up"})
    assert shell(world, f"{command} && make")
    assert not hook(world, "PreToolUse", tool_name="Bash", tool_input={"command": command})
    podman("stop", "writer")
    parked = ok(server.call("park_run", run_id="r"))
    assert (parked["scene"]["verdict"], "perhaps yours: container reader" in parked["next"]) == ("clean", True)


def test_a_container_from_before_the_run_or_from_its_park_is_a_listed_exception(world, podman):
    podman("run", "-d", "--name", "dev", *mounting(world), *IDLES)
    agent = world.started()
    assert "container dev was there before" in ok(agent.call("park_run", **parking()))["scene"]["exceptions"][0]
    podman("run", "-d", "--name", "morning", *mounting(world), *IDLES)
    world.signal()
    ok(agent.call("resume_run"))
    assert len(ok(agent.call("park_run", **parking({"kind": "signal", "target": "again"})))["scene"]["exceptions"]) == 2


@pytest.mark.slow
def test_a_run_that_nobody_declared_began_with_its_agent(world, podman):
    server = world.server()
    podman("run", "-d", "--name", "writer", *mounting(world), *WRITES)
    refused(server.call("park_run", **parking(objective="x")), "scene_not_clean", "container writer")


@pytest.mark.slow
def test_a_container_is_the_runs_if_its_own_command_was_seen_to_start_it(world, podman):
    podman("create", "--name", "old", *IDLES)
    server = conversation(world)
    shell(world, f"docker run -d -e PASSWORD=very-secret --name named {IDLE_LINE} && docker start old")
    shell(world, f"cd . && docker run -d --rm {IDLE_LINE} 2>&1")
    podman("run", "-d", "--name", "meanwhile", "box", "sleep", "600")
    hook(world, "Stop"), world.spawn(["sleep", "1.1"]).wait()
    podman("run", "-d", "--name", "later", *IDLES)
    stopped = ok(server.call("park_run", **parking()))["scene"]["stopped"]
    assert podman.states() == {"named": "Exited", "old": "Exited", "meanwhile": "Up", "later": "Up"}
    assert sum("--rm" in each["ended"] for each in stopped) == 1
    assert not any(b"very-secret" in each.read_bytes() for each in world.home.glob("conversations/*"))


@pytest.mark.slow
def test_one_command_accounts_for_one_container(world, podman):
    server = conversation(world)
    line = "# it's needed\nIMAGE=box; ID=$(docker run -d $IMAGE sleep 600)"
    line += f"; docker run -d -v $(pwd):/w:ro {IDLE_LINE} & wait"
    shell(world, line), world.spawn(["sleep", "0.6"]).wait()
    podman("run", "-d", "--name", "same", *IDLES), podman("run", "-d", "--name", "alike", "box", "sleep", "999")
    assert len(ok(server.call("park_run", **parking()))["scene"]["stopped"]) == 2
    assert [name for name, state in sorted(podman.states().items()) if state == "Up"] == ["alike", "same"]


def test_containers_of_the_runs_jobs_are_stopped_without_hooks(world, podman):
    agent = world.started()
    world.cli("exec", "--run", "r", "--", "docker", "run", "-d", "--name", "detached", *IDLES)
    world.spawn(["docker", "run", "--sig-proxy=false", "--name", "attached", *IDLES], {"SAFEPARK_RUN": "r"})
    until(lambda: podman.states().get("attached") == "Up")
    assert ok(agent.call("park_run", **parking()))["scene"]["verdict"] == "clean"
    assert podman.states() == {"detached": "Exited", "attached": "Exited"}


@pytest.mark.slow
def test_a_compose_project_is_stopped_except_for_a_service_that_is_kept(world, podman, program):
    program("podman-compose")
    service = {"image": "box", "command": IDLES[1:], "volumes": [".:/work"]}
    world.write({"stack/compose.yaml": json.dumps({"services": {"db": service, "web": service}})})
    podman("network", "create", "--internal", "stack_default")
    server = conversation(world)
    beside_it = " ".join(podman.inside(world.workspace / "stack"))
    shell(world, f"cd stack && env -u CONTAINER_HOST {beside_it} podman-compose up -d")
    scene = ok(server.call("park_run", **parking(keep_running=["db"])))["scene"]
    assert podman.states() == {"stack_db_1": "Up", "stack_web_1": "Exited"}
    assert (scene["verdict"], "container stack_db_1" in scene["exceptions"][0], scene.get("notes")) == (
        "clean",
        True,
        None,
    )

    world.signal()
    ok(server.call("resume_run"))
    assert ok(server.call("finish_run", run_id="r", outcome="failed", summary="x"))["left_running"][0].startswith(
        "container stack_db_1"
    )
    assert "container stack_db_1 stopped" in world.cli("sweep", answer="").stdout
    assert podman.states()["stack_db_1"] == "Exited"


@pytest.mark.slow
def test_podman_without_a_socket_is_asked_through_its_program(world, podman):
    for name in ("CONTAINER_HOST", "DOCKER_HOST"):
        del world.env[name]  # beside the engine, /run is empty
    inside = podman.inside(world.workspace)
    server = world.server(via=inside)
    ok(server.call("start_run", run_id="r", objective="x"))
    world.write({"up.sh": f"podman run -d --name own {IDLE_LINE}"})
    assert world.spawn([*inside, SAFEPARK, "exec", "--run", "r", "--", "sh", "up.sh"]).wait() == 0
    podman("run", "-d", "--name", "theirs", *IDLES)
    scene = ok(server.call("park_run", **parking()))["scene"]
    assert (scene["verdict"], podman.states()) == ("clean", {"own": "Exited", "theirs": "Up"})


@pytest.mark.slow
@pytest.mark.parametrize("way", ["a context", "the current context", "a machine"])
def test_an_engine_behind_a_context_or_a_machine_is_asked(world, podman, way):
    for name in ("CONTAINER_HOST", "DOCKER_HOST"):
        del world.env[name]
    if way == "a machine":
        (folder := world.user_home / "run/podman").mkdir(parents=True)
        (folder / "podman-machine-default-api.sock").symlink_to(podman.url.removeprefix("unix://"))
    else:  # The second is only reached through `docker`, which here leads to the test's engine.
        host = podman.url if way == "a context" else "ssh://engine.invalid"
        context = json.dumps({"Name": "mine", "Endpoints": {"docker": {"Host": host}}})
        files = {".docker/contexts/meta/0a/meta.json": context, ".docker/config.json": '{"currentContext": "mine"}'}
        world.write(files, world.user_home)
    # With an empty /run of its own, it can find no engine of this machine.
    apart = [
        "unshare",
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        'mount -t tmpfs none /run; "$@"',
        "sh",
    ]
    server = world.server(via=apart, XDG_RUNTIME_DIR=str(world.user_home / "run"), TMPDIR=str(world.user_home))
    ok(server.call("start_run", run_id="r", objective="x"))
    podman("run", "-d", "--name", "own", "--label", "safepark.run=r", *IDLES)
    scene = ok(server.call("park_run", **parking()))["scene"]
    assert (scene["verdict"], podman.states()) == ("clean", {"own": "Exited"})


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (None, "unverified"),
        (b"HTTP/1.0 500 no\r\n\r\n", "unverified"),
        (b"nonsense", "unverified"),
        ("closed", "clean"),
    ],
)
def test_an_engine_that_cannot_be_asked_is_said_so_and_asked_once(world, monkeypatch, answer, verdict):
    monkeypatch.chdir(world.user_home)
    listener, asked = world.cleanup.enter_context(socket.socket(socket.AF_UNIX)), []
    listener.bind("engine.sock")
    os.environ["DOCKER_HOST"] = "unix://engine.sock"

    def serve():
        while True:
            asked.append(world.cleanup.enter_context(listener.accept()[0]))
            if answer:
                asked[-1].recv(9999), asked[-1].send(answer), asked[-1].close()

    def serve_until_closed():
        with suppress(OSError):
            serve()

    if answer != "closed":
        listener.listen()
        threading.Thread(target=serve_until_closed, daemon=True).start()
    scene = ok(world.started().call("park_run", **parking()))["scene"]
    assert (scene["verdict"], len(asked)) == (verdict, verdict == "unverified")
    assert verdict == "clean" or "engine.sock could not be asked" in scene["reason"]


@pytest.mark.parametrize(
    ("line", "starts"),
    [
        ("docker ps; docker compose logs -f; docker build -t x .", []),
        ("sudo docker -H unix:///s container run --name=db pg", [ContainerStart("run", "db", ["--name=db", "pg"])]),
        ("bash -lc 'cd sub && podman start a b'", [ContainerStart("start", words=["a", "b"])]),
        ("cd sub\ndocker-compose -f ops/c.yml \\\n up -d >log 2>&1", [ContainerStart("compose", folder="/p/sub/ops")]),
        ("docker compose -p shop run -p 80:80 web", [ContainerStart("compose", "shop", folder="/p")]),
        (
            "cat >README <<'EOF'\nBuild & test:\ndocker start pg\nEOF\ndocker start own",
            [ContainerStart("start", words=["own"])],
        ),
        ("docker run pg; cat <<E\nit's\nE", [ContainerStart("run", words=["pg"])]),
    ],
)
def test_which_containers_a_command_line_would_start(line, starts):
    assert list(starts_in(line, "/p")) == starts
