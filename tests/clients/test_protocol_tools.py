"""MCP Inspector and the conformance suite."""

import asyncio
import re
import subprocess
from contextlib import suppress

import pytest

from harness import ROOT
from safepark.operations.tokens import issue_token

pytestmark = pytest.mark.clients
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "resources-list",
    "prompts-list",
    "completion-complete",
    "dns-rebinding-protection",
]


def test_the_inspector_script_parks_and_resumes(world):
    script = world.spawn(
        [ROOT / "client-configs/inspector/park-and-resume.sh"], {"INSPECTOR": "mcp-inspector"}, stderr=subprocess.STDOUT
    )
    said = script.communicate(timeout=180)[0]
    assert script.returncode == 0 and re.search(
        '"state": "parked".*"attempt": 2.*"state": "finished"', said, re.DOTALL
    ), said


@pytest.mark.anyio
async def test_the_conformance_scenarios_for_any_server(world):
    port, token = int(world.serve_http().rpartition(":")[2]), world.do(issue_token, "agent", "suite")
    connections = []  # the loop keeps only a weak reference to a task

    async def add_token(reader, writer):
        """The suite cannot send a token, so this adds one to each request and changes nothing else."""
        connections.append(asyncio.current_task())
        upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", port)

        async def pump(source, sink, header=b""):
            with suppress(ConnectionError):
                while chunk := await source.read(65536):
                    sink.write(chunk.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\n" + header, 1))
            sink.close()

        with suppress(asyncio.CancelledError):  # a stream may still be open when the test ends
            await asyncio.gather(
                pump(reader, upstream, f"Authorization: Bearer {token}\r\n".encode()),
                pump(upstream_reader, writer),
            )

    proxy = await asyncio.start_server(add_token, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/mcp"
    for scenario in SCENARIOS:
        suite = world.spawn(["conformance", "server", "--url", url, "--scenario", scenario], stderr=subprocess.STDOUT)
        said, _ = await asyncio.to_thread(suite.communicate, timeout=60)
        assert suite.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", said), said
    proxy.close()
