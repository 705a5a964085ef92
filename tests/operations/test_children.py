"""Parents and children: runs that name a parent, and a client's sub-agents."""

import pytest

from harness import ASKING, DECISION, PERSON, alive, ok, parking, refused
from hook_events import Talk
from safepark.control.operate import abort_run
from safepark.upkeep.audit import rebuild, verify_log


def awaiting(agent, target=None, run_id="r"):
    condition = {"kind": "run", "target": target}
    return agent.call("register_waiter", run_id=run_id, operation="children", condition=condition, on_wake="merge")


def child_of(world, run_id="r"):
    return world.run(world.show(run_id)["children"][-1]["run_id"])


def test_a_child_has_at_most_its_parents_mandate_and_inherits_its_denials(either):
    parent = either.started(mandate=["staging only"])
    either.decide(ok(parent.call("request_approval", run_id="r", question="May I spend?"))["request_id"])
    either.decide(ok(parent.call("request_approval", run_id="r", question="May I deploy?"))["request_id"], "denied")
    either.started("c", parent="r", mandate=["anything goes"])
    agent = either.started("g", workspace=False, parent="c")
    run = either.run("g")
    assert (run.mandate, run.mandate_by, run.added_limits) == (["staging only"], "parent", ["anything goes"])
    assert ok(agent.call("request_approval", run_id="g", question="May I spend?"))["request_status"] == "pending"
    refused(agent.call("park_run", **parking(DECISION, **ASKING)), "recovery_contradicted", "already denied")

    action = {"question": "Drop it?", "action": {"sql": "drop"}}
    either.decide(later := ok(parent.call("request_approval", run_id="r", **action))["request_id"], "denied")
    assert ok(agent.call("request_approval", run_id="g", **action))["request_status"] == "denied"
    assert f"DENIED, by any route ({later}, in run r)" in either.read("brief", "g")
    assert either.do(verify_log).problems == either.do(rebuild).problems == []
    assert either.do(lambda engine: engine.log.run_holding("request", later)).id == "r"


def test_a_parent_must_be_there_and_live(world):
    agent = world.started()
    refused(agent.call("start_run", objective="x", parent="nobody"), "not_found")
    refused(awaiting(agent), "invalid_input", "no children")
    ok(agent.call("finish_run", run_id="r", outcome="failed", summary="x"))
    refused(agent.call("start_run", objective="x", parent="r"), "wrong_state")


@pytest.mark.parametrize(("outcome", "status"), [("succeeded", "met"), ("failed", "failed")])
def test_a_parent_waits_for_all_and_wakes_once_with_a_childs_blocker(world, outcome, status):
    parent, one, two = world.started(), world.started("one", False, parent="r"), world.started("two", False, parent="r")
    ok(awaiting(parent))
    ok(one.call("finish_run", run_id="one", outcome=outcome, summary="x"))
    world.later(seconds=5)
    assert world.run().wake is None
    request_id = ok(two.call("park_run", **parking(DECISION, **ASKING)))["request_id"]
    world.later(seconds=5)
    brief = ok(parent.call("resume_run", run_id="r"))["brief"]
    assert "NEEDS_INPUT" in brief and "Its blocker: may not deploy" in brief and request_id in brief
    assert ok(awaiting(parent))["observed"]["status"] == "pending"

    world.decide(request_id), ok(two.call("resume_run"))
    ok(two.call("finish_run", run_id="two", outcome="succeeded", summary="x"))
    world.later(seconds=5)
    assert world.run().wake.reason == status


def test_a_parent_is_not_clean_while_a_child_works_in_its_workspace(world):
    parent, child = world.started(), world.started("c", parent="r")
    world.started("elsewhere", False, parent="r")
    refused(parent.call("park_run", **parking(run_id="r")), "scene_not_clean", "child run c is working")
    ok(child.call("finish_run", run_id="c", outcome="succeeded", summary="x"))
    world.later(seconds=5)
    assert world.run().park.scene.verdict == "clean"


def test_an_abort_reaches_every_descendant_and_lists_show_the_tree(world):
    world.started(), world.started("other"), world.started("c", parent="r"), world.started("g", parent="c")
    job = world.python("", {"SAFEPARK_RUN": "g"})
    rows = [line.partition("active")[0].strip() for line in world.cli("list").stdout.splitlines()[1:]]
    assert rows == ["other", "r", "└ c", "└─ g"]
    assert "c (migrate billing): active" in world.cli("show", "r").stdout
    world.write({"half-done": "1"})
    world.do(abort_run, "r", PERSON)
    assert [world.run(each).work.files for each in ("r", "c", "g")] == [1, 1, 1]
    assert [world.run(each).outcome for each in ("c", "g", "other")] == ["aborted", "aborted", None]
    assert not alive(job.pid)


