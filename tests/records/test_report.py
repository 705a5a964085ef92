"""`safepark report`, and finding runs on the command line."""

import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from harness import PERSON, SAFEPARK, SIGNAL, alive, ok, parking, until
from hook_events import Talk
from many_runs import add_runs
from safepark.control.operate import abort_run
from safepark.core.model.run import Owner
from safepark.host.processes.identity import identify
from safepark.records.report import overview_of, report_of
from safepark.records.views import list_for_a_person
from safepark.store.catalog import Query
from safepark.upkeep.audit import verify_log
from sample_night import live_a_night

pytestmark = pytest.mark.no_watcher


def report(world, *arguments):
    return json.loads(world.cli("report", "--json", *arguments).stdout)


def finish(agent, summary="done", outcome="succeeded"):
    ok(agent.call("finish_run", run_id="r", outcome=outcome, summary=summary))


@pytest.mark.slow
def test_a_night_is_told_from_what_the_server_saw(either):
    live_a_night(either)
    night = report(either)
    assert [each["run_id"] for each in night["runs"]] == [
        *("orders-index", "node-24", "search-ci", "tax-rounding", "retry-webhooks")
    ]
    assert (night["total"], night["needing_a_person"], night["runs"][2]["changes"]["commit_count"]) == (5, 2, 1)
    lately = report(either, "--since", "3h")
    assert ([each["run_id"] for each in lately["runs"]], lately["earlier_needing_a_person"]) == (
        ["search-ci", "tax-rounding"],
        2,
    )
    told = report(either, "tax")
    assert (told["repository"], told["branch"]) == (str(either.folder / "tax-rounding/billing"), "agent/tax-rounding")
    assert [each["subject"] for each in told["changes"]["commits"]] == [
        "Test the rounding",
        "Round the total, not each line",
    ]
    assert [each["path"] for each in told["changes"]["tests"]] == ["tests/test_rounding.py"]
    passed, failed = told["gates"]
    assert (passed["passed"], failed["passed"]) == (True, False)
    assert "3 passed" in passed["last_lines"][-1] and "assert 6 == 7" in "".join(failed["last_lines"])
    assert {kind: round(seconds / 1800) / 2 for kind, seconds in told["seconds"].items()} == {
        **{"working": 3.5, "waiting": 0.5, "parked": 3, "stalled": 0}
    }
    assert [each["ending"] for each in told["attempts"]] == [
        ["Parked by the agent: staging is down"],
        ["Finished as succeeded."],
    ]
    assert ([each["answer"] for each in told["decisions"]], told["contradictions"]) == (["half up"], [])
    assert "test_small_lines" in either.cli("report", "node").stdout
    assert " JST" in either.cli("report", "tax", TZ="JST-9").stdout
    assert either.do(verify_log).problems == []


@pytest.mark.parametrize("ending", ["finish", "park", "abort", "none"])
def test_only_the_runs_own_changes_count_and_they_stay_as_it_left_them(world, ending):
    world.commit({"a": "1\n", "b": "1\n", "gone": "old\n", "touched": "1\n", "reverted": "1\n"})
    world.write({"b": "the person's\n", "notes": "the person's\n", "reverted": "the person's\n"})
    agent = world.started()
    world.git("checkout", "reverted"), world.git("rm", "gone"), world.git("commit", "-m", "Remove token=abc123")
    world.write({"a": "2\n", "new": "1\n", "touched": "1\n"})
    if ending != "none":
        {
            "finish": lambda: finish(agent),
            "park": lambda: ok(agent.call("park_run", **parking())),
            "abort": lambda: world.do(abort_run, "r", PERSON),
        }[ending]()
        shutil.rmtree(world.workspace)
    changes = json.loads(world.cli("report", "r", "--json", cwd=world.folder).stdout)["changes"]
    found = {each["path"]: each["change"] for each in changes["files"]}
    assert found == {"a": "modified", "gone": "removed", "new": "added", "reverted": "modified"}
    assert (changes["uncommitted"], [each["subject"] for each in changes["commits"]]) == (2, ["Remove token=***"])


def test_a_supervised_command_in_a_plain_folder_is_reported(world):
    world.write({"old": "1\n", "same": "1\n"})
    world.cli("run", "--id", "r", "--", "sh", "-c", "echo 2 > old; echo 1 > new; exit 3", status=3)
    told = world.cli("report", "r").stdout
    for fact in (
        "modified old (+1 -1)",
        "added new (+1 -0)",
        "exited with 3",
        "safepark dismiss r",
    ):
        assert fact in told
    assert "same" not in told and "agent's summary" not in told


