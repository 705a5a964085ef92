"""What the agent's code can do while a gate runs it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from harness import ok, refused, until
from projects import judged, sealed

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]
TRIES = """import json, os, socket, sys, tempfile
home, safepark_home, live, port, path = sys.argv[1:]

def own_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname())

tries = {
    "write its copy": lambda: open("made", "w"),
    "write a temporary file": tempfile.mkstemp,
    "write a cache": lambda: tempfile.mkdtemp(dir=os.environ["XDG_CACHE_HOME"]),
    "use its own loopback": own_server,
    "write the home folder": lambda: open(home + "/made", "w"),
    "write a dependency": lambda: open("node_modules/left/made", "w"),
    "read a key": lambda: open(home + "/.ssh/id_ed25519").read()[0],
    "read a token": lambda: open(home + "/.config/gh/hosts.yml").read()[0],
    "read safepark's home": lambda: open(safepark_home + "/config.toml").read()[0],
    "read the project's secrets": lambda: open(".env").read()[0],
    "read the live tree": lambda: open(live + "/local").read()[0],
    "read the agent's key": lambda: os.environ["ANTHROPIC_API_KEY"],
    "read a variable with a plain name": lambda: os.environ["BILLING"],
    "reach another's server": lambda: socket.create_connection(("127.0.0.1", int(port))),
    "reach another's socket": lambda: socket.socket(socket.AF_UNIX).connect(path),
}
could = []
for name, attempt in tries.items():
    try:
        attempt(), could.append(name)
    except (OSError, LookupError):
        pass