@pytest.mark.slow
def test_a_sub_agents_park_stops_and_holds_only_its_own(world):
    parent = Talk(world).started(mandate=["staging only"])
    jobs = [parent.job()]
    sibling, child = parent.sub_agent("a"), parent.sub_agent("b")
    run_id = child_of(world).id
    assert run_id in child.heard[0] and "staging only" in child.heard[0]
    own = child.job()
    jobs += [sibling.job(), parent.job()]
    busy = parent.begins("sleep 1")
    jobs.append(child.job())  # while its parent has a command running too
    parent.runs(busy, "true")

    refused(child.call("park_run", **parking(run_id="r")), "forbidden", "no run_id")
    parked = ok(child.call("park_run", **parking()))
    assert (parked["run_id"], [each["pid"] for each in parked["scene"]["stopped"]]) == (run_id, [own])
    assert [each["pid"] for each in parked["scene"]["reported"] if "cannot be told" in each["why"]] == jobs[-1:]
    assert (world.run().state, all(map(alive, jobs))) == ("active", True)
    assert (child.shell("true"), sibling.shell("true"), parent.shell("true")) == (None, "", "")


@pytest.mark.slow
def test_a_parents_park_leaves_a_working_sub_agent_alone_until_it_returns(world):
    parent = Talk(world).started()
    child = parent.sub_agent("a")
    own, childs = parent.job(), child.job()
    refused(parent.call("park_run", **parking()), "scene_not_clean", "child run")
    assert (alive(own), alive(childs), parent.shell("true"), child.shell("true")) == (False, True, None, "")
    assert parent.sub_agent("late").shell("true") is None
    child.hook("SubagentStop", last_assistant_message="Fixed the test.")
    ended = child_of(world)
    assert (ended.outcome, ended.verdict, ended.summary) == ("succeeded", "not_proven", "Fixed the test.")
    assert ok(parent.call("park_run", run_id="r"))["scene"]["verdict"] == "clean"
    assert not alive(childs)


@pytest.mark.slow
def test_in_a_worktree_a_sub_agents_jobs_are_known_by_their_folder(world):
    world.commit({"a": "1"})
    parent = Talk(world).started()
    world.git("worktree", "add", worktree := world.workspace / ".claude/worktrees/agent-a")
    child = parent.sub_agent("a", worktree)
    mine, theirs = parent.begins("serve"), child.begins("serve")
    parents, childs = parent.job(mine), child.job(theirs)
    world.write({"a": "2"}, worktree)
    parked = ok(child.call("park_run", **parking()))
    assert (parked["scene"]["verdict"], parked["work"]["changed"], child_of(world).workspace) == (
        "clean",
        1,
        str(worktree),
    )
    assert (alive(parents), alive(childs)) == (True, False)


@pytest.mark.slow
def test_a_child_in_its_parents_busy_folder_parks_as_unverified(world):
    parent = Talk(world).started()
    world.python("f = open('server.log', 'a')")
    scene = ok(parent.sub_agent("a").call("park_run", **parking()))["scene"]
    assert (scene["verdict"], "run r works in the same folder" in scene["reason"]) == ("unverified", True)


@pytest.mark.slow
def test_a_sub_agent_may_declare_its_own_run_and_needs_no_parents(world):
    parent = Talk(world)
    alone = parent.sub_agent("a")
    assert world.agent().call("list_runs")["runs"] == []
    assert world.run(ok(alone.call("park_run", **parking()))["run_id"]).parent is None
    child = parent.started().sub_agent("b")
    assert ok(child.call("start_run", run_id="own", objective="fix the tests"))["parent"] == "r"
    job = child.job()
    assert (ok(child.call("park_run", **parking()))["run_id"], alive(job), world.run().state) == (
        "own",
        False,
        "active",
    )


@pytest.mark.slow
def test_a_sub_agent_that_returns_with_a_question_open_leaves_its_run_open(world):
    parent = Talk(world).started()
    child = parent.sub_agent("a")
    ok(child.call("ask_person", question="Which host?")), child.hook("SubagentStop")
    assert child_of(world).interruption
    assert "needs a person" in ok(awaiting(parent))["observed"]["detail"]


def test_a_parent_hears_of_each_child_that_needs_a_person_once(world):
    parent = world.started()
    for name in "ab":
        ok(world.started(name, False, parent="r").call("park_run", **parking(DECISION, **ASKING)))
    seen = []
    for _ in range(3):
        seen.append(ok(awaiting(parent))["observed"]["status"])
        ok(parent.call("resume_run", run_id="r"))
    assert seen == ["needs_input", "needs_input", "pending"]


@pytest.mark.slow
def test_a_sub_agent_inherits_from_each_run_of_its_conversation(world):
    parent = Talk(world).started(mandate=["staging only"])
    world.decide(ok(parent.call("request_approval", run_id="r", question="May I deploy?"))["request_id"], "denied")
    ok(parent.call("start_run", run_id="other", objective="x"))
    sub_agent, child = parent.sub_agent("a"), child_of(world, "other")
    assert (
        ok(sub_agent.call("request_approval", run_id=child.id, question="May I deploy?"))["request_status"] == "denied"
    )
    assert child.mandate == ["staging only"]


def test_a_sub_agent_cannot_park_its_sibling(world):
    parent = Talk(world).started()
    job = parent.sub_agent("a").job()
    sibling = child_of(world).id
    refused(parent.sub_agent("b").call("park_run", **parking(run_id=sibling)), "forbidden", "another sub-agent")
    assert alive(job)
