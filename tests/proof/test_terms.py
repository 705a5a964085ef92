"""The person sets the terms: a project's settings, a run's mandate, and the files that a gate protects."""

import json
import shutil

import pytest

from harness import PERSON, SAFEPARK, TALK, ok, parking, refused, until
from hook_events import Talk
from safepark.control.decide import decide_request
from safepark.control.fork import fork_run
from safepark.control.operate import abort_run
from safepark.upkeep.audit import verify_log

pytestmark = pytest.mark.no_watcher
TESTS = {"tests/test_a.py": "assert a", "tests/deep/test_b.py": "assert b", "package.json": "{}", "app.py": "1"}
GATES = {"tests": {"command": ["true"], "protect": ["tests/**", "package.json"]}}


@pytest.fixture
def project(world):
    world.commit(TESTS)
    own = {"mandate": ["may not touch production"], "allow_commands": ["echo *"], "gates": GATES}
    world.configure(gates={"tests": {"command": ["false"]}}, projects={str(world.workspace): own})
    return world


def seal(agent, **more):
    return ok(agent.call("seal_artifact", **{"run_id": "r", "path": ".", "gate": "tests"} | more))


def finish(agent, **more):
    return ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done", **more))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "applies"), [("project/tests", True), ("linked", True), ("other", False), ("posing", False)]
)
def test_a_projects_settings_hold_in_its_subfolders_and_worktrees(project, place, applies):
    project.git("worktree", "add", project.folder / "linked")
    project.write(
        {"other/a": "", "posing/a": "", "posing/.git": (project.folder / "linked/.git").read_text()}, project.folder
    )
    agent = project.agent(workspace=False)
    started = ok(agent.call("start_run", run_id="r", objective="x", workspace=str(project.folder / place)))
    assert started.get("mandate") == (["may not touch production"] if applies else None)
    assert agent.call("seal_artifact", run_id="r", path=".", gate="tests")["ok"] is applies
    assert agent.call("seal_artifact", run_id="r", path=".", gate={"name": "own", "command": ["echo"]})["ok"] is applies


def test_a_run_in_another_folder_keeps_the_terms_of_its_agents_project_and_none_of_its_grants(project):
    project.write({"other/a": ""}, project.folder)
    agent = project.agent()
    started = ok(agent.call("start_run", run_id="r", objective="x", workspace=str(project.folder / "other")))
    assert (started["mandate"], seal(agent)["proof"]["command"]) == (["may not touch production"], "true")
    refused(
        agent.call("seal_artifact", run_id="r", path=".", gate={"name": "own", "command": ["echo"]}), "needs_approval"
    )


def test_an_agent_adds_limits_and_cannot_loosen_the_mandate(project):
    agent = project.started(mandate=["may do anything", "no new dependencies"], done_when=["it builds"])
    shown = project.show()
    assert (shown["mandate"], shown["mandate_by"]) == (["may not touch production"], "person")
    assert shown["added_limits"] == ["may do anything", "no new dependencies"]
    assert [each["source"] for each in project.read("trace")["events"] if each["type"] == "terms_set"] == ["decided"]
    assert (
        ok(agent.call("start_run", objective="new"))["run_id"] == ok(agent.call("start_run", objective="new"))["run_id"]
    )
    ok(agent.call("park_run", **parking(run_id="r")))
    project.configure(projects={}, mandate=["no force pushes"])
    project.signal()
    brief = ok(agent.call("resume_run", run_id="r"))["brief"]
    assert "## Mandate (observed)\n- may not touch production\n- no force pushes\n" in brief


@pytest.mark.slow
def test_a_supervised_agent_is_told_the_persons_terms_and_cannot_start_afresh(world):
    call = "from safepark import BlockingSafepark as S\n"
    call += "with S.open() as s: s.start_run(run_id='own', objective='x', mandate=['all'])"
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": TALK, "cwd": str(world.workspace)})
    script = f'echo "$0" | {SAFEPARK} hook --client claude-code; {SAFEPARK.removesuffix("safepark")}python -c "$1"'
    terms = ["--mandate", "staging only", "--mandate", "no spending", "--done-when", "CI is green"]
    told = world.cli("run", "--id", "r", *terms, "--", "sh", "-c", script, event, call).stdout
    assert "Mandate: staging only" in told and "Done when: CI is green" in told
    for run_id in ("r", "own"):
        assert (world.run(run_id).mandate, world.run(run_id).mandate_by) == (["staging only", "no spending"], "person")
    assert "for a person" in world.cli("run", "--mandate", "all", "--", "true", status=1, SAFEPARK_RUN="r").stderr
    assert "1 to 2000" in world.cli("run", "--mandate", " ", "--", "true", status=1).stderr


