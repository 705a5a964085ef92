"""The real server through the SDK's client, on both protocol generations."""

import json
import sys
import time
from contextlib import asynccontextmanager

import anyio
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from harness import ASKING, DECISION, SAFEPARK, SIGNAL, ok, parking, refused, until
from safepark_server.wire import StdioClient

both = pytest.mark.parametrize("mode", ["auto", "legacy"])
pytestmark = [pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"), pytest.mark.no_watcher]


@asynccontextmanager
async def connect(world, mode, **options):
    server = StdioServerParameters(command=SAFEPARK, args=["serve"], env=world.env, cwd=world.workspace)
    with anyio.fail_after(120):
        async with Client(server, mode=mode, **options) as client:
            yield client


async def call(client, tool, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error is not result.structured_content["ok"]
    return result.structured_content


@pytest.mark.slow
@both
@pytest.mark.anyio
async def test_tools_resources_prompts_and_completions(world, mode):
    async with connect(world, mode) as client:
        assert all(word in client.instructions[:250] for word in ("register_waiter", "park_run", "resume_run"))
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert {name for name, hints in tools.items() if hints.read_only_hint} == {"list_runs", "verify_seal"}
        assert tools["park_run"].destructive_hint

        ok(await call(client, "start_run", run_id="nightly", objective="x"))
        refused(await call(client, "list_runs", stat="parked"), "invalid_input", "stat")
        uri = ok(await call(client, "park_run", **parking()))["park_uri"]
        assert f"{uri}.md" in [str(each.uri) for each in (await client.list_resources()).resources]
        for template in (await client.list_resource_templates()).resource_templates:
            if "/runs/" in template.uri_template:
                (content,) = (await client.read_resource(template.uri_template.format(id="nightly"))).contents
                assert "nightly" in content.text and content.mime_type == template.mime_type
        with pytest.raises(MCPError, match="no run"):
            await client.read_resource("safepark://runs/other")

        reference = types.ResourceTemplateReference(uri="safepark://runs/{id}")
        assert (await client.complete(reference, {"name": "id", "value": "ni"})).completion.values == ["nightly"]
        assert [each.name for each in (await client.list_prompts()).prompts] == ["park", "wait", "resume"]
        assert "nightly" in (await client.get_prompt("resume", {"run_id": "nightly"})).messages[0].content.text


@pytest.mark.anyio
async def test_a_listener_hears_of_another_processs_change(world):
    world.started()
    async with connect(world, "auto") as client, client.listen(resource_subscriptions=["safepark://runs/r"]) as events:
        world.cli("signal", "r", "go")
        assert (await anext(aiter(events))).uri == "safepark://runs/r"


def test_an_older_subscriber_hears_of_another_processs_change(world):
    world.started()
    server = world.server()
    server.request("resources/subscribe", {"uri": "safepark://runs/r/trace"})
    world.started("other"), world.cli("signal", "other", "go"), server.request("ping")
    assert server.notifications == []
    world.cli("signal", "r", "go")
    assert server.receive()["params"]["uri"] == "safepark://runs/r/trace"


@both
@pytest.mark.anyio
async def test_a_long_park_reports_progress_and_stalls_no_other_call(world, mode):
    world.configure(quiet_seconds=600)
    watching = anyio.Event()

    async def progress(_done, _total, message):
        if "Watching" in message:
            watching.set()

    async with connect(world, mode) as client, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: call(client, "park_run", progress, **parking(objective="x")))
        await watching.wait()
        assert (await call(client, "list_runs"))["runs"][0]["state"] == "stopping"
        tasks.cancel_scope.cancel()


@both
@pytest.mark.anyio
async def test_only_a_filled_in_answer_is_a_persons_decision(world, mode):
    answers, shown = [], []

    async def person(_context, params):
        shown.append(params.message)
        action, content = answers.pop()
        return types.ElicitResult(action=action, content=content)

    async with connect(world, mode, elicitation_callback=person) as client:
        ok(await call(client, "start_run", run_id="r", objective="x"))
        asking = {"run_id": "r", "question": "Deploy?\x1b[2K", "action": {"to": "prod"}}
        for answer in [
            ("accept", {}),
            ("accept", None),
            ("decline", None),
            ("cancel", {"decision": "approve"}),
            ("accept", {"decision": "leave pending"}),
        ]:
            answers.append(answer)
            assert (await call(client, "request_approval", **asking))["request_status"] == "pending"
        assert '"to": "prod"' in shown[0] and "\\x1b" in shown[0]
        answers.append(("accept", {"decision": "approve"}))
        assert (await call(client, "request_approval", **asking))["request_status"] == "approved"
        assert world.show()["requests"][0]["decided_by"]["channel"] == "elicitation"

        ok(await call(client, "park_run", **parking()))
        answers.append(("decline", None))
        refused(await call(client, "resume_run"), "condition_not_met")
        answers.append(("accept", {"decision": "release"}))
        assert "released the run" in ok(await call(client, "resume_run"))["brief"]

        ok(await call(client, "park_run", **parking(DECISION, **ASKING)))
        answers.append(("accept", {"decision": "deny"}))
        assert ok(await call(client, "resume_run"))["recovery_only"]


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
@pytest.mark.anyio
async def test_a_question_is_answered_in_the_chat(world, mode):
    typed = ["", "db2", "leave pending", "blue"]

    async def person(_, asked):
        assert asked.message.startswith("Which")
        return types.ElicitResult(action="accept", content={"answer": typed.pop(0)})

    async with connect(world, mode, elicitation_callback=person) as client:
        for asking in ({"question": "Which host?"}, {"question": "Which slot?", "choices": ["blue", "green"]}):
            assert (await call(client, "ask_person", **asking))["request_status"] == "pending"
            assert (await call(client, "ask_person", **asking))["answer"] in ("db2", "blue")


@pytest.mark.anyio
async def test_what_is_granted_comes_first_or_is_not_asked_in_a_short_dialog(world):
    shown = []

    async def person(_, asked):
        shown.append(asked.message.splitlines()[0])
        return types.ElicitResult(action="decline")

    claude = types.Implementation(name="claude-code", version="1")
    async with connect(world, "legacy", elicitation_callback=person, client_info=claude) as client:
        ok(await call(client, "start_run", run_id="r", objective="x"))
        for action in ("./deploy production", f"pytest{' ' * 300}; ./deploy production"):
            ok(await call(client, "request_approval", run_id="r", question="Run the tests?", action={"run": action}))
    assert shown == ['Approve this action: {"run": "./deploy production"}']


@pytest.mark.slow
def test_a_wait_becomes_a_task_that_outlives_its_server(world):
    ok(world.started().call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
    }

    def new_server():
        client = StdioClient([SAFEPARK, "serve"], world.env, world.workspace)
        world.cleanup.push(client)
        return lambda method, **params: client.request(method, params | {"_meta": meta})

    first = new_server()
    task, dropped = (first("tools/call", name="wait_for_run", arguments={"run_id": "r"}) for _ in range(2))
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    first("tasks/cancel", taskId=dropped["taskId"])
    assert world.run().state == "waiting"
    second = new_server()
    assert second("tasks/get", taskId=task["taskId"])["status"] == "working"
    world.signal()
    assert second("tasks/get", taskId=task["taskId"])["result"]["structuredContent"]["settled"]
    assert second("tasks/get", taskId=dropped["taskId"])["status"] == "cancelled"
    ended = [second("tasks/get", taskId=each["taskId"]) for each in (task, dropped)]
    time.sleep(1)  # Its times are in whole seconds.
    assert [second("tasks/get", taskId=each["taskId"]) for each in (task, dropped)] == ended


def test_stray_output_inside_the_server_never_reaches_the_client(world):
    noisy = """import os, safepark_tools.start_run as tool, safepark_server.main
opened = tool.start_result
tool.start_result = lambda *given: (print("stray", flush=True), os.system("echo stray"), opened(*given))[2]
safepark_server.main.main()"""
    with StdioClient([sys.executable, "-c", noisy, "serve"], world.env, world.workspace) as client:
        assert ok(client.call("start_run", objective="x"))["accepted"]


def test_tasks_are_refused_to_a_client_that_declared_none(world):
    server = world.server()
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        server.send({"id": 99, "method": method, "params": {"taskId": "task-1"}})
        assert server.receive()["error"]["code"] == -32021


@pytest.mark.slow
def test_a_cancelled_park_goes_on_without_a_word(world):
    world.configure(quiet_seconds=6)  # it would report again after five
    server = world.server()
    ok(server.call("start_run", run_id="r", objective="x"))
    call = {"name": "park_run", "arguments": parking(), "_meta": {"progressToken": "p"}}
    server.send({"id": 99, "method": "tools/call", "params": call})
    until(lambda: "Watching" in server.receive()["params"]["message"])
    server.send({"method": "notifications/cancelled", "params": {"requestId": 99}})
    until(lambda: world.run().state == "parked")
    server.request("ping")
    assert server.notifications == []


@pytest.mark.slow
@pytest.mark.anyio
async def test_an_answer_counts_after_its_call_has_returned(world):
    impatient = (
        "import safepark_server.protocol.asking as a, safepark_server.main as m; a._TIMEOUT_SECONDS /= 500; m.main()"
    )
    server = StdioServerParameters(
        command=sys.executable, args=["-c", impatient, "serve"], env=world.env, cwd=world.workspace
    )
    is_back, dialogs = anyio.Event(), []

    async def person(_, asked):
        dialogs.append(asked)
        await is_back.wait()
        return types.ElicitResult(action="accept", content={"decision": "approve"})

    async with Client(server, mode="legacy", elicitation_callback=person) as client:
        ok(await call(client, "start_run", run_id="r", objective="x"))
        for _ in range(2):
            assert (await call(client, "request_approval", run_id="r", question="Deploy?"))[
                "request_status"
            ] == "pending"
        is_back.set()
        await anyio.to_thread.run_sync(until, lambda: world.run().requests_with("approved"))
    assert len(dialogs) == 1


@pytest.mark.anyio
async def test_a_server_that_starts_in_the_home_folder_takes_the_project_from_roots(world):
    project, other = world.folder / "my café", world.workspace
    project.mkdir()
    server = StdioServerParameters(command=SAFEPARK, args=["serve"], env=world.env, cwd=world.user_home)
    cases = [([project], str(project)), ([other], str(other)), ([project, other], None), ([world.user_home], None)]

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=each.as_uri()) for each in folders])

    async with Client(server, mode="legacy", list_roots_callback=roots) as client:
        for number, (folders, workspace) in enumerate(cases):  # noqa: B007 (`roots` reads it)
            ok(await call(client, "start_run", run_id=f"r{number}", objective="x"))
            assert world.run(f"r{number}").workspace == workspace


def test_the_server_starts_without_the_code_that_runs_nights_and_gates(world):
    loaded = world.cli("serve", PYTHONPROFILEIMPORTTIME="1").stderr
    assert " safepark.operations.park\n" in loaded
    assert [
        name for name in ("night.supervisor", "loop.monitor", "gates.bench") if f" safepark.{name}\n" in loaded
    ] == []