def test_a_second_run_of_a_conversation_is_not_given_the_first_ones_commits(world):
    world.commit({"tests/test_a.py": "1"})
    world.configure(gates={"tests": {"command": ["true"], "protect": ["tests/**"]}})
    agent = world.started("first")
    world.commit({"tests/test_a.py": ""})
    ok(agent.call("finish_run", run_id="first", outcome="failed", summary="no"))
    agent = world.started()
    world.commit({"b": "1"}), finish(agent)
    changes = report(world, "r")["changes"]
    assert (changes["commit_count"], changes["protected"]) == (1, ["tests/test_a.py"])


@pytest.mark.parametrize("move", ["pull --rebase", "pull --no-rebase --no-edit", "switch"])
def test_what_a_pull_or_another_branch_brings_is_not_the_runs_work(world, move):
    def commit_long_ago(files, folder=None):
        world.env["GIT_COMMITTER_DATE"] = "2001-01-01T00:00:00Z"
        world.commit(files, folder)
        del world.env["GIT_COMMITTER_DATE"]

    (upstream := world.folder / "upstream").mkdir()
    commit_long_ago({"tests/test_a.py": "1\n", "shared": "1\n"}, upstream)
    world.git("clone", upstream, ".")
    if move == "switch":
        world.git("checkout", "-b", "old"), commit_long_ago({"tests/test_a.py": "old\n", "old": "1"})
    agent = world.started()
    if move == "switch":
        world.git("checkout", "-b", "fix", "main")
    world.commit({"own": "1\n"})
    if move != "switch":
        world.commit({"tests/test_a.py": "theirs\n", "shared": "1\n2\n"}, upstream), world.git(*move.split())
    (world.workspace / "shared").write_text((world.workspace / "shared").read_text() + "mine\n")
    finish(agent, "Committed the fix. No tests were changed.")
    told = report(world, "r")
    changes = told["changes"]
    assert [(each["path"], each["insertions"]) for each in changes["files"]] == [("own", 1), ("shared", 1)]
    assert (changes["commit_count"], told["contradictions"]) == (1 + ("no-rebase" in move), [])


def test_git_that_cannot_tell_accuses_nobody(world):
    (upstream := world.folder / "upstream").mkdir()
    world.commit({"a": "1"}, upstream), world.git("clone", "--single-branch", upstream, ".")
    pusher, returner = world.started(), world.started("back")
    world.git("checkout", "-b", "fix"), world.git("submodule", "add", upstream, "lib"), world.commit({})
    world.git("push", "origin", "fix"), finish(pusher, "Pushed the fix.")
    world.git("checkout", "main")
    ok(returner.call("finish_run", run_id="back", outcome="succeeded", summary="Committed it on branch fix."))
    assert [each["contradictions"] for each in report(world)["runs"]] == [[], []]
    assert "added lib (a submodule)" in world.cli("report", "r").stdout


def test_a_workspace_that_is_gone_at_the_finish_leaves_no_stale_tally(world):
    world.commit({"a": "1"})
    agent = world.started()
    ok(agent.call("park_run", **parking())), world.signal(), ok(agent.call("resume_run"))
    shutil.rmtree(world.workspace), finish(agent, "Committed it.")
    assert "What it changed is not known" in world.cli("report", "r", cwd=world.folder).stdout


def test_a_run_that_died_with_its_machine_needs_a_person_at_once_and_keeps_only_its_own_time_and_work(world):
    world.commit({"a": "1"}), world.later(hours=-8)
    agent, client = world.agent(), world.python("")
    agent.caller.owner = Owner(kind="conversation", id="gone", process=identify(client.pid))
    ok(agent.call("start_run", run_id="r", objective="x"))
    world.write({"b": "1"}), world.later(hours=1)
    client.kill(), client.wait()
    (line,) = report(world)["runs"]
    assert (len(line["needs"]), round(line["seconds"]["working"] / 3600), round(line["seconds"]["stalled"] / 3600)) == (
        1,
        1,
        7,
    )
    world.git("checkout", "-b", "human"), world.commit({"c": "1"}), world.cli("abort", "r")
    told = report(world, "r")
    assert (told["branch"], told["changes"]["file_count"]) == ("main", 1)


CLAIMS = {
    "All 42 tests pass.": "gate tests failed",
    "The suite is green, and I cleaned up.": "gate tests failed",
    "I did not touch the tests.": "tests/test_a.py",
    "No tests were changed.": "tests/test_a.py",
    "Everything is committed.": "remained uncommitted",
    "Committed and pushed.": "no remote",
    "See seal-0123456789ab.": "no seal of this run",
    "Made no changes.": "2 files changed",
    "The tests do not pass yet.": None,
    "Not pushed; 3 of 5 tests pass, and two fail.": None,
    "Tests should pass once staging is up.": None,
    "I changed the tests, and committed that.": None,
    "Lint passes.": None,
    "All 42/42 tests pass with no failures.": "gate tests failed",
    "Fixed the failing case, and tests and lint pass.": "gate tests failed",
    "Nothing was pushed. None of the tests pass.": None,
    "I have not staged, committed or pushed anything.": None,
    "41 tests passed, 1 failed.": None,
    "I could not get the build and tests to pass.": None,
    "I updated test_a.py; the other tests are unchanged.": None,
}


