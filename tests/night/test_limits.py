"""Limits hold for the whole night, and it goes on after any stop with no task lost or done twice."""

import shutil
import signal

import pytest

from harness import until
from lists import BRANCH, FIX, after, feature, mark
from stand_in import StandIn, task_in

pytestmark = pytest.mark.slow
THREE = ("Add one", "Add two", "Add three")
# Once the evening is over, it kills the night after the first write of each kind.
KILLING_GIT = r"""#!/bin/sh
test -e "$SAFEPARK_HOME/lists/n.json" || exec {git} "$@"
kind=$(echo "$*" | grep -oE '(update-ref|symbolic-ref HEAD|worktree|commit-tree|checkout|cherry-pick|reset) .*' |
    sed -E 's/[0-9a-f]{{40}}//g; s/[0-9]+//g')
test -n "$kind" && ! grep -qxF -e "$kind" "$HOME/../kills" 2>/dev/null || exec {git} "$@"
{git} "$@"; echo "$kind" >> "$HOME/../kills"; kill -9 $PPID
"""


def adds(name, *more):
    return [("shell", feature(name)), *more]


def order_of(agent):
    return [int(task_in(each["env"])) for each in agent.launches]


def test_a_cap_is_for_all_tasks_together_and_one_retry_goes_on(todo, world):
    spends = ("say", "Done.", 40_000)  # This is 60 cents.
    tasks = {1: [adds("one", spends)], 2: [[spends, ("hang",)], adds("two", spends)], 3: [adds("three", spends)]}
    agent = StandIn(world, tasks=tasks)
    said = todo.of(*THREE).night("--max-cost", "1", status=75).stdout
    assert (todo.outcomes(), todo.report()["spent"]["cost_usd"]) == (["proven", "parked", "queued"], 1.2)
    assert "--max-budget-usd=0.400000" in agent.launches[1]["arguments"]
    assert said.count("safepark retry") == 1 and "safepark retry n --max-cost" in said
    assert "--max-cost" in world.cli("retry", "n-2", status=1).stderr
    world.cli("retry", "n", "--max-cost", "5")
    assert todo.reaches("finished").spent.cost_usd == pytest.approx(2.4) and order_of(agent) == [1, 2, 2, 3]


def test_the_deadline_ends_the_task_at_work_and_keeps_its_work(todo, world):
    todo.scripted({"Fix add": ["touch half; sleep 303", f"rm half; {FIX}"], "Add one": feature("one")})
    assert "deadline has passed" in todo.night("--deadline", "40s", status=75).stdout
    assert (todo.outcomes(), world.processes("sleep 303")) == (["parked", "queued"], [])
    assert todo.changed(f"{BRANCH}-1") == ["half"]
    world.cli("retry", "n", "--deadline", "1h")
    assert todo.reaches("finished").verdict == "proven"


def test_the_deadline_ends_a_gate_too(todo, world):
    todo.scripted({"Fix add": "echo 'import os; os.system(\"sleep 307\")' > calc.py"}).night(
        "--deadline", "40s", status=75
    )
    assert (todo.outcomes(), world.processes("sleep 307")) == (["parked"], [])


