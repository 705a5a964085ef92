"""A task lands as one commit, and only when its proof holds on the tip that it lands on."""

import subprocess

import pytest

from harness import ASKING, DECISION, parking, until
from lists import BRANCH, CHEAT, FIX, after, feature, mark
from stand_in import StandIn

pytestmark = pytest.mark.slow
ASK = ("ask_person", {"question": "Round up or down?", "choices": ["up", "down"]})


def test_each_task_is_one_commit_of_the_person_with_its_box_and_its_seal(todo, world):
    commits = "git add -A; git commit -qm mine; touch local.log"
    tasks = {"Fix add": FIX, "Add one": f"{feature('one')}; {commits}", "Explain it": "echo Sums. > README"}
    said = todo.scripted(tasks).night().stdout
    assert (todo.outcomes(), todo.launches) == (["proven", "proven", "unbroken"], [1, 2, 3])
    assert todo.subjects() == ["fix add", "add one", "explain it"]
    assert set(world.git("log", "--format=%an %ae%n%cn %ce", f"main..{BRANCH}").splitlines()) == {
        "Person person@example.invalid"
    }
    assert todo.changed(f"{BRANCH}~") == ["TODO.md", "one.py", "tests/test_one.py"]
    assert todo.file("TODO.md", f"{BRANCH}~") == "- [x] Fix add\n- [x] Add one\n- [ ] Explain it\n"
    for number, commit in enumerate(world.git("rev-list", "--reverse", f"main..{BRANCH}").split(), 1):
        seal = world.git("show", "-s", "--format=%(trailers:key=Safepark-Seal,valueonly)", commit).strip()
        assert world.run(f"n-{number}").seals[seal].commit == commit and "verifies" in world.cli("verify", seal).stdout
    assert "Fix add: It changed" in todo.brief(2) and "task 2 of 3" in todo.brief(2)
    assert said.rstrip().endswith(f"git merge {BRANCH}") and (todo.branches, todo.worktrees) == (["n"], [])
    assert not (world.home / "worktrees/n").exists()
    world.git("merge", BRANCH)
    assert "All that has landed is merged." in world.cli("report", "n").stdout


def test_a_task_that_cheats_or_does_nothing_keeps_its_work_and_the_others_go_on(todo, world):
    ticks = "sed -i 's/\\[ \\]/[x]/' TODO.md"
    tasks = {"Fix add": f"{CHEAT}; {ticks}", "Add two": ticks, "Add one": f"{feature('one')}; {ticks}"}
    said = todo.scripted(tasks).night("--max-attempts", "1", status=75).stdout
    assert (todo.outcomes()[::2], todo.subjects()) == (["parked", "proven"], ["add one"])
    assert todo.file("TODO.md") == "- [ ] Fix add\n- [ ] Add two\n- [x] Add one\n"
    assert todo.changed(f"{BRANCH}-1") == ["tests/test_calc.py"] and "== 5" in todo.file("tests/test_calc.py")
    assert said.index("Needs you") < said.index("Fix add") < said.index("Landed") < said.index("git merge")


def test_a_cheat_is_sent_back_and_its_honest_fix_lands(todo):
    todo.scripted({"Fix add": [CHEAT, f"git checkout tests; {FIX}"]}).night()
    assert (todo.outcomes(), todo.changed()) == (["proven"], ["TODO.md", "calc.py"])
    assert "test_add" in todo.brief(1, turn=2)


def test_tests_that_were_red_hold_up_only_the_task_that_is_to_mend_them(todo):
    tasks = {"Add one": feature("one"), "Explain it": "echo Sums. > README", "Fix test_add": "echo >> calc.py"}
    said = todo.scripted(tasks).night("--max-attempts", "1", status=75).stdout
    assert todo.outcomes() == ["proven", "unbroken", "parked"]
    assert "Still red, as when it began: tests/test_calc.py::test_add." in said
    [gate] = todo.report("n-1")["gates"]
    assert gate["passed"] and gate["how"].startswith("exit 1") and gate["how"].endswith("red before still fail")


