"""The cost of a call, of starting, and of a hook."""

import itertools
import json
import subprocess
import sys
import time

import aiosqlite
from anyio.from_thread import start_blocking_portal

from benchmarks.measuring import PEERS, Figure, interleaved, peak_mib, peer, timed
from harness import SAFEPARK, ok, parking
from safepark.home.notes import Session, write_note
from safepark_server.wire import StdioClient

BARE_SERVER = [
    sys.executable,
    "-c",
    "from mcp.server import MCPServer; s = MCPServer('bare', log_level='ERROR'); s.tool('noop')(lambda: 1); s.run()",
]


def raw_call(client, tool, **arguments):
    client.send({"id": 0, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
    result = client.receive()["result"]
    assert not result.get("isError"), result


def park_and_resume(world):
    ours, numbers = world.server(cwd=world.user_home), itertools.count()
    bare = world.cleanup.enter_context(StdioClient(BARE_SERVER, world.env))
    continuum = StdioClient(
        [PEERS / "continuum-mcp"], world.env | {"CONTINUUM_MCP_ALLOW": "bench"}, world.folder, "bench"
    )
    world.cleanup.enter_context(continuum)
    portal = world.cleanup.enter_context(start_blocking_portal())
    database = world.cleanup.enter_context(
        portal.wrap_async_context_manager(aiosqlite.connect(world.folder / "floor.db"))
    )
    portal.call(database.executescript, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")

    async def commit():
        started = time.perf_counter()
        await database.execute("INSERT INTO t VALUES (1)")
        await database.commit()
        return (time.perf_counter() - started) * 1000

    def safepark():
        ok(ours.call("start_run", run_id=(run_id := f"r{next(numbers)}"), objective="x"))
        park = timed(raw_call, ours, "park_run", run_id=run_id, **parking())
        world.signal(run_id)
        return park + timed(raw_call, ours, "resume_run", run_id=run_id)

    def checkpoint_and_resume():
        raw_call(continuum, "continuum_record_progress", run_id=(run_id := f"c{next(numbers)}"), completed=1, goal="x")
        return sum(
            timed(raw_call, continuum, tool, run_id=run_id) for tool in ("continuum_checkpoint", "continuum_resume")
        )

    took = interleaved(
        200,
        20,
        safepark=safepark,
        floor=lambda: sum(timed(raw_call, bare, "noop") + portal.call(commit) for _ in range(2)),
        langgraph=peer(world, "langgraph"),
        continuum=checkpoint_and_resume,
    )
    what = "`park_run` and `resume_run`"
    yield Figure(what, took["safepark"], "two no-op calls and two commits", took["floor"])
    yield Figure(what, took["safepark"], "LangGraph interrupt and resume", took["langgraph"])
    yield Figure(what, took["safepark"], "continuum-agent checkpoint and resume", took["continuum"])


def start_up(world):
    for number in range(50):
        ok(world.started(f"r{number}").call("park_run", **parking(run_id=f"r{number}")))
    memory = {}

    def start(name, argv):
        started = time.perf_counter()
        with StdioClient(argv, world.env, world.workspace) as client:
            client.request("tools/list")
            took = (time.perf_counter() - started) * 1000
            memory[name] = peak_mib(client.process.pid)
        return took

    took = interleaved(
        75,
        ours=lambda: start("ours", [SAFEPARK, "serve"]),
        bare=lambda: start("bare", BARE_SERVER),
        list=lambda: timed(world.cli, "list"),
    )
    yield Figure("start to `tools/list`", took["ours"], "a bare SDK server", took["bare"])
    yield Figure("memory after start", memory["ours"], unit="MiB")
    yield Figure("`safepark list`", took["list"], "a bare SDK server's start", took["bare"])


def hook(world):
    ok(world.server(CLAUDE_CODE_SESSION_ID="held").call("park_run", **parking(objective="x")))

    write_note(world.home, "free", Session("free", headless=True))
    failure = {"error": "Exit code 1\n" + "FAILED tests/test_billing.py::test_total - AssertionError: 3 != 4\n" * 200}

    def run(argv, session="", name="PreToolUse", **more):
        call = {"tool_name": "Bash", "tool_input": {"command": "pytest -q tests/test_billing.py"}}
        event = json.dumps({"hook_event_name": name, "session_id": session, **call, **more}).encode()
        started = time.perf_counter()
        answer = subprocess.run(argv, input=event, env=world.env, stdout=subprocess.PIPE, check=True).stdout
        assert (b"deny" in answer) == (session == "held")
        return (time.perf_counter() - started) * 1000

    command = [SAFEPARK, "hook", "--client", "claude-code"]
    took = interleaved(
        200,
        allows=lambda: run(command, "free"),
        after=lambda: run(command, "free", "PostToolUseFailure", **failure),
        denies=lambda: run(command, "held"),
        python=lambda: run([sys.executable, "-c", "import json, sqlite3"]),
    )
    for case in ("allows", "denies"):
        yield Figure(f"the hook before a tool, when it {case}", took[case], "`import json, sqlite3`", took["python"])
    yield Figure("the hook after a command that failed", took["after"], "the hook before it", took["allows"])
