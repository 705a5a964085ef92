import asyncio
import inspect
import pickle
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import argument_types
import safepark
from harness import ROOT, SAFEPARK, SIGNAL, parking
from safepark import BlockingSafepark, Refusal, Safepark
from safepark_tools import TOOLS, api

PAGE = (ROOT / "docs/reference/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
def test_the_manuals_examples_print_what_it_says(world):
    assert len(EXAMPLES) == PAGE.count("```python") == 3
    for code, printed in EXAMPLES:
        assert world.spawn([sys.executable, "-c", code]).communicate()[0] == printed


def test_the_examples_pass_a_strict_type_check_and_a_misspelling_does_not(tmp_path):
    wrong = EXAMPLES[1][0].replace("summary=", "sumary=").replace('["verdict"]', '["verdikt"]')
    for number, code in enumerate([wrong, *(code for code, _ in EXAMPLES)]):
        (tmp_path / f"example{number}.py").write_text(code)
    checked = subprocess.run([sys.executable, "-m", "mypy", tmp_path], cwd=ROOT, capture_output=True, text=True).stdout
    assert set(re.findall(r"(example\d).py:\d+: error", checked)) == {"example0"}
    assert '"sumary"' in checked and '"verdikt"' in checked


def test_the_public_names_are_declared_documented_and_follow_the_tools():
    assert safepark.__all__ == api.__all__ and set(safepark.__all__) <= set(dir(safepark))
    assert [name for name in safepark.__all__ if not getattr(safepark, name).__doc__ or f"`{name}`" not in PAGE] == []
    methods = [{name for name in vars(each) if not name.startswith("_")} for each in (Safepark, BlockingSafepark)]
    assert methods[0] == methods[1] >= set(TOOLS)
    for name, tool in TOOLS.items():
        assert inspect.signature(getattr(Safepark, name)).return_annotation is tool.run.__annotations__["return"]
    assert argument_types.FILE.read_text() == argument_types.current(), "run `make generated`"


@pytest.mark.anyio
async def test_every_tool_works_through_its_method(world):
    world.configure(gates={"tests": {"command": ["cat", "b"]}})
    world.write({"a": "1"})
    async with Safepark.open(world.home, world.workspace) as agent:
        run = {"run_id": (await agent.start_run(objective="x", mandate=("staging only",)))["run_id"]}
        await agent.record_progress(done=["first"], **run)
        await agent.freeze_instrument(name="judge", path=Path("a"), **run)
        asked = await agent.request_approval(question="Pay?", action={"pay": 1}, **run)
        await asyncio.to_thread(world.decide, asked["request_id"])
        await agent.claim_action(request_id=asked["request_id"], action={"pay": 1}, **run)
        deadline = datetime(2035, 1, 1, tzinfo=UTC)
        waiter = await agent.register_waiter(operation="ci", condition=SIGNAL, on_wake="go", deadline=deadline)
        assert waiter["deadline"] == "2035-01-01T00:00:00Z"
        assert not (await agent.wait_for_run(timeout=0, **run))["settled"]
        await agent.cancel_waiter(waiter_id=waiter["waiter_id"])
        step = parking()["recovery"][0]
        assert "reauthorize" in (await agent.evaluate_recovery(blocker=parking()["blocker"], **step, **run))["next"]
        job = world.python("", {"SAFEPARK_RUN": run["run_id"]})
        assert (await agent.park_run(**parking()))["scene"]["stopped"][0]["pid"] == job.pid
        waiting = asyncio.create_task(agent.wait(run["run_id"]))
        world.spawn([SAFEPARK, "signal", run["run_id"], "go"])
        assert (await waiting)["status"] == "met"
        assert "staging only" in (await agent.resume_run())["brief"]
        world.write({"b": "2"})
        sealed = await agent.seal_artifact(path=".", gate={"name": "tests"}, instruments=["judge"])
        await agent.verify_seal(seal_id=sealed["seal_id"])
        assert (await agent.finish_run(outcome="succeeded", summary="done", **run))["verdict"] == "proven"
        assert (await agent.list_runs(state="finished"))["runs"] == (await agent.runs())["runs"] != []


def test_a_refusal_is_raised_with_the_tools_own_words(world):
    over_mcp = world.started().call("park_run", run_id="r", **parking(recovery=[]))
    with BlockingSafepark.open(workspace=world.workspace) as agent:
        with pytest.raises(Refusal) as raised:
            agent.park_run(run_id="r", **parking(recovery=[]))
        assert raised.value.as_result() == pickle.loads(pickle.dumps(raised.value)).as_result() == over_mcp
        for call, code, words in [
            (lambda: agent.start_run(objectiv="x"), "invalid_input", "did you mean objective"),
            (lambda: agent.start_run(objective=object()), "invalid_input", "not plain JSON"),
            (lambda: agent.show("nothing"), "not_found", "list_runs"),
            (lambda: agent.runs(state="asleep"), "invalid_input", "state"),
            (lambda: agent.runs(limit=0), "invalid_input", "limit"),
            (lambda: BlockingSafepark.open(workspace="missing").__enter__(), "invalid_input", "not a folder"),
            (lambda: BlockingSafepark.open(world.home / "config.toml").__enter__(), "system_error", "config.toml"),
        ]:
            with pytest.raises(Refusal) as raised:
                call()
            assert raised.value.code == code and words in raised.value.message + raised.value.next


def test_the_programs_own_errors_pass_through_untouched(world):
    with pytest.raises(FileNotFoundError), BlockingSafepark.open():
        (world.folder / "missing").read_text()


def test_a_supervised_program_works_on_its_supervisors_run_and_cannot_signal_it(world):
    code = f"""from safepark import *
with BlockingSafepark.open() as agent:
    agent.park_run(**{parking()})
    try: agent.signal("night", "go")
    except Refusal as refusal: print(refusal.code)"""
    assert world.cli("run", "--id", "night", "--", sys.executable, "-c", code, status=75).stdout == "forbidden\n"
    assert world.run("night").park.by.channel == "python"


def test_ctrl_c_ends_a_blocking_wait(world):
    world.started()
    code = """import safepark, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with safepark.BlockingSafepark.open() as agent:
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT)), signal.setitimer(0, 0.3)
    agent.wait("r")"""
    program = world.spawn([sys.executable, "-c", code], stderr=subprocess.PIPE)
    assert program.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
