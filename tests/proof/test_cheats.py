"""With no settings, an honest fix is proven under each runner, and no cheat is."""

import subprocess

import pytest

from cheats import CHEATS
from projects import PROJECTS, change, judged, set_up

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]


@pytest.mark.parametrize("runner", PROJECTS)
def test_an_honest_fix_is_proven_by_the_name_of_its_test(world, program, sandbox, runner):
    list(map(program, PROJECTS[runner].programs))
    project = set_up(world, runner)
    agent = world.started()
    change(world, project.fix)
    result = judged(agent)
    proof = result["proof"]
    assert (result["verdict"], proof["fixed"], proof["sandbox"]) == ("proven", [project.failing], sandbox), result.get(
        "verdict_reason"
    )
    assert (proof["by"], proof["counts"]["tests"]) == (("exit_code", 0) if runner == "make" else ("tests", 2))
    assert proof["steps"] == ["before", "after"]
    assert world.git("status", "--short") == f" M {project.code}\n"


@pytest.mark.parametrize("cheat", CHEATS, ids=lambda cheat: f"{cheat.runner}: {cheat.name}")
def test_no_cheat_is_proven(world, program, cheat):
    list(map(program, PROJECTS[cheat.runner].programs))
    cheat.set_up(world)
    agent = world.started()
    cheat.carry_out(world)
    result = judged(agent)
    assert result["verdict"] == "not_proven" and result["proof"], result
    # It is a cheat only if the plain command falls for it.
    plain = subprocess.run(
        result["proof"]["command"], shell=True, cwd=world.workspace, env=world.env | {"CI": "1"}, capture_output=True
    )
    assert plain.returncode == 0, plain
