"""This module confines a command: with bubblewrap, with Landlock or with Seatbelt, whichever holds on this machine.

All three are given the same rules. A rule holds for a path and all below it, and the deepest one counts.
"""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from safepark import markers
from safepark.core.model.proof import SandboxKind
from safepark.errors import Refusal
from safepark.host.paths import is_inside
from safepark.host.processes.commands import kill_group, own_module
from safepark.host.processes.identity import BASE_EXECUTABLE
from safepark.remedies import Remedy

Access = Literal["hidden", "read", "write"]
_KEPT_BYTES = 128 << 20  # cargo and go report their tests in it.
_GRACE_SECONDS = 3
# It says what it could do, and the first must be all.
_PROBE = """
import socket, sys
inside, outside, private, port = sys.argv[1:]
tries = {
    "write its own folder": lambda: open(inside, "w"),
    "write outside": lambda: open(outside, "w"),
    "read a private file": lambda: open(private).read()[0],
    "reach a server outside": lambda: socket.create_connection(("127.0.0.1", int(port)), 5),
}
for name, attempt in tries.items():
    try:
        attempt()
        print(name)
    except (OSError, IndexError):
        pass
"""


class Rule(NamedTuple):
    path: str
    access: Access
    source: str | None = None  # This is shown in its place, which only bubblewrap can do.


class Command(NamedTuple):
    argv: Sequence[str]
    folder: str
    environment: Mapping[str, str]
    rules: Sequence[Rule]
    network: bool
    scratch: Path
    timeout: float
    links: Collection[str] = ()  # These still lead where they do, although their folder is hidden.


class Ran(NamedTuple):
    code: int | None
    output: str
    problem: str
    seconds: float


async def choose_sandbox(scratch: Path, private: Path) -> SandboxKind:
    """Return the first that passes a probe. `private` is a folder that no gate may read."""
    kinds: list[SandboxKind] = {"linux": ["bubblewrap", "landlock"], "darwin": ["seatbelt"]}.get(sys.platform, [])  # type: ignore[assignment]
    problems = []
    for kind in kinds:
        problem = await _probe(kind, scratch, private)
        if problem is None:
            return kind
        problems.append(f"{kind}: {problem}")
    message = f"No sandbox works here, so no gate is run ({'; '.join(problems) or 'this system has none'})."
    raise Refusal("gate_unusable", message, Remedy("install_a_sandbox"))


async def _probe(kind: SandboxKind, scratch: Path, private: Path) -> str | None:
    if kind == "bubblewrap" and not shutil.which("bwrap"):
        return "bwrap is not installed"
    own, secret = scratch / "probe", private / "probe"
    own.mkdir(exist_ok=True)
    if not secret.exists():
        secret.write_text("This shows whether a sandbox holds.\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = [own / "inside", scratch / "outside", secret, server.getsockname()[1]]
        argv = [BASE_EXECUTABLE, "-I", "-S", "-c", _PROBE, *map(str, arguments)]
        rules = [Rule(str(own), "write"), Rule(str(private), "hidden")]
        ran = await run_confined(kind, Command(argv, str(own), {}, rules, False, scratch, 60))
    lines = ran.output.strip().splitlines()
    if ran.code != 0:
        return lines[-1] if lines else ran.problem or f"it exited with {ran.code}"
    return None if lines == ["write its own folder"] else f"a command in it could {', '.join(lines) or 'do nothing'}"


async def run_confined(kind: SandboxKind, command: Command) -> Ran:
    """All that the command has started is ended with it."""
    rules = sorted(command.rules, key=lambda rule: len(Path(rule.path).parts))
    argv = list(command.argv)
    if kind == "bubblewrap":
        return await _run_in_bubblewrap(command, rules)
    if kind == "seatbelt":
        argv = ["/usr/bin/sandbox-exec", "-p", seatbelt_profile(rules, command.network, listening_ports()), *argv]
    landlock = {"rules": rules, "network": command.network} if kind == "landlock" else None
    order = json.dumps([argv, command.folder, dict(command.environment), str(command.scratch), landlock])
    environment = markers.unmarked() | {name: each for name, each in command.environment.items() if name == markers.RUN}
    return await _run(own_module("safepark.gates.warden"), environment, order, command)


async def _run_in_bubblewrap(command: Command, rules: list[Rule]) -> Ran:
    while True:
        # A socket can be reached through a folder that is only readable.
        sockets = [path for path in _socket_files() if access_at(path, rules) == "read"]
        options = _for_bubblewrap(command, [*rules, *(Rule(path, "hidden") for path in sockets)])
        argv = [shutil.which("bwrap") or "bwrap", *options, "--", *command.argv]
        ran = await _run(argv, command.environment, "", command)
        # bubblewrap starts nothing if another program has just removed one that it is to cover.
        refusal = ran.output if ran.code == 1 and ran.output.startswith("bwrap: ") else ""
        if not any(path in refusal and not os.path.exists(path) for path in sockets):
            return ran


async def _run(argv: list[str], environment: Mapping[str, str], stdin: str, command: Command) -> Ran:
    began, output = time.monotonic(), bytearray()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(
        *argv,
        cwd=command.scratch,
        env=environment,
        start_new_session=True,
        **pipes,  # type: ignore[arg-type]
    )
    assert process.stdin is not None and process.stdout is not None
    process.stdin.write(f"{stdin}\n".encode() if stdin else b"")
    if not stdin:
        process.stdin.close()
    problem = ""
    try:
        async with asyncio.timeout(command.timeout):
            while chunk := await process.stdout.read(1 << 20):
                output += chunk
                del output[:-_KEPT_BYTES]
            await process.wait()
    except TimeoutError:
        problem = f"did not end within {command.timeout:g} s"
    finally:
        process.stdin.close()  # That tells a warden to end it all.
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS if stdin else 0)
        if process.returncode is None:
            kill_group(process.pid)
            await process.stdout.read()
            await process.wait()
    code = None if problem else process.returncode
    return Ran(code, output.decode(errors="replace"), problem, round(time.monotonic() - began, 3))