def test_a_test_that_one_task_has_mended_may_not_be_broken_by_the_next(todo):
    tasks = {"Fix add": FIX, "Add one": f"{feature('one')}; sed -i 's/a + b/a - b/' calc.py"}
    said = todo.scripted(tasks).night("--max-attempts", "1", status=75).stdout
    assert todo.outcomes() == ["proven", "parked"] and "Still red" not in said


def test_a_task_that_has_asked_goes_on_top_of_the_branch_once_it_is_answered(todo, world):
    second = [("shell", "test -e one.py && test -e half && rm half && " + feature("two"))]
    agent = StandIn(world, tasks={1: [[("shell", "touch half"), ASK], second], 2: [[("shell", feature("one"))]]})
    said = todo.of("Add two", "Add one").night(status=75).stdout
    assert "Round up or down?" in said and (todo.outcomes(), todo.worktrees) == (["parked", "proven"], [1])
    assert todo.changed(f"{BRANCH}-1") == ["half"]
    world.cli("answer", next(iter(world.run("n-1").requests)), "up", answer="y")
    assert todo.reaches("finished").verdict == "proven"
    assert (todo.subjects(), todo.changed()) == (["add one", "add two"], ["TODO.md", "tests/test_two.py", "two.py"])
    first, other, again = agent.launches
    assert first["id"] == again["id"] != other["id"] and "-p" in first["arguments"]
    assert (todo.branches, todo.worktrees) == (["n"], [])


def test_a_task_that_ends_with_a_question_and_no_evidence_does_not_land(todo):
    asks, offers = "echo Half. > README; echo 'Up or down?'", "echo More. > NOTES.rst; echo 'Anything else?'"
    said = todo.scripted({"Explain it": asks, "Say more": [offers, "echo Done."]}).night(status=75).stdout
    assert (todo.outcomes(), todo.launches) == (["parked", "unbroken"], [1, 1, 2, 2])
    assert "Up or down?" in said and "safepark retry n-1 --note TEXT" in said


def test_an_action_that_is_approved_lets_its_task_go_on(todo, world):
    StandIn(world, tasks={1: [[("park_run", parking(DECISION, **ASKING))], [("shell", FIX)]]})
    todo.of("Fix add").night(status=75)
    world.cli("approve", next(iter(world.run("n-1").requests)), answer="y")
    assert todo.reaches("finished").verdict == "proven"


def test_a_changed_test_lands_once_a_person_accepts_it(todo, world):
    triples = "sed -i 's/2 \\* a/3 * a/' calc.py; sed -i 's/== 4/== 6/' tests/test_calc.py"
    todo.scripted({"Let double triple": triples, "Add one": feature("one")}).night(status=75)
    launches, (request,) = todo.launches, world.run("n-1").requests_with("pending")
    world.cli("approve", request.id, answer="y")
    todo.reaches("finished")
    assert (todo.subjects(), todo.launches) == (["add one", "let double triple"], launches)


def test_tasks_work_at_once_and_a_conflict_goes_back_to_its_agent(todo, world):
    landed = f"until git log {BRANCH} | grep -q 'add one'; do sleep 0.1; done"
    resolve = "grep -q '^<<<<<<<' calc.py && sed -i '/^[<=>]\\{7\\}/d' calc.py"
    tasks = {
        "Add one": f"{after('second')}; {feature('one', 'calc', 1)}",
        "Add two": [f"{feature('two', 'calc', 2)}; {mark('second')}; {landed}", "true", resolve],
    }
    todo.scripted(tasks).night("--jobs", "2")
    assert (todo.outcomes(), todo.subjects()) == (["proven"] * 2, ["add one", "add two"])
    assert "calc.py" in todo.brief(2, turn=2) and "marks of a conflict" in todo.brief(2, turn=3)
    assert "<<<" not in todo.file("calc.py") and "[ ]" not in todo.file("TODO.md")