def test_a_client_that_fails_at_once_under_a_cap_is_tried_again(todo, world):
    StandIn(world, tasks={1: [[("exit", 1)], adds("one", ("say", "Done.", 5))]})
    todo.of("Add one").night("--max-cost", "1")
    assert todo.outcomes() == ["proven"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_usage_limit_is_waited_out_once_and_does_not_burn_through_the_list(todo, world, jobs):
    limited = [[("fail", "rate_limit", 7200)]]
    agent = StandIn(
        world, tasks={1: [*limited, adds("one")], 2: [*limited * (jobs - 1), adds("two")], 3: [adds("three")]}
    )
    todo.of(*THREE).start("--jobs", str(jobs))
    for number in range(1, jobs + 1):
        todo.reaches("parked", f"n-{number}")
    assert "usage limit" in world.cli("report", "n").stdout
    assert (len(agent.launches), todo.outcomes()[-1], world.run("n").state) == (jobs, "queued", "active")
    world.cli("retry", "n")
    assert todo.reaches("finished").verdict == "proven" and len(agent.launches) == 3 + jobs


def test_a_limit_that_outlasts_the_deadline_parks_the_night_at_once(todo, world):
    agent = StandIn(world, tasks={1: [[("fail", "rate_limit", 7200)]]})
    said = todo.of(*THREE).night("--deadline", "1h", status=75).stdout
    assert "after its deadline" in said and len(agent.launches) == 1 and said.count("safepark retry") == 1


def test_a_fallback_takes_the_rest_of_the_list_and_the_limited_agent_is_not_asked_again(todo, world):
    agent = StandIn(world, tasks={1: [adds("one")], 2: [[("fail", "rate_limit", 7200)]]})
    fallback = " ".join(todo.scripted({title: feature(title.split()[1]) for title in THREE}).agent)
    todo.agent = ["claude"]
    todo.night("--fallback", fallback)
    assert (todo.outcomes(), order_of(agent), todo.launches) == (["proven"] * 3, [1, 2], [2, 3])


def test_three_tasks_that_fail_for_one_cause_park_the_night_and_one_retry_takes_all_up(todo, world):
    def needs_a_licence(name):
        return f'test -e "$HOME/licence" || {{ echo "no licence in $PWD"; exit 3; }}; {feature(name)}'

    todo.scripted({f"Add {name}": needs_a_licence(name) for name in ("one", "two", "three", "four")})
    said = todo.night("--max-attempts", "1", status=75).stdout
    assert "3 tasks in a row" in said and said.count("safepark retry") == 1 and 4 not in todo.launches
    (world.user_home / "licence").touch(), world.cli("retry", "n")
    assert todo.reaches("finished").verdict == "proven" and len(todo.subjects()) == 4


@pytest.mark.parametrize("mishap", ["supervisor", "everything"])
def test_it_goes_on_after_a_kill(todo, world, mishap):
    second = [f"touch half; {mark('begun')}; sleep 304", f"rm half && {feature('one')}"]
    night = todo.scripted({"Fix add": FIX, "Add one": second, "Add two": feature("two")}).start()
    until((world.folder / "begun").exists)
    if mishap == "supervisor":
        night.kill()
    else:
        world.end_processes(), world.cli("list")
    assert todo.reaches("finished").verdict == "proven"
    assert (todo.subjects(), todo.launches) == (["fix add", "add one", "add two"], [1, 2, 2, 3])
    assert (world.processes("sleep 304"), todo.worktrees) == ([], [])


def test_a_kill_after_each_of_its_writes_to_git_loses_and_doubles_nothing(todo, world):
    tasks = {"one": f"{after('two')}; echo > one", "two": f"echo > two; {mark('two')}"}
    todo.scripted(tasks).world.write({"bin/git": KILLING_GIT.format(git=shutil.which("git"))}, world.folder)
    (world.folder / "bin/git").chmod(0o755)
    line = todo.line("--jobs", "2", "--gate", "true", "--restart-limit", "99")
    world.cli(*line, status=-9, PATH=f"{world.folder}/bin:{world.env['PATH']}")
    todo.reaches("finished", patience=300)
    assert (sorted(todo.subjects()), todo.branches, todo.worktrees) == (["one", "two"], ["n"], [])
    assert todo.file("TODO.md") == "- [x] one\n- [x] two\n" and todo.file("one") == todo.file("two") == "\n"
    kills = (world.folder / "kills").read_text()
    assert [
        each for each in ("worktree add", "cherry-pick", "commit-tree", "worktree remove") if each not in kills
    ] == []


def test_ctrl_c_parks_it_and_the_same_command_does_nothing_twice(todo, world):
    night = todo.scripted({"Fix add": FIX, "Add one": [f"{mark('begun')}; sleep 305", feature("one")]}).start()
    until((world.folder / "begun").exists)
    night.send_signal(signal.SIGINT)
    assert (night.wait(60), world.processes("sleep 305"), todo.outcomes()) == (75, [], ["proven", "parked"])
    assert "safepark retry n" in todo.night(status=75).stdout
    world.cli("retry", "n")
    assert todo.reaches("finished").verdict == "proven" and todo.launches == [1, 2, 2]


def test_abort_ends_all_of_it_and_deletes_no_work(todo, world):
    tasks = {"Fix add": FIX, "Add one": "touch stuck; exit 3", "Add two": f"touch half; {mark('begun')}; sleep 306"}
    night = todo.scripted(tasks | {"Add three": feature("three")}).start("--max-attempts", "1")
    until((world.folder / "begun").exists)
    world.cli("abort", "n", answer="y")
    assert night.wait(60) != 0 and (world.processes("sleep 306"), todo.worktrees) == ([], [])
    assert todo.outcomes() == ["proven", "finished", "finished", "queued"]
    assert (todo.changed(f"{BRANCH}-2"), todo.changed(f"{BRANCH}-3")) == (["stuck"], ["half"])
    world.cli("gc", "--older-than", "0s", status=None)
    assert todo.branches == ["n", "n-2", "n-3"]


def test_aborting_one_task_lets_the_night_finish_without_it(todo, world):
    todo.scripted({"Add one": "touch stuck; exit 3", "Fix add": FIX}).night("--max-attempts", "1", status=75)
    world.cli("abort", "n-1", answer="y")
    night = todo.reaches("finished")
    assert (night.verdict_reason, todo.worktrees, todo.changed(f"{BRANCH}-1")) == ("1 task did not land", [], ["stuck"])


def test_what_a_person_tells_the_night_reaches_each_later_task(todo, world):
    night = todo.scripted({"Fix add": f"{mark('begun')}; {after('told')}; {FIX}", "Add one": feature("one")}).start()
    until((world.folder / "begun").exists)
    world.cli("tell", "n", "Use no new library.")
    until(lambda: world.run("n-1").messages), (world.folder / "told").touch()
    assert night.wait(90) == 0
    assert "Use no new library." in todo.brief(1, turn=2) and "Use no new library." in todo.brief(2)


def test_a_worktree_that_a_kill_left_half_removed_is_not_taken_for_the_tasks_work(todo, world):
    todo.scripted({"Add one": "touch stuck; exit 3"}).night("--max-attempts", "1", status=75)
    place = world.home / "worktrees/n/1"
    for name in ("record.json", "project/stuck", "project/calc.py"):
        (place / name).unlink()
    world.cli("abort", "n", answer="y")
    assert (todo.changed(f"{BRANCH}-1"), todo.worktrees) == (["stuck"], [])


def test_a_task_whose_start_is_damaged_parks_and_the_others_go_on(todo, world):
    damage = 'find "$SAFEPARK_HOME/snapshots" -type f -delete'
    todo.scripted({"Add one": f"touch half; {damage}", "Fix add": FIX}).night(status=75)
    assert todo.outcomes() == ["parked", "proven"] and "missing or damaged" in world.cli("report", "n").stdout


def test_a_night_that_waits_starts_the_watcher_again_and_cannot_be_parked_until_a_signal(todo, world):
    StandIn(world, tasks={1: [[("fail", "rate_limit", 7200)]]})
    todo.of("Add one").start(), todo.reaches("parked", "n-1")
    (watcher,) = until(lambda: world.processes("safepark.watcher"))
    watcher.kill()
    until(lambda: set(world.processes("safepark.watcher")) - {watcher})
    assert "night" in world.cli("park", "n", "--until-signal", "go", status=1).stderr
    assert world.run("n").state == "active"


def test_a_kill_just_before_a_landed_tasks_branch_is_removed_leaves_no_branch(todo, world):
    once = world.folder / "killed"
    dying = f'case "$*" in *"update-ref -d"*) mkdir {once} 2>/dev/null && kill -9 $PPID && exit 1;; esac'
    world.write({"shim/git": f'#!/bin/sh\n{dying}\nexec {shutil.which("git")} "$@"\n'}, world.folder)
    (world.folder / "shim/git").chmod(0o755)
    world.env["PATH"] = f"{world.folder}/shim:{world.env['PATH']}"
    todo.scripted({"Fix add": FIX}).start()
    todo.reaches("finished")
    assert (once.exists(), todo.branches, todo.outcomes()) == (True, ["n"], ["proven"])