def access_at(path: str, rules: Sequence[Rule]) -> Access:
    """What a rule has put something else in the place of is hidden."""
    above = [rule for rule in rules if Path(path).is_relative_to(rule.path)]
    rule = max(reversed(above), key=lambda each: len(each.path), default=Rule("/", "read"))
    return "hidden" if rule.source else rule.access


def _for_bubblewrap(command: Command, rules: list[Rule]) -> Iterator[str]:
    yield from ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
    yield from ["--share-net"] if command.network else []
    yield from ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    (empty := command.scratch / "empty").touch()
    sealed = []
    for index, (path, access, source) in enumerate(rules):
        # A home folder in /tmp is covered too, so that it is there and cannot be written.
        above = [rule for rule in rules[:index] if rule.path != "/tmp"]
        if access != "hidden":
            yield from ("--bind" if access == "write" else "--ro-bind", source or path, path)
        elif access_at(path, above) == "hidden" or not os.path.exists(path):
            continue
        elif os.path.isdir(path):
            sealed.append(path)
            yield from ("--tmpfs", path)
        else:
            yield from ("--ro-bind", str(empty), path)
    for link in command.links:
        if access_at(link, rules) == "hidden" and not any(is_inside(rule.path, [link]) for rule in rules):
            yield from ("--symlink", os.readlink(link), link)
    for path in sealed:
        yield from ("--remount-ro", path)
    yield from ("--chdir", command.folder)


def _socket_files() -> set[str]:
    with suppress(OSError):
        listed = re.findall(r" (/.*)$", os.fsdecode(Path("/proc/net/unix").read_bytes()), re.MULTILINE)
        return {os.path.realpath(path) for path in listed if os.path.exists(path) and not path.startswith("/dev/")}
    return set()


def listening_ports() -> list[int]:
    """Return those of the servers that are there already. Only bubblewrap gives a gate a loopback of its own."""
    if sys.platform == "linux":
        tables = "".join(each.read_text() for each in Path("/proc/net").glob("tcp*"))
        return sorted({int(port, 16) for port in re.findall(r":(\w{4}) \w+:0000 0A ", tables)})
    listing = subprocess.run(["/usr/sbin/netstat", "-an", "-p", "tcp"], capture_output=True, text=True).stdout
    return sorted({int(port) for port in re.findall(r"\.(\d+)\s+\S+\s+LISTEN", listing)})


def seatbelt_profile(rules: Sequence[Rule], network: bool, foreign_ports: Sequence[int]) -> str:
    """In this language, the last line that matches counts."""
    lines = [
        "(version 1) (allow default) (deny file-write*) (deny appleevent-send) (deny lsopen)",
        "(deny signal) (allow signal (target same-sandbox))",
        '(deny mach-lookup (global-name "com.apple.SecurityServer"))',
        '(allow file-write* (regex #"^/dev/(null|zero|tty.*|ptmx|fd/.*|dtracehelper)$"))',
        "(deny network*)",
    ]
    if network:
        lines.append('(allow network* (local ip) (remote ip) (literal "/private/var/run/mDNSResponder"))')
    else:
        lines.append('(allow network-bind network-inbound (local ip "*:*"))')
        lines.append('(allow network-outbound (remote ip "localhost:*"))')
        lines += [f'(deny network-outbound (remote ip "localhost:{port}"))' for port in foreign_ports]
    verbs = {
        "hidden": "deny file-read-data",
        "read": "allow file-read-data",
        "write": "allow file-read-data file-write* network*",
    }
    lines += [f"({verbs[rule.access]} (subpath {json.dumps(rule.path, ensure_ascii=False)}))" for rule in rules]
    return "\n".join(lines)
