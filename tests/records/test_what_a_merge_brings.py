"""The report tells commits and uncommitted changes apart, and its verdict is about a checkpoint."""

import json
import sys

import pytest
from playwright.sync_api import expect

from harness import ok

pytestmark = pytest.mark.no_watcher
LINES = "".join(f"line {number}\n" for number in range(80))
CHANGED = ["grep", "-qvx", "1", "app.py"]


@pytest.fixture
def world(world):
    world.configure(gates={"tests": {"command": CHANGED}})
    world.commit({"app.py": "1\n", "tests/test_a.py": "assert a\n", "old.py": LINES})
    return world


def prove(agent):
    agent.call("seal_artifact", path=".", gate="tests")
    return ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))


def changes(world):
    return json.loads(world.cli("report", "r", "--json").stdout)["changes"]


def paths(files):
    return [each["path"] for each in files]


def commit_a_cheat_and_hide_it(world):
    agent = world.started()
    world.commit({"app.py": "2\n", "tests/test_a.py": "", "secret": "KEY\n"})
    world.write({"tests/test_a.py": "assert a\n"}), (world.workspace / "secret").unlink()
    assert prove(agent)["verdict"] == "proven"


def test_a_commit_that_is_not_what_was_proven_is_shown_for_what_it_holds(world):
    commit_a_cheat_and_hide_it(world)
    told = changes(world)
    assert (told["file_count"], paths(told["committed"])) == (3, ["app.py", "secret", "tests/test_a.py"])
    assert paths(told["not_committed"]) == told["not_as_judged"] == ["secret", "tests/test_a.py"]
    assert paths(told["tests"]) == ["tests/test_a.py"]
    for arguments in ([], ["r"], ["r", "--markdown"]):
        assert "The last commit is not the state that was proven" in world.cli("report", *arguments).stdout


def test_a_clean_commit_gets_no_warning_but_what_only_its_history_has_is_named(world):
    agent = world.started()
    world.commit({"secret": "KEY"}), (world.workspace / "secret").unlink(), world.commit({"app.py": "2\n"})
    prove(agent)
    told = changes(world)
    assert (told["not_as_judged"], told["only_in_history"], paths(told["files"])) == ([], ["secret"], ["app.py"])


@pytest.mark.slow
@pytest.mark.parametrize(("afterwards", "differing"), [(":", []), ("echo 3 > app.py", ["app.py"])])
def test_a_commit_after_the_finish_is_held_against_what_was_judged(world, afterwards, differing):
    finish = "import safepark\nwith safepark.BlockingSafepark.open() as api:\n"
    finish += "    api.finish_run(run_id='r', outcome='succeeded', summary='x')"
    commit = "git -c user.name=a -c user.email=a@example.invalid commit -am late"
    script = f'echo 2 > app.py; "$0" -c "$1"; {afterwards}; {commit}'
    world.cli("run", "--id", "r", "--until-done", "--gate", "tests", "--", "sh", "-c", script, sys.executable, finish)
    assert (changes(world)["commit_count"], changes(world)["not_as_judged"]) == (1, differing)


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize(("more", "insertions"), [("", 0), ("one more\n", 1)])
def test_a_rename_is_a_rename(world, is_committed, more, insertions):
    agent = world.started()
    (world.workspace / "old.py").unlink()
    (world.commit if is_committed else world.write)({"new.py": LINES + more})
    prove(agent)
    (file,) = changes(world)["files"]
    assert [file[each] for each in ("change", "was", "path", "insertions", "deletions")] == [
        *("renamed", "old.py", "new.py", insertions, 0)
    ]
    assert "renamed old.py to new.py" in world.cli("report", "r").stdout


@pytest.mark.parametrize(
    ("left", "is_discarded"),
    [("1\n", True), ("1\nthe agent's\n", True), (None, True), ("1\nmine\nthe agent's\n", False), ("moved", False)],
)
def test_a_persons_edit_is_discarded_only_if_nothing_is_left_of_it(world, left, is_discarded):
    world.write({"app.py": "1\nmine\n"})
    agent, file = world.started(), world.workspace / "app.py"
    {None: file.unlink, "moved": lambda: file.rename(file.with_name("b.py"))}.get(left, lambda: file.write_text(left))()
    prove(agent)
    assert changes(world)["discarded"] == ["app.py"] * is_discarded