@pytest.mark.parametrize("when", ["before the finish", "after it"])
def test_a_run_that_replaced_protected_files_passes_only_once_a_person_accepts_that(project, when):
    project.configure(notify={"command": ["sh", "-c", "cat >> notices"]})
    agent = project.started()
    shutil.rmtree(project.workspace / "tests/deep")
    project.commit({"tests/test_a.py": "pass", "tests/test_new.py": "", "app.py": "2"})
    sealed = seal(agent)
    lists = [sealed["protected"][each] for each in ("changed", "removed", "added")]
    assert lists == [["tests/test_a.py"], ["tests/deep/test_b.py"], ["tests/test_new.py"]]
    signed = project.read(sealed["seal_uri"])["statement"]["predicate"]["protected"]
    assert (signed["changed"], signed["since"]["commit"]) == (lists[0], project.git("rev-parse", "HEAD~").strip())
    if when == "after it":
        assert "tests/test_a.py" in finish(agent)["verdict_reason"]
        project.later(seconds=5)
        assert f"safepark approve {sealed['request_id']}" in (project.home / "notices").read_text()
    assert "tests/deep/test_b.py" in project.cli("approve", sealed["request_id"], answer="y").stderr
    assert finish(agent)["verdict"] == "unbroken"
    assert (project.show()["needs"], project.do(verify_log).problems) == ([], [])


def test_an_acceptance_is_of_those_very_bytes_and_no_other_seal_gets_round_it(project):
    project.configure(gates={"lint": {"command": ["true"]}})
    agent = project.started()
    project.write({"tests/test_a.py": "assert a, 'why'"})
    project.decide(seal(agent)["request_id"])
    project.write({"tests/test_a.py": "", ".gitignore": "tests\n"}), project.git("rm", "-r", "--cached", "-f", "tests")
    second = seal(agent, path="app.py")
    project.do(decide_request, second["request_id"], "denied", PERSON)
    assert finish(agent, seals=[seal(agent, gate="lint")["seal_id"]])["verdict"] == "not_proven"


