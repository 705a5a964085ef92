"""Records this release's schemas, Python names, events and a store with runs in every state. Run it once."""

import json
import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import safepark
from harness import ASKING, DECISION, PERSON, ROOT, SIGNAL, World, ok, parking
from safepark import __version__
from safepark.control.operate import abort_run
from safepark.core.log import events
from safepark.core.model.loop import Away, LoopTerms
from safepark.core.model.night import Landing, ListedTask, Night, Task
from safepark.core.model.run import Owner
from safepark.core.model.spending import Bill, Spent
from safepark_tools import TOOLS
from safepark_tools.schema import input_schema
from surface import describe


async def record_mishaps(engine, run_id):
    async with engine.change(run_id, PERSON) as draft:
        draft.observe(events.WorkMoved(workspace=draft.run.workspace, start=draft.run.beginning, keeps_beginning=True))
        draft.observe(events.WorkNotSaved(why="No space left on device"))
        draft.observe(events.WorkspaceChanged(why="its workspace has been replaced by another folder"))
        draft.emit(events.Undone(to=0))
        draft.emit(events.MessageSent(text="Use v2.", about="a retry"))
        draft.observe(events.MessagesDelivered(up_to=draft.run.seq))
        draft.observe(events.SpendingSeen(bills={"talk": Bill(client="codex", spent=Spent(output_tokens=5))}))
        draft.observe(events.LaunchEnded(last_words="The spec is unclear.", log="logs/attempt-1.log"))


async def record_a_handover(engine, run_id):
    terms = LoopTerms(max_attempts=5, max_cost=1.5, fallbacks=["codex exec"])
    async with engine.change(run_id, PERSON) as draft:
        draft.observe(events.TokenRevoked())
        draft.emit(events.HandedOver(owner=Owner(kind="session", id="tok-1", name="ci"), handed_from=draft.run.owner))
        draft.emit(events.LoopStarted(terms=terms, owner=Owner(kind="supervisor", id=f"supervisor:{run_id}")))
        draft.observe(events.AgentAway(away=Away(agent=0, why="The agent has met a usage limit.")))
        draft.observe(events.RecoveryTaken(path="reroute", why="The agent has met a usage limit.", agent=1))
        draft.emit(events.Aborted(outcome="aborted"))
        draft.emit(events.SentBack(successor="active"))


async def record_a_night(engine, run_id):
    """One run has the events of a night and of a task, since only their shapes matter here."""
    first, second = (ListedTask(number=each, title="Add", text="Add", run_id=f"n-{each}") for each in (1, 2))
    night = Night(name="n", checkout="/project", base="a", tip="a", jobs=1, tasks=[first])
    landing = Landing(run_id="n-1", commit="b", verdict="proven", summary="It changed calc.py.")
    async with engine.change(run_id, PERSON) as draft:
        for event in (
            events.NightPlanned(night=night),
            events.TaskAdded(task=second),
            events.TaskOpened(number=1, run_id="n-1"),
            events.TaskStopped(number=1, cause="it exited with 3"),
            events.TaskClosed(number=1, landing=landing),
            events.BranchAccepted(commit="c"),
            events.TaskAssigned(task=Task(number=1, branch="safepark/n-1", base="a")),
            events.WorkSetAside(commit="d"),
            events.WorkRebased(
                workspace=draft.run.workspace, start=draft.run.beginning, base="c", conflicts=["calc.py"]
            ),
            events.Aborted(outcome="aborted"),
            events.WorkLanded(commit="e"),
        ):
            draft.emit(event)


def fill(world):
    world.configure(gates={"tests": {"command": ["cat", "migrated"]}})
    world.write({"migration.sql": "ALTER TABLE invoices;\n"})
    agents = {
        name: world.started(name)
        for name in (
            "active",
            "waiting",
            "stopping",
            "parked",
            "succeeded",
            "safe-stop",
            "aborted",
            "sent-back",
            "night",
        )
    }

    def call(name, tool, /, **arguments):
        return agents[name].call(tool, run_id=name, **arguments)

    ok(call("active", "record_progress", done=["write it"], started=["run it"], evidence=["12 tests"]))
    ok(call("active", "park_run", **parking()))
    world.signal("active")
    ok(call("active", "resume_run"))
    world.decide(
        request_id := call("active", "request_approval", question="Deploy?", action={"to": "prod"})["request_id"]
    )
    ok(call("active", "claim_action", request_id=request_id, action={"to": "prod"}))
    ok(call("waiting", "register_waiter", operation="ci", condition=SIGNAL, on_wake="merge", deadline="3650d"))
    call("succeeded", "seal_artifact", path=".", gate="tests"), world.write({"migrated": ""})
    ok(call("parked", "park_run", **parking(DECISION, **ASKING)))
    ok(call("succeeded", "freeze_instrument", name="judge", path="migration.sql"))
    ok(call("succeeded", "seal_artifact", path=".", gate="tests", instruments=["judge"]))
    ok(call("succeeded", "finish_run", outcome="succeeded", summary="done"))
    ok(call("safe-stop", "park_run", **parking(restart={"final": True, "reason": "unsafe"})))
    world.do(record_mishaps, "aborted"), world.do(abort_run, "aborted", PERSON)
    world.do(record_a_handover, "sent-back"), world.do(record_a_night, "night")
    world.spawn("exec 3>>data; echo; exec sleep 60").stdout.readline()
    assert call("stopping", "park_run", **parking())["state"] == "stopping"
    return {
        name: {
            "state": (run := world.run(name)).state,
            "attempt": run.attempt,
            "events": run.seq,
            "outcome": run.outcome,
            "verdict": run.verdict,
        }
        for name in agents
    }


if __name__ == "__main__":
    (folder := ROOT / "tests" / "released" / __version__).mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="example-") as scratch:
        world = World(Path(scratch).resolve())
        os.environ.clear(), os.environ.update(world.env)
        with closing(world):
            runs = fill(world)
            logged = [each for name in runs for each in world.read("trace", name)["events"]]
            shapes = {(each["type"], *each["data"]): json.dumps(each) + "\n" for each in logged}
        # No private key: the public one is all that verifying needs.
        left_out = shutil.ignore_patterns("signing.*", "locks", "gates", "frozen", "instruments", "config.toml")
        shutil.copytree(world.home, folder / "home", ignore=left_out)
    schemas = {name: input_schema(tool.arguments) for name, tool in TOOLS.items()}
    names = {}
    for name in safepark.__all__:
        names |= describe(name, getattr(safepark, name))
    (folder / "events.jsonl").write_text("".join(shapes.values()))
    for name, content in (("runs", runs), ("tools", schemas), ("python", {"safepark": names})):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")