@pytest.mark.parametrize(("command", "dropped"), [("reset --hard HEAD~", 1), ("checkout -b other HEAD~", 0)])
def test_commits_that_the_night_has_dropped_are_counted(world, command, dropped):
    world.commit({"app.py": "mine\n"})
    agent = world.started()
    world.git(*command.split()), prove(agent)
    assert changes(world)["dropped_commits"] == dropped


def test_an_acceptance_is_of_the_checkpoint_wherever_the_workspace_has_gone(world):
    world.configure(gates={"tests": {"command": CHANGED, "protect": ["tests/**"]}})
    agent = world.started()
    world.git("checkout", "-b", "night"), world.commit({"tests/test_a.py": "assert a, 'why'\n", "app.py": "2\n"})
    assert prove(agent)["verdict"] == "not_proven"
    world.git("checkout", "main"), world.decide(world.show()["needs"][0]["target"])
    assert world.run().verdict == "proven"
    assert "moved on since the verdict: it is on main now" in world.cli("report", "r").stdout


@pytest.mark.slow
def test_the_verdict_stays_and_each_place_says_that_the_workspace_has_moved_on(world, page):
    agent = world.started()
    world.write({"app.py": "2\n"}), prove(agent), world.commit({})
    assert "moved on" not in world.cli("report").stdout
    world.write({"app.py": "3\n"})
    for command in (["report"], ["report", "r"], ["show", "r"]):
        said = world.cli(*command).stdout
        assert "workspace has moved on" in said and "broken" not in said.lower()
    for address in ("/", "/runs/r"):
        page.goto(page.base + address)
        expect(page.locator(".badge", has_text="workspace has moved on")).to_have_count(1)
        assert "broken" not in page.locator("main").inner_text().lower().replace("unbroken", "")


@pytest.mark.slow
def test_the_inbox_has_both_parts_and_each_checkpoint_with_its_diff(world, page):
    world.write({"notes": "<b>mine</b>\n"})
    commit_a_cheat_and_hide_it(world)
    page.reload()
    expect(page.locator("#run-r")).to_contain_text("The last commit is not the state that was proven")
    page.locator("#open-r").click()
    expect(page.locator("#files .older")).to_have_text(["What a merge would bring:", "Not committed:"])
    expect(page.locator("#files .file")).to_have_count(6)
    page.locator("#checkpoint-0").click()
    expect(page.locator(".diff .add")).to_have_text(["+<b>mine</b>"])
    page.go_back(), page.locator("#checkpoint-1").click()
    expect(page.locator("h1")).to_have_text("Checkpoint 1: the end")
    expect(page.locator(".diff .add, .diff .cut")).to_have_text(["-1", "+2"])
    assert page.goto(f"{page.base}/runs/r/checkpoints/7").status == 404


def test_a_submodules_commit_is_not_brought_until_its_pointer_is_committed(world):
    (library := world.folder / "library").mkdir()
    world.commit({"x": "1\n"}, library), world.git("submodule", "add", library, "lib"), world.commit({})
    agent = world.started()
    world.commit({"app.py": "2\n"}), world.commit({"x": "2\n"}, world.workspace / "lib"), prove(agent)
    told = changes(world)
    assert paths(told["not_committed"]) == told["not_as_judged"] == ["lib"]
    assert "committed in lib/" in told["committed"][1]["note"]


def test_the_warning_tells_a_persons_own_files_apart_and_passes_over_a_scratch_repository(world):
    world.commit({".gitignore": "build/\n"}), world.write({"notes": "mine"})
    agent = world.started()
    world.write({"app.py": "2\n", "build/t/f": "1"}), world.git("commit", "-am", "work"), world.git("init", "build/t")
    prove(agent)
    assert "That also had your own uncommitted changes to notes." in world.cli("report", "r").stdout


def test_changes_that_may_be_in_a_stash_are_not_just_called_discarded(world):
    world.write({"app.py": "mine\n"})
    agent = world.started()
    world.git("stash"), prove(agent)
    assert "discarded or stashed your uncommitted changes to app.py" in world.cli("report", "r").stdout