def test_putting_the_files_back_needs_nobody(project):
    project.write({"tests/test_a.py": "as the person left it"})
    agent = project.started()
    project.write({"tests/test_a.py": "", "tests/test_new.py": ""})
    assert seal(agent)["request_status"] == "pending"
    project.write({"tests/test_a.py": "as the person left it", "app.py": "2"})
    assert (seal(agent)["protected"]["added"], seal(agent)["request_status"]) == (["tests/test_new.py"], "pending")
    (project.workspace / "tests/test_new.py").unlink(), seal(agent)
    assert (project.show()["needs"], finish(agent)["verdict"]) == ([], "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize("declared_late", [False, True])
def test_a_run_begins_with_its_unattended_conversation(project, declared_late):
    event = {"hook_event_name": "SessionStart", "session_id": TALK, "cwd": str(project.workspace), "source": "startup"}
    project.cli("hook", "--client", "claude-code", stdin=json.dumps(event))
    server = project.server(CLAUDE_CODE_SESSION_ID=TALK)
    project.write({"package.json": '{"test": "true"}'})
    project.cli("hook", "--client", "claude-code", stdin=json.dumps(event | {"source": "resume"}))
    if declared_late:
        ok(server.call("start_run", objective="x"))
    assert seal(server, run_id=None)["protected"]["changed"] == ["package.json"]


def test_a_seal_says_when_the_start_is_not_known_and_its_next_can_be_followed(project):
    sealed = seal(project.agent(), run_id=None)
    assert (sealed["protected"]["start_known"], sealed["state"]) == (False, "finished")
    assert "start is not known" in sealed["next"] and "finish_run" not in sealed["next"]


def test_a_new_seal_proves_a_run_whose_seal_broke_before_the_finish(project):
    agent = project.started()
    seal(agent), project.write({"README": "more"})
    finished = finish(agent)
    assert (finished["verdict"], "A new seal can still prove it" in finished["next"]) == ("not_proven", True)
    assert seal(agent)["verdict"] == project.run().verdict == "unbroken"
    refused(agent.call("seal_artifact", run_id="r", path=".", gate="tests"), "wrong_state")


def test_the_overnight_loop_stops_to_ask_about_a_protected_file(project):
    loop = ["run", "--id", "r", "--until-done", "--gate", "tests", "--", "sh", "-c", ": > tests/test_a.py"]
    project.cli(*loop, status=75)
    assert (project.run().verdict, project.show()["needs"][0]["action"]) == ("not_proven", "decide")
    project.decide(until(lambda: project.run().requests_with("pending"))[0].id)
    assert project.run().verdict == "unbroken"


def test_an_approved_gate_is_remembered_for_the_repository(world):
    world.commit({"a": "1"})
    calls = []
    for name in ("one", "two"):
        world.git("worktree", "add", world.folder / name)
        ok((agent := world.agent()).call("start_run", run_id=name, objective="x", workspace=str(world.folder / name)))
        calls.append(agent.call("seal_artifact", run_id=name, path=".", gate={"name": "t", "command": ["true"]}))
        if name == "one":
            world.decide(refused(calls[0], "needs_approval", str(world.workspace))["request_id"])
    assert calls[1]["authority"] == seal(world.started(), gate={"name": "t", "command": ["true"]})["authority"]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('[projects."src/billing"]', "must be an absolute path"),
        ('[projects."~/p"]\nmandates = ["x"]', "did you mean `mandate`"),
        ('[projects."~/p"]\nmandate = "x"', "valid list"),
        ('[gates.t]\ncommand = ["x"]\nprotect = ["/tests"]', "within the project"),
    ],
)
def test_bad_terms_are_named(world, content, named):
    (world.home / "config.toml").write_text(content)
    assert named in world.cli("list", status=1).stderr


GUTTED = {"tests/test_a.py": ""}


@pytest.mark.parametrize("way", ["after the seal", "under another gate", "from a subfolder"])
def test_the_verdict_sees_a_change_that_the_agent_steers_round(project, way):
    project.commit({"src/lib.py": "1"})
    project.configure(gates=GATES | {"lint": {"command": ["true"]}}, projects={})
    agent = project.agent()
    folder = project.workspace / ("src" if way == "from a subfolder" else "")
    ok(agent.call("start_run", run_id="r", objective="x", workspace=str(folder)))
    if way == "after the seal":
        seal(agent, path="src")
    project.write(GUTTED)
    if way != "after the seal":
        seal(agent, gate="lint" if way == "under another gate" else "tests")
    finished = finish(agent)
    assert finished["verdict"] == "not_proven" and "tests/test_a.py" in finished["verdict_reason"]
    if way != "after the seal":
        (need,) = project.show()["needs"]
        project.decide(need["target"])
        assert project.run().verdict == "unbroken"


def test_a_pattern_that_starts_with_any_folder_matches_at_any_depth(world):
    world.commit({"pkg/a/tests/test_x.py": "x", "tests/test_y.py": "y", "mytests/z.py": "z"})
    world.configure(gates={"tests": {"command": ["true"], "protect": ["**/tests/*.py"]}})
    agent = world.started()
    world.write({"pkg/a/tests/test_x.py": "", "tests/test_y.py": "", "mytests/z.py": ""})
    assert seal(agent)["protected"]["changed"] == ["pkg/a/tests/test_x.py", "tests/test_y.py"]


def test_a_second_run_is_not_proven_on_files_that_a_person_denied(project):
    agent = project.started()
    project.write(GUTTED)
    request_id = seal(agent)["request_id"]
    refused(agent.call("withdraw_request", request_id=request_id), "forbidden", "safepark's request")
    project.do(decide_request, request_id, "denied", PERSON, "restore test_a first")
    assert "restore test_a first" in finish(agent)["verdict_reason"]
    second = seal(project.started("second"), run_id="second")
    assert second["protected"]["changed"] == ["tests/test_a.py"]
    project.decide(second["request_id"])
    assert seal(project.started("third"), run_id="third")["protected"]["changed"] == []


