"""The engine decides the way on; the tools and the command line word it."""

import ast
from string import Formatter
from typing import get_args

from harness import ROOT, ok, parking
from safepark.remedies import RemedyName
from safepark_server.cli.advice import FOR_PEOPLE
from safepark_tools import TOOLS
from safepark_tools.advice import FOR_AGENTS, FOR_ANYONE

WORDING = FOR_ANYONE | FOR_AGENTS


def calls_in_the_engine(*names):
    for file in (ROOT / "safepark").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in names:
                yield node


def test_the_engine_words_no_next():
    ways_on = [call.args[2] for call in calls_in_the_engine("Refusal", "RecordedRefusal")]
    assert len(ways_on) > 50
    assert [ast.unparse(each) for each in ways_on if isinstance(each, ast.Constant | ast.JoinedStr)] == []


def test_each_remedy_is_worded_and_given_the_facts_that_its_wording_needs():
    assert set(WORDING) == set(get_args(RemedyName))
    for call in calls_in_the_engine("Remedy"):
        name, given = getattr(call.args[0], "value", None), {each.arg for each in call.keywords}
        for wording in (WORDING, FOR_PEOPLE):
            assert {field for _, field, _, _ in Formatter().parse(wording.get(name, "")) if field} <= given, name


def test_a_terminal_is_never_told_to_call_a_tool(world):
    world.configure(gates={"tests": {"command": ["false"]}})
    world.write({"a": "1"})
    ok(world.started().call("park_run", **parking()))
    said = world.cli("seal", "a", "--gate", "tests", answer="y", status=1).stderr
    assert "then seal it again" in said and "seal_artifact" not in said
    assert "list_runs" not in world.cli("show", "nothing", status=1).stderr
    assert [text for text in (FOR_ANYONE | FOR_PEOPLE).values() if any(tool in text for tool in TOOLS)] == []