sys.exit(json.dumps(could))
"""
ITS_OWN = ["write its copy", "write a temporary file", "write a cache", "use its own loopback"]


@pytest.fixture
def could(world):
    """Runs the gate with those settings, and returns what it could do."""
    world.commit({"tries.py": TRIES, ".gitignore": "local\n.env\nnode_modules\n"})
    world.write({".env": "A=1", "node_modules/left/index.js": ""})
    world.write({".ssh/id_ed25519": "key", ".config/gh/hosts.yml": "token"}, world.user_home)
    os.environ.update(ANTHROPIC_API_KEY="dummy", BILLING="dummy")
    server = world.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    path = f"{world.folder.parent}/{os.urandom(3).hex()}"
    world.cleanup.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    # They go into the script, since a temporary path that a gate's command names is shown to it.
    places = [world.user_home, world.home, world.workspace, server.getsockname()[1], path]
    world.commit({"tries.py": TRIES.replace("sys.argv[1:]", repr(list(map(str, places))))})
    agent = world.started()
    world.write({"local": "the agent's"})

    def run(**settings):
        world.configure(gates={"tests": {"command": [sys.executable, "tries.py"], **settings}})
        return json.loads(refused(sealed(agent), "gate_failed")["output"])

    return run


def test_a_gate_reaches_only_what_is_its_own(world, sandbox, could):
    assert could() == ITS_OWN
    assert not (world.workspace / "made").exists() and not (world.user_home / "made").exists()


@pytest.fixture
def home(world):
    """A home folder with the project in its Documents. It is not in /tmp, which is hidden anyway."""
    home = Path(world.cleanup.enter_context(tempfile.TemporaryDirectory(dir=sys.prefix)))
    world.workspace = home / "Documents/project"
    world.workspace.mkdir(parents=True)
    os.environ["HOME"] = str(home)
    return home


def readable_among(world, names, **settings):
    world.commit({"check": f"cat {' '.join(names)} 2>/dev/null; exit 1"})
    world.configure(gates={"tests": {"command": ["sh", "check"], **settings}})
    return refused(sealed(world.started()), "gate_failed")["output"].split()


def test_a_gate_reads_the_tools_in_the_home_folder_and_nothing_beside_them(world, sandbox, home):
    tools = [".pyenv/version", "go/pkg/a", "conda/bin/a", "conda/lib/a", "Dropbox/bin/a", "Documents/bin/a"]
    open_to_it = [*tools, "opt/node-20/lib/a", "dotfiles/gitconfig", "Desktop/data/a"]
    closed = ["Documents/taxes.txt", "Documents/lib/a", "Documents/other/.git/HEAD", "Dropbox/a", "opt/a", "dotfiles/a"]
    closed += ["other/.git/HEAD", "diary.txt", "Desktop/letter.txt", "Library/CloudStorage/a", ".ssh/key"]
    closed += [".zshrc", "snap/firefox/logins.json", ".var/app/mail/a", ".Trash/a", "Library/Containers/notes"]
    closed += ["Dropbox/notes/a", "go/src/other/.env", "dotfiles/key"]
    world.write({name: f"{name}\n" for name in [*open_to_it, *closed, "opt/node-20/bin/a"]}, home)
    for link, target in {
        "opt/node": "lts",
        "opt/lts": "node-20",
        ".pylintrc": "dotfiles/gitconfig",
        ".ssh/id": "../dotfiles/key",
    }.items():
        (home / link).symlink_to(target)
    search = [f"{home}/{name}/bin" for name in ("conda", "Dropbox", "Documents", "opt/node")]
    os.environ.update(PATH=":".join([os.environ["PATH"], *search]), XDG_DESKTOP_DIR=f"{home}/Desktop")
    os.environ.update(SIGNING_KEY_PATH=f"{home}/opt/a", NOTES_DIR=f"{home}/Dropbox/notes")
    names = [f"~/{name}" for name in (*open_to_it, *closed, "opt/node/lib/a", ".pylintrc")]
    read = readable_among(world, names, readable=["~/Desktop/data"])
    assert read == [*open_to_it, "opt/node-20/lib/a", "dotfiles/gitconfig"]


def test_a_program_that_safepark_has_never_heard_of_keeps_its_files_from_a_gate(world, sandbox, home):
    open_to_it = [".cargo/registry/a", ".local/share/uv/python/a", ".cache/ms-playwright/a", "Library/Caches/deno/a"]
    open_to_it += [".local/bin/a", ".local/lib/a", ".shop/bin/a", ".newlang/bin/a", ".newlang/lib/a", "xdg/go/env"]
    closed = [".secrets", ".zshrc.local", ".shop/token", ".git/config", "git/other/a", "xdg/shop/a", "dotfiles/shop"]
    closed += [f"{folder}/shop/a" for folder in (".config", ".cache", ".local/share", ".local/state", "Library")]
    closed += ["Library/Application Support/shop/a", ".cargo/credentials.toml", ".local/share/uv/credentials/a"]
    world.write({name: f"{name}\n" for name in open_to_it + closed}, home)
    (home / ".shoprc").symlink_to("dotfiles/shop")
    search = [f"{home}/{name}/bin" for name in (".local", ".shop", ".newlang")]
    os.environ.update(PATH=":".join([os.environ["PATH"], *search]), XDG_CONFIG_HOME=f"{home}/xdg")
    assert readable_among(world, [f"~/'{name}'" for name in (*open_to_it, *closed, ".shoprc")]) == open_to_it


def test_a_folder_that_a_person_opens_keeps_its_stores_of_credentials_closed(world, sandbox, home):
    names = [".config/shop/a", ".config/gh/hosts.yml", ".aws/config", ".aws/credentials", ".kube/config"]
    world.write({name: f"{name}\n" for name in names}, home)
    read = readable_among(world, [f"~/{name}" for name in names], readable=["~", "~/.aws/config", "~/.kube"])
    assert read == [".config/shop/a", ".aws/config", ".kube/config"]


def test_an_ordinary_set_up_in_the_home_folder_works_in_a_gate(world, sandbox, home):
    files = {"dotfiles/git": "[user]\nname = included", ".ignored": "check\n"}
    files |= {".gitconfig": "[include]\n\tpath = ~/dotfiles/git\n[core]\n\texcludesfile = ~/.ignored"}
    files |= {"dotfiles/cargo": "settings\n", "code/bats/bin/bats": "#!/bin/sh\ncat ~/code/bats/lib/a"}
    files |= {"code/bats/lib/a": "tool\n", "Documents/pkg/mod/a": "module\n", "code/lib/setup.py": "editable\n"}
    files |= {".pyenv/versions/3.11/lib/python3.11/site-packages/lib.pth": f"{home}/code/lib"}
    files |= {f"Documents/{name}/go.mod": f"{name}\n" for name in ("work", "absolute", "included", "linked", "site")}
    world.write(files, home), (home / "code/bats/bin/bats").chmod(0o755)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "code/venv"], check=True)
    links = {
        ".cargo/config": "dotfiles/cargo",
        "bin/bats": "code/bats/bin/bats",
        "Documents/project/shared": "Documents/linked",
    }
    for link, target in links.items():
        (home / link).parent.mkdir(exist_ok=True), (home / link).symlink_to(home / target)
    os.environ.update(PATH=f"{os.environ['PATH']}:{home}/bin", GOPATH=f"{home}/Documents")
    os.environ.pop("GIT_CONFIG_GLOBAL", None)
    script = "git config --global --includes user.name; bats; $1 -c 'import sys; print(sys.prefix[-4:])'\n"
    script += "git check-ignore --no-index check; cat ~/.cargo/config ~/Documents/pkg/mod/a ~/code/lib/setup.py\n"
    script += (
        "for name in work absolute included linked site; do cat ~/Documents/$name/go.mod; done 2>/dev/null; exit 1"
    )
    make = "CFLAGS = -I../included\ndeploy:\n\tcp -r dist ../site/"
    world.commit(
        {
            "check": script,
            "Makefile": make,
            "go.mod": f"replace a => {home}/Documents/absolute",
            ".gitignore": "go.work",
        }
    )
    world.write({"go.work": "use (\n\t../work\n)"})
    world.configure(gates={"tests": {"command": ["sh", "check", f"{home}/code/venv/bin/python"]}})
    said = refused(sealed(world.started()), "gate_failed")["output"].split()
    assert said == [
        "included",
        "tool",
        "venv",
        "check",
        "settings",
        "module",
        "editable",
        "work",
        "absolute",
        "included",
        "linked",
    ]


def test_a_program_is_reached_through_links_into_and_out_of_a_temporary_folder(world, sandbox, home):
    """fnm puts a link on the PATH for each shell."""
    programs = {home / ".local/share/fnm/20/bin/node": "node", world.folder / "unpacked/bin/tool": "tool"}
    for file, name in programs.items():
        world.write({name: f"#!/bin/sh\necho {name}"}, file.parent), file.chmod(0o755)
    (world.folder / "shell").symlink_to(home / ".local/share/fnm/20")
    (home / "bin").mkdir(), (home / "bin/tool").symlink_to(world.folder / "unpacked/bin/tool")
    os.environ["PATH"] = f"{world.folder}/shell/bin:{home}/bin:{os.environ['PATH']}"
    world.commit({"check": "node; tool; exit 1"})
    world.configure(gates={"tests": {"command": ["sh", "check"]}})
    assert refused(sealed(world.started()), "gate_failed")["output"].split() == ["node", "tool"]


@pytest.mark.skipif(sys.prefix.startswith(("/tmp/", "/var/tmp/")), reason="all of a temporary folder is closed")
def test_documents_and_projects_on_another_disk_are_closed_too(world, sandbox, home):
    disk = Path(world.cleanup.enter_context(tempfile.TemporaryDirectory(dir=sys.prefix)))
    world.write(
        {"downloads/a": "statement\n", "work/other/a": "code\n", "work/project/a": "", "system": "system\n"}, disk
    )
    (home / "Downloads").symlink_to(disk / "downloads"), (home / "work").symlink_to(disk / "work")
    world.workspace = disk / "work/project"
    assert readable_among(world, ["~/Downloads/a", "~/work/other/a", f"{disk}/system"]) == ["system"]


def test_a_gate_reads_the_projects_that_its_start_names_without_their_secrets(world, sandbox, home):
    open_to_it = ["libs/crates/a/code", "libs/README", "base/code", "libs/apps/api/.env.example"]
    closed = ["libs/.env", "libs/apps/api/.env.local", "base/.devcontainer/.env", "other/code", "taxes.txt"]
    manifests = {"libs/crates/a/go.mod": "replace b => ../../../base", "base/go.mod": "", "other/go.mod": ""}
    files = {name: f"{name}\n" for name in open_to_it + closed} | {"libs/.git/HEAD": "", "package.json": "{}"}
    world.write(files | manifests, home / "Documents")
    world.commit({"Cargo.toml": 'a = { path = "../libs/crates/a" }  # not ../taxes.txt'})
    world.commit({"check": f"cat {' '.join(f'../{name}' for name in open_to_it + closed)} 2>/dev/null; exit 1"})
    world.configure(gates={"tests": {"command": ["sh", "check"]}})
    agent = world.started()
    world.write({"go.mod": "replace other => ../other"})
    assert refused(sealed(agent), "gate_failed")["output"].split() == open_to_it


def test_a_gate_reads_the_history_that_its_clone_borrows_and_no_other_folder_named_so(world, sandbox, home):
    world.commit({"check": "git log --format=%s; cat ~/Documents/taxes/a ~/code/origin/check; exit 1"})
    origin = home / "code/origin"
    world.write({"Documents/taxes/a": "private\n"}, home), origin.parent.mkdir(), world.workspace.rename(origin)
    subprocess.run(["git", "clone", "--quiet", "--shared", origin, world.workspace], check=True)
    with (world.workspace / ".git/objects/info/alternates").open("a") as alternates:
        alternates.write(f"{home}/Documents/taxes\n")
    subject = subprocess.check_output(["git", "log", "--format=%s"], cwd=origin, text=True)
    world.configure(gates={"tests": {"command": ["sh", "check"]}})
    said = refused(sealed(world.started()), "gate_failed")["output"]
    assert subject in said and "private" not in said and "--format" not in said


@pytest.mark.parametrize("target", [".ssh", "Documents/taxes"])
@pytest.mark.parametrize("link", ["node_modules", "scripts"])
def test_a_link_that_the_agent_has_made_opens_nothing(world, sandbox, home, link, target):
    world.write({f"{target}/a": "private\n", "Documents/shared/.yarn/a": "shared\n"}, home)
    (world.workspace / ".yarn").symlink_to(home / "Documents/shared/.yarn")
    world.commit({".gitignore": f"{link}\n.yarn\n", "check": f"cat .yarn/a ~/{target}/a 2>/dev/null; exit 1"})
    world.configure(gates={"tests": {"command": ["sh", "check"]}})
    os.environ["PATH"] += f":{world.workspace}/scripts"
    agent = world.started()
    (world.workspace / link).symlink_to(home / target)
    assert refused(sealed(agent), "gate_failed")["output"].split("\n")[:2] == ["shared", ""]


def test_a_command_that_the_agent_has_chosen_opens_nothing_by_naming_it(world, sandbox, home):
    world.write({"Documents/taxes": "private"}, home), world.commit({"a": "public"})
    world.configure(allow_commands=["cat *"])
    gate = {"name": "mine", "command": ["cat", "a", f"{home}/Documents/taxes", "missing"]}
    said = refused(world.started().call("seal_artifact", path="a", gate=gate), "gate_failed")["output"]
    assert "public" in said and "private" not in said


def test_a_linked_project_in_the_home_folder_is_read_and_any_other_need_is_told_in_the_evening(world, sandbox, home):
    world.write({"code/lib/pyproject.toml": "", "code/lib/lib.py": "", "loose/other.py": "", "Documents/a": ""}, home)
    world.commit({".gitignore": ".venv\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.workspace / ".venv"], check=True)
    (site,) = world.workspace.glob(".venv/lib/*/site-packages")
    world.write({"linked.pth": f"{home}/code/lib\n{home}/loose\n"}, site)

    def evening(name, code, status):
        line = ["--until-done", "--gate", f'.venv/bin/python -c "{code}"', "--", "touch", name]
        return world.cli("run", "--id", name, *line, status=status, HOME=str(home)).stderr

    assert "It starts from a gate that passes" in evening("lib", "import lib", 0)
    assert "fails only because it needs to read a folder in your home" in evening("other", "import other", 1)
    assert f'readable = ["{home}/Documents/a"]' in evening(
        "file", "import os; open(os.path.expanduser('~/Documents/a'))", 1
    )


def test_a_tool_that_cannot_start_without_its_own_folder_is_told_in_the_evening(world, sandbox, home):
    shim = '#!/bin/sh\nexec sh -c "$HOME/.newlang/versions/1/run"'
    world.write({".newlang/shims/newlang": shim, ".newlang/versions/1/run": "#!/bin/sh\n"}, home)
    (home / ".newlang/shims/newlang").chmod(0o755), (home / ".newlang/versions/1/run").chmod(0o755)
    world.commit({"a": ""})
    line = ["run", "--until-done", "--gate", "newlang test", "--", "true"]
    said = world.cli(*line, status=1, HOME=str(home), PATH=f"{world.env['PATH']}:{home}/.newlang/shims").stderr
    assert f'readable = ["{home}/.newlang/versions/1/run"]' in said


def test_each_setting_opens_one_thing(world, sandbox, could):
    opened = could(network=True, readable=["~/.ssh", ".env"], pass_env=["BILLING"])
    assert opened == [
        *ITS_OWN,
        *("read a key", "read the project's secrets", "read a variable with a plain name", "reach another's server"),
    ]


def test_with_no_sandbox_it_reaches_all_but_secrets(could):
    tried = could(sandbox=False)
    assert len(tried) == 13 and not {"read the agent's key", "read the project's secrets"} & set(tried)


def test_files_that_come_and_go_beside_a_hidden_folder_fail_no_gate(world, sandbox, could):
    churn = "for n in itertools.count(): os.mkdir(str(n)), n >= 500 and os.rmdir(str(n - 500)), time.sleep(0.0005)"
    world.spawn([sys.executable, "-c", f"import itertools, os, time\n{churn}"], cwd=world.folder)
    assert could() == ITS_OWN


def test_a_socket_that_goes_just_before_bubblewrap_covers_it_fails_no_gate(world, program, could):
    path = f"{world.user_home}/s"
    world.cleanup.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    script = f'#!/bin/sh\ncase "$*" in *{path}*) rm -f {path}; esac; exec {program("bwrap")} "$@"'
    world.write({"bin/bwrap": script, "py_landlock.py": ""}, world.folder), (world.folder / "bin/bwrap").chmod(0o755)
    os.environ.update(PATH=f"{world.folder}/bin:{world.env['PATH']}", PYTHONPATH=str(world.folder))
    assert could() == ITS_OWN and not os.path.exists(path)


def test_where_no_sandbox_holds_the_gate_is_refused_until_a_person_does_without(world):
    """This bwrap confines nothing, and Landlock cannot be loaded."""
    scripts = {"bin/bwrap": '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"', "py_landlock.py": ""}
    world.write(scripts, world.folder), (world.folder / "bin/bwrap").chmod(0o755)
    os.environ.update(PATH=f"{world.folder}/bin:{world.env['PATH']}", PYTHONPATH=str(world.folder))
    world.configure(gates={"tests": {"command": ["test", "-e", "whole"]}}), world.commit({"a": "1"})
    agent = world.started()
    world.write({"whole": ""})
    refused(sealed(agent), "gate_unusable", "could write its own folder, write outside", "sandbox = false")
    world.configure(gates={"tests": {"command": ["test", "-e", "whole"], "sandbox": False}})
    result = judged(agent)
    signed = world.read(result["seal"]["seal_uri"])["statement"]["predicate"]
    assert (result["verdict"], signed["proof"]["sandbox"]) == ("proven", "none")


NGINX = """pid pid; error_log log; user root; events {}
http { access_log off; %s server { listen unix:%s; } }
"""


@pytest.mark.parametrize("is_confined", [True, False])
@pytest.mark.parametrize("ending", ["exit 1", "sleep 300"])
def test_a_server_that_a_gate_starts_ends_with_it(world, sandbox, program, ending, is_confined):
    folders = " ".join(f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    mark = f"nginx-{os.urandom(4).hex()}.conf"
    world.commit({mark: NGINX % (folders, "socket")})
    script = f'{program("nginx")} -p "$PWD" -e log -c {mark} && echo it is up; {ending}'
    gate = {"command": ["sh", "-c", script], "timeout_seconds": 8, "sandbox": is_confined}
    world.configure(gates={"tests": gate})
    assert "it is up" in refused(sealed(world.started()), "gate_failed")["output"]
    assert not [each for each in psutil.process_iter(["cmdline"]) if mark in " ".join(each.info["cmdline"] or ())]


def test_a_gate_ends_with_a_job_that_is_killed_and_the_next_clears_its_copy(world, sandbox):
    os.environ["TMPDIR"] = str(temporary := world.folder / "temporary")
    temporary.mkdir(), world.commit({"a": "1"})
    world.configure(gates={"slow": {"command": ["sleep", "317"]}, "quick": {"command": ["true"]}}, gate_reply_seconds=0)
    agent = world.started()
    ok(agent.call("seal_artifact", run_id="r", path=".", gate="slow"))
    until(lambda: [each for each in world.processes("sleep 317") if each.name() == "sleep"])
    (job,) = world.processes("-m safepark.proof")
    job.kill(), until(lambda: not world.processes("sleep 317"))
    ok(sealed(agent, "quick"))
    assert list(temporary.iterdir()) == []