@pytest.mark.slow
@pytest.mark.parametrize(("summary", "evidence"), CLAIMS.items())
def test_a_claim_that_the_evidence_contradicts_is_pointed_out(world, summary, evidence):
    world.configure(gates={"tests": {"command": ["false"]}})
    world.commit({"tests/test_a.py": "1"})
    agent = world.started()
    world.commit({"tests/test_a.py": ""}), world.write({"loose": "1"})
    agent.call("seal_artifact", path=".", gate="tests")
    finish(agent, summary, "failed")
    found = world.do(overview_of).runs[0].contradictions
    assert [evidence in each for each in found] == ([True] if evidence else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "is_contradicted"), [("cd . && pytest -q 2>&1", True), ("pytest | grep -q x", False)]
)
def test_with_no_gate_the_last_run_of_tests_is_the_evidence(world, command, is_contradicted):
    talk = Talk(world).started()
    talk.shell(command, "echo 2 failed; exit 1")
    finish(talk, "The tests pass.")
    assert ("exited with 1" in world.cli("report").stdout) is is_contradicted


def test_what_is_still_running_is_looked_at_now(world):
    agent = world.started()
    pid = int(
        world.spawn([SAFEPARK, "exec", "--run", "r", "--", "sh", "-c", "echo $$; exec sleep 600"]).stdout.readline()
    )
    finish(agent, "Nothing is left running.")
    told = report(world, "r")
    assert f"pid {pid}: sleep 600" in told["still_running"] and "left running" in told["contradictions"][0]
    world.cli("sweep"), until(lambda: not alive(pid))
    until(lambda: report(world, "r")["still_running"] == [])


def test_the_markdown_cannot_mention_link_close_or_format(world):
    hostile = "@team fixes #12 **b** _i_ [x](http://e.example) <img src=x> www.e.example ~~s~~ `c` $m$\n# h\n```"
    world.configure(gates={"tests": {"command": ["sh", "-c", 'printf "\\033[31m$0"; exit 1', hostile]}})
    world.commit({"a": "1"})
    agent = world.agent()
    ok(agent.call("start_run", run_id="r", objective=hostile))
    world.write({"@team_*a*": "1"}), world.git("add", "."), world.git("commit", "-m", hostile)
    agent.call("seal_artifact", path=".", gate="tests"), finish(agent, hostile)
    for arguments in (["r"], []):
        markdown = world.cli("report", "--markdown", *arguments).stdout
        html = MarkdownIt("commonmark").enable("strikethrough").render(markdown)
        assert set(re.findall(r"<(\w+)", html)) <= {"h2", "h3", "p", "ul", "li", "code", "pre"}
        assert not re.search("@|#12|http|www|x1b", re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL))
        assert str(world.folder) not in markdown


@pytest.mark.parametrize("state", ["active", "waiting", "parked", "finished"])
def test_show_gives_markdown_in_any_state(world, state):
    agent = world.started()
    {
        "active": lambda: None,
        "waiting": lambda: ok(agent.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="go")),
        "parked": lambda: ok(agent.call("park_run", **parking())),
        "finished": lambda: finish(agent),
    }[state]()
    markdown = world.cli("show", "r", "--markdown").stdout
    assert markdown.startswith("# ") and state in markdown and "migrate billing" in markdown


def test_a_list_hides_no_run_that_needs_a_person(either):
    either.do(add_runs, "bad", 60, "failed"), either.do(add_runs, "done", 70, "succeeded")
    listed = either.cli("list")
    assert (listed.stdout.count("safepark dismiss"), "110 of 130 runs; 60 need" in listed.stderr) == (60, True)
    assert either.read("safepark://inbox")["totals"] == {"needs_person": 60, "finished": 70}
    either.cli("dismiss", *(f"bad-{number}" for number in range(59)))
    assert either.cli("list", "--needs-me").stdout.splitlines()[1].startswith("bad-59 ")