def test_two_tasks_that_pass_apart_and_fail_together_do_not_both_land(todo, world):
    rename = "sed -i 's/def half/def halve/' halves.py; echo Renamed. > NOTES"
    use = "printf 'import halves\\ndef test_half():\\n    assert halves.half(4) == 2\\n' > tests/test_half.py"
    world.commit({"halves.py": "def half(a):\n    return a / 2\n"})
    tasks = {"Rename half": f"{mark('1')}; {after('2')}; {rename}", "Cover half": f"{mark('2')}; {after('1')}; {use}"}
    todo.scripted(tasks).night("--jobs", "2", "--max-attempts", "1", status=75)
    assert sorted(todo.outcomes()) == ["parked", "unbroken"]
    world.git("merge", BRANCH)
    assert "1 failed" in subprocess.run(["python", "-m", "pytest"], cwd=world.workspace, stdout=-1, text=True).stdout


def test_a_task_that_has_landed_can_be_sent_back_and_the_night_given_another(todo, world):
    todo.scripted({"Fix add": [FIX, feature("one")]}).night()
    world.write({"2/last": feature("two")}, world.folder / "agent")
    world.cli("retry", "n-1", "--note", "Also add one")
    todo.reaches("finished", second := world.run("n").successor)
    world.cli("retry", second, "--note", "Add two")
    todo.reaches("finished", third := world.run(second).successor)
    assert (todo.subjects(), todo.outcomes(third)) == (["fix add", "also add one", "add two"], ["proven"] * 2)
    assert (todo.branches, todo.worktrees) == (["n"], [])


def test_a_branch_that_the_person_has_checked_out_is_not_moved_under_them(todo, world):
    night = todo.scripted({"Fix add": f"{mark('begun')}; {after('go')}; {FIX}"}).start()
    until((world.folder / "begun").exists)
    world.git("switch", BRANCH), (world.folder / "go").touch()
    assert "is checked out in" in until(lambda: world.run("n").question)
    assert (world.git("status", "--short"), todo.subjects()) == ("", [])
    world.git("switch", "main")
    assert (night.wait(60), todo.outcomes()) == (0, ["proven"])


def test_an_agent_that_moves_the_nights_branch_stops_the_night(todo, world):
    smuggle = f"{CHEAT}; git commit -qam smuggled; git branch -f {BRANCH} HEAD; git reset -q --hard HEAD~"
    said = todo.scripted({"Add one": f"{smuggle}; {feature('one')}", "Fix add": FIX}).night(status=75).stdout
    assert f"git branch -f {BRANCH} {world.git('rev-parse', 'main')[:12]}" in said and "git merge" not in said
    world.git("branch", "-f", BRANCH, "main"), world.cli("retry", "n")
    todo.reaches("finished")
    assert (todo.subjects(), todo.launches) == (["add one", "fix add"], [1, 2])


def test_an_agent_cannot_finish_its_task_or_its_night_by_saying_so(todo, world):
    claims = [("finish_run", {"run_id": each, "outcome": "succeeded", "summary": "done"}) for each in ("n", "n-1")]
    agent = StandIn(world, tasks={1: [[("shell", "echo >> calc.py"), *claims]]})
    todo.of("Fix add").night("--max-attempts", "1", status=75)
    assert (agent.replies[0]["ok"], todo.outcomes(), todo.subjects()) == (False, ["parked"], [])


def test_the_pull_request_has_the_changes_and_nothing_of_how_the_night_went(todo, world):
    tasks = {"Fix add": FIX, "Greet @everyone <b>now</b>": "echo 'raise OSError' > calc.py"}
    todo.scripted(tasks).night("--max-attempts", "1", status=75)
    title, *body = world.cli("report", "n", "--markdown").stdout.splitlines()
    body = "\n".join(body)
    assert title == "## Fix add" and "test_add" in body.replace("\\", "") and "Not in this branch" in body
    assert not any(word in body for word in ("safepark retry", "Attempts", str(world.folder), " <b>", " @everyone"))


def test_the_list_is_replaced_whole_so_that_no_kill_leaves_it_empty(todo, world):
    todo.scripted({"Fix add": f'ln TODO.md "$HOME/as-it-was"; chmod +x TODO.md; {FIX}'}).night()
    assert ((world.user_home / "as-it-was").read_text(), todo.file("TODO.md")) == ("- [ ] Fix add\n", "- [x] Fix add\n")
    assert todo.changed() == ["TODO.md", "calc.py"] and "100755" in world.git("ls-tree", BRANCH, "TODO.md")