@pytest.mark.slow
def test_a_sub_agents_own_run_begins_with_the_conversation(project):
    sub_agent = Talk(project).sub_agent("a")
    project.write(GUTTED)
    assert ok(sub_agent.call("seal_artifact", path=".", gate="tests"))["verdict"] == "not_proven"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["failed", "parked", "aborted", "left active", "denied"])
@pytest.mark.parametrize(("first", "second"), [("", ""), ("src", ""), ("", "src")])
def test_a_second_run_answers_for_the_change_that_the_first_has_left(project, ending, first, second):
    project.commit({"src/lib.py": "1"})
    agent = project.agent()
    ok(agent.call("start_run", run_id="r", objective="x", workspace=str(project.workspace / first)))
    project.write(GUTTED)
    {
        "failed": lambda: ok(agent.call("finish_run", run_id="r", outcome="failed", summary="no")),
        "parked": lambda: ok(agent.call("park_run", **parking())),
        "aborted": lambda: project.do(abort_run, "r", PERSON),
        "left active": lambda: None,
        "denied": lambda: project.decide(seal(agent)["request_id"], "denied"),
    }[ending]()
    ok(agent.call("start_run", run_id="second", objective="y", workspace=str(project.workspace / second)))
    assert seal(agent, run_id="second")["protected"]["changed"] == ["tests/test_a.py"]


def test_a_worktree_answers_for_an_unaccepted_change_only_if_it_has_it(project):
    agent = project.started()
    project.commit(GUTTED)
    ok(agent.call("finish_run", run_id="r", outcome="failed", summary="no"))
    for name, commit, changed in [("before", "HEAD~", []), ("after", "HEAD", ["tests/test_a.py"])]:
        project.git("worktree", "add", "--detach", project.folder / name, commit)
        ok(agent.call("start_run", run_id=name, objective="y", workspace=str(project.folder / name)))
        assert seal(agent, run_id=name)["protected"]["changed"] == changed


def test_what_a_person_changes_between_two_runs_is_not_the_second_ones_change(project):
    ok(project.started().call("finish_run", run_id="r", outcome="failed", summary="no"))
    project.write(GUTTED)
    assert seal(project.started("second"), run_id="second")["protected"]["changed"] == []


def test_braces_in_a_pattern_protect_each_alternative(world):
    world.commit({"src/a.test.ts": "1", "src/b.test.tsx": "1", "src/c.ts": "1"})
    world.configure(gates={"tests": {"command": ["true"], "protect": ["**/*.test.{ts,tsx}"]}})
    agent = world.started()
    world.write({"src/a.test.ts": "", "src/b.test.tsx": "", "src/c.ts": ""})
    assert seal(agent)["protected"]["changed"] == ["src/a.test.ts", "src/b.test.tsx"]


def test_a_pattern_that_protects_nothing_is_said_at_the_start(world):
    world.commit(TESTS)
    world.configure(gates={"tests": {"command": ["true"], "protect": ["test/**", "package.json"]}})
    said = "Gate tests protects test/**, which matches no file here."
    assert ok(world.agent().call("start_run", objective="x"))["next"].endswith(f"Tell the user: {said}")
    assert world.cli("run", "--", "true").stderr.startswith(f"safepark: {said}\n")


def test_a_run_outside_its_agents_project_keeps_that_projects_terms_and_so_does_its_fork(world):
    own = {"mandate": ["leave production alone"], "gates": {"unit": {"command": ["false"]}}}
    world.configure(projects={str(world.workspace): own})
    world.write({"a": "1"}, elsewhere := world.folder / "elsewhere")
    ok(world.agent().call("start_run", run_id="r", objective="x", workspace=str(elsewhere)))
    for run in (world.run(), world.do(fork_run, "r", PERSON)):
        assert (run.mandate, list(world.engine.settings_for(run).gates)) == (own["mandate"], ["unit"])
