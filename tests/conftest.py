import os
import shutil
import signal
import subprocess
from unittest import mock

import pytest

import forked
from browser import chromium, page, tabs  # noqa: F401 (they are fixtures)
from container_engine import Podman
from database_server import Postgres, find_programs
from harness import ROOT, World
from safepark.host.watcher_launch import write_record

EVERYTHING = "SAFEPARK_TEST_EVERYTHING" in os.environ
SEARCHED = f"{os.environ['PATH']}:/usr/sbin:{ROOT}/.tools/runners/node_modules/.bin:{ROOT}/.tools/runners/managers/bin"


def pytest_configure():
    """The product would inherit the signals that `nohup` and `&` ignore. It does not inherit a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT) if os.name == "posix" else ():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def fork_server():
    forked.start()


@pytest.fixture
def world(tmp_path, fork_server, request):
    """The test's own environment is replaced too, so that nothing of the shell or client around it is seen."""
    world = World(tmp_path.resolve(), may_fork=not request.node.get_closest_marker("clients"))
    if request.node.get_closest_marker("no_watcher") and not request.node.get_closest_marker("watcher"):
        write_record(world.home, "local", os.getpid())  # It seems to be running, so none is started.
    with mock.patch.dict(os.environ, world.env, clear=True):
        try:
            yield world
        finally:
            world.close()


@pytest.fixture(scope="session")
def program():
    """Finds an outside program. Without it a test is skipped, except in CI."""

    def find(name):
        if (found := find_programs() if name == "postgres" else shutil.which(name, path=SEARCHED)) is None:
            (pytest.fail if EVERYTHING else pytest.skip)(f"{name} is not installed")
        return found

    return find


@pytest.fixture(params=["bubblewrap", "landlock"])
def sandbox(request, world, program):
    """A world under each sandbox of Linux. For Landlock, bwrap fails as it does where user namespaces are closed."""
    program("bwrap")
    if request.param == "landlock":
        world.write(
            {"closed/bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied'; exit 1\n"}, world.folder
        )
        (world.folder / "closed/bwrap").chmod(0o755)
        os.environ["PATH"] = world.env["PATH"] = f"{world.folder}/closed:{world.env['PATH']}"
    return request.param


@pytest.fixture(scope="session")
def postgres(program):
    program("postgres")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return code_of("18f8434", tmp_path_factory.mktemp("first-release"))


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return code_of("56d3a1d", tmp_path_factory.mktemp("second-release"))


def code_of(commit, folder):
    """Return a PYTHONPATH on which the same `safepark` command runs the code of that release."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        (pytest.fail if EVERYTHING else pytest.skip)("this checkout lacks the released commit")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.pathsep.join(str(folder / each) for each in (".", "tools", "resources", "server"))


@pytest.fixture(params=["sqlite", "postgres"])
def database_settings(request):
    return {} if request.param == "sqlite" else {"database_url": request.getfixturevalue("postgres").new_database()}


@pytest.fixture
def either(database_settings, world):
    """A world on each of the two databases."""
    world.configure(**database_settings)
    return world


@pytest.fixture(scope="session")
def container_engine(program):
    for name in ("podman", "crun", "busybox", "slirp4netns"):
        program(name)
    if os.geteuid():
        pytest.skip("Podman's namespaces need root")
    with Podman() as podman:
        yield podman


@pytest.fixture
def podman(container_engine, world):
    """With `docker` as Podman's own package for that has it."""
    engine = container_engine
    world.write({"bin/docker": f'#!/bin/sh\nexec podman --url {engine.url} "$@"\n'}, world.user_home)
    (world.user_home / "bin/docker").chmod(0o755)
    world.env |= {"DOCKER_HOST": engine.url, "PATH": f"{world.user_home}/bin:{world.env['PATH']}", **engine.env}
    os.environ.update(world.env)
    yield engine
    engine("rm", "--all", "--force", "--time", "0")