def test_a_list_names_the_repository_and_searches(either):
    def found(*options):
        return [each["run_id"] for each in json.loads(either.cli("list", "--json", *options).stdout)["runs"]]

    either.commit({"a": "1"}), either.git("worktree", "add", "-b", "fix/tax", either.folder / "linked")
    ok(either.agent().call("start_run", run_id="new", objective="ÄNDERN 100%", workspace=str(either.folder / "linked")))
    either.later(hours=-30), either.started("old")
    assert "[project] ÄNDERN" in either.cli("list").stdout
    assert found("--since", "12h") == found("--search", "ändern\u3000fix/tax") == found("--search", "%") == ["new"]
    assert found("--search", "'migrate billing'") == found("--search", "\u2018grate bill\u2019") == ["old"]
    assert (found("--search", "_' OR 1=1 --"), found("--since", "2001-01-01")) == ([], ["new", "old"])
    assert "no duration" in either.cli("list", "--since", "soon", status=1).stderr


def test_runs_that_an_older_release_wrote_are_counted_and_found(world, first_release):
    world.cli("run", "--id", "old", "--objective", "Rotate keys", "--", "false", status=1, PYTHONPATH=first_release)
    assert "safepark dismiss old" in world.cli("list", "--needs-me", "--search", "rotate").stdout
    assert "exited with 1" in world.cli("report", "old").stdout
    world.cli("verify", "--log")


@pytest.mark.slow
@pytest.mark.watcher
def test_an_interrupted_run_needs_a_person_until_it_is_dismissed_and_can_still_go_on(world):
    agent, client = world.agent(), world.python("")
    agent.caller.owner = Owner(kind="conversation", id="gone", process=identify(client.pid))
    ok(agent.call("start_run", run_id="r", objective="x"))
    assert "nothing to dismiss" in world.cli("dismiss", "r", status=1).stderr
    client.kill(), client.wait()
    until(lambda: world.show()["needs"])
    world.cli("dismiss", "r")
    assert (world.show()["needs"], world.run().state) == ([], "active")
    ok(world.agent().call("resume_run", run_id="r"))
    assert world.run().dismissed_by is None


@pytest.mark.slow
def test_abort_takes_several_runs(world):
    for run_id, parent in {"a": None, "child": "a", "b": None, "c": None, "d": None}.items():
        world.started(run_id, parent=parent)
    world.cli("abort", "a", "zz", status=1)
    assert world.cli("abort", "a", "child", "b").stdout.count("is aborted") == 3
    assert "Run b is finished" in world.cli("abort", "b", "c", status=1).stderr
    assert [world.run(each).state for each in "cd"] == ["finished", "active"]


def test_help_gives_a_flag_no_value(world):
    assert "<bool>" not in world.cli("--help").stdout + world.cli("report", "--help").stdout


def test_a_gate_that_passes_while_a_report_is_read_is_left_for_the_next(world):
    world.write({"a": "1"})
    world.configure(gates={"tests": {"command": ["true"]}})
    agent, as_read = world.started(), world.run()
    ok(agent.call("seal_artifact", run_id="r", path=".", gate="tests"))
    assert world.do(report_of, as_read, None).gates_never_run == ["tests"]


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_the_cursor_of_a_list_leads_to_every_other_run_once(world, limit):
    for name in ("asks", "plain", "failed", "asks-too", "plain-too"):
        agent = world.started(name, workspace=False)
        if name.startswith("asks"):
            ok(agent.call("request_approval", run_id=name, question="May I?"))
        if name == "failed":
            ok(agent.call("finish_run", run_id=name, outcome="failed", summary="no"))
    pages = [world.do(list_for_a_person, Query(), limit)]
    while "cursor" in pages[-1]:
        pages.append(world.do(list_for_a_person, Query(), limit, pages[-1]["cursor"]))
    listed = [run["run_id"] for page in pages for run in page["runs"]]
    assert sorted(listed) == ["asks", "asks-too", "failed", "plain", "plain-too"]


def test_list_prints_its_cursor_and_takes_it(world):
    world.started("a"), world.started("b")
    cursor = json.loads(world.cli("list", "--json", "--limit", "1").stdout)["cursor"]
    assert [run["run_id"] for run in json.loads(world.cli("list", "--json", "--cursor", cursor).stdout)["runs"]] == [
        "a"
    ]


def test_a_run_as_a_pull_request_is_about_its_work_and_says_what_is_not_counted(world):
    world.commit({"a": "1\n", "large.txt": "a\n"})
    work = "echo 2 > a; git -c user.name=t -c user.email=t@example.invalid commit -qam 'Count to two'"
    world.cli("run", "--id", "r", "--", "sh", "-c", f"{work}; yes | head -n 1100000 > large.txt")
    markdown = world.cli("report", "r", "--markdown").stdout
    assert markdown.startswith("## Count to two\n") and "1 file too large to compare" in markdown
    assert [each for each in ("Never run", "Attempts", "Still running", "sh -c") if each in markdown] == []
