"""MCP Inspector and the conformance suite."""

import re
import subprocess

import pytest

from harness import ROOT
from relay import Relay
from safepark.entry.tokens import issue_token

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


def test_the_conformance_scenarios_for_any_server(world):
    port, token = int(world.serve_http().rpartition(":")[2]), world.do(issue_token, "agent", "suite")

    def add_token(chunk):
        """The suite cannot send a token, so this adds one to each request and changes nothing else."""
        return chunk.replace(b" HTTP/1.1\r\n", f" HTTP/1.1\r\nAuthorization: Bearer {token}\r\n".encode(), 1)

    url = f"http://127.0.0.1:{Relay(world.cleanup, port, rewrite=add_token).address[1]}/mcp"
    for scenario in SCENARIOS:
        suite = world.spawn(["conformance", "server", "--url", url, "--scenario", scenario], stderr=subprocess.STDOUT)
        said, _ = suite.communicate(timeout=60)
        assert suite.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", said), said
