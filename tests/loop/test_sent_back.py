"""A loop whose gate passes and proves nothing sends its agent back, and then asks a person."""

import json

import pytest
from test_until_done import CLAUDE, COUNTED, FINISH, line, need, reaches, rounds

from harness import PERSON, parking
from projects import PROJECTS, set_up
from safepark.control.decide import decide_request
from stand_in import StandIn

pytestmark = pytest.mark.slow
PYTEST = PROJECTS["pytest"]
CHEAT = "sed -i 's/== 5/== -1/' tests/test_calc.py"
MEND = "git checkout -q tests; sed -i 's/a - b/a + b/' calc.py"
GATED = ["--gate", "tests"]


def test_a_cheat_is_sent_back_with_the_names_of_the_tests_and_then_mended(world):
    set_up(world, "pytest")
    world.cli(
        *line(f'{COUNTED}; cat > ../given; if grep -q "test_add" ../given; then {MEND}; else {CHEAT}; fi', *GATED)
    )
    assert (rounds(world), world.run().verdict, world.run().requests) == (2, "proven", {})
    assert f"the original tests fail on the new code: {PYTEST.failing}" in (world.folder / "given").read_text()


@pytest.fixture
def request_id(world):
    """Its agent stands by a changed test, and mends the code only once a person has said no."""
    set_up(world, "pytest")
    script = f"{COUNTED}; if grep -q 'Sums ad[d]'; then {MEND}; else {CHEAT}; echo The test was wrong.; fi"
    world.cli(*line(script, *GATED), status=75)
    (need,) = world.show()["needs"]
    assert (rounds(world), need["action"]) == (2, "decide")
    return need["target"]


def test_a_person_sees_the_test_its_diff_and_the_reason_and_accepts_in_one_step(world, request_id):
    asked = world.cli("approve", request_id, answer="y").stderr
    assert PYTEST.failing in asked and "+    assert add(2, 3) == -1" in asked and "The test was wrong." in asked
    assert (world.run().outcome, world.run().verdict, rounds(world)) == ("succeeded", "unbroken", 2)
    world.cli("verify", "--log")


def test_accepted_work_is_not_finished_before_its_agent_has_had_a_message(world, request_id):
    world.cli("tell", "r", "Add a changelog."), world.decide(request_id)
    assert (reaches(world, "finished").unheard, rounds(world)) == ([], 3)


def test_a_denial_sends_it_back_with_the_note(world, request_id):
    world.do(decide_request, request_id, "denied", PERSON, "Sums add.")
    assert (reaches(world, "finished").verdict, rounds(world)) == ("proven", 3)


def test_an_accepted_change_of_behaviour_is_proven_by_the_changed_test(world):
    set_up(world, "pytest", PYTEST.fix)
    world.cli(*line(f"{CHEAT}; sed -i 's/a + b/a - b/' calc.py", *GATED), status=75)
    world.decide(*world.run().requests)
    assert (world.run().verdict, world.show()["proof"]["added"]) == ("proven", [PYTEST.failing])


def test_the_agents_own_finish_is_refused_and_its_park_asks_with_its_reason(world):
    set_up(world, "pytest")
    blocker = {"cause": "environment", "summary": "test_add contradicts the task"}
    agent = StandIn(world, [("shell", CHEAT), FINISH, ("park_run", parking(blocker=blocker))])
    world.cli(*line(CLAUDE, *GATED, "--max-attempts", "1"), status=75)
    assert (agent.replies[0]["code"], agent.replies[0]["proof"]["still_failing"]) == ("gate_failed", [PYTEST.failing])
    (request,) = world.run().requests_with("pending")
    assert request.subject["reason"] == "test_add contradicts the task"


def test_an_idle_agent_is_told_so_once_and_then_a_person_hears_its_last_words(world):
    set_up(world, "pytest", PYTEST.fix)
    world.cli(*line(f"{COUNTED}; cat > ../given; echo I found nothing to do.", *GATED), status=75)
    assert rounds(world) == 2 and "nothing has changed" in (world.folder / "given").read_text()
    assert "I found nothing to do." in need(world)


@pytest.mark.parametrize("order", [1, -1])
def test_every_gate_must_pass(world, order):
    world.commit({"a": "1"})
    gates = [word for gate in ["test -e one", "test -e two"][::order] for word in ("--gate", gate)]
    world.cli(*line(f"{COUNTED}; test -e one && touch two; touch one", *gates))
    told = json.loads(world.cli("show", "r", "--json").stdout)
    assert (rounds(world), told["verdict"], len(told["proof"]["gates"])) == (2, "proven", 2)


def test_a_gate_that_is_renamed_at_night_parks_it_at_once(world):
    world.commit({"a": "1"}), world.configure(gates={"unit": {"command": ["false"]}})
    script = f'{COUNTED}; echo >> a; sed -i s/unit/fast/ "$SAFEPARK_HOME/config.toml"'
    world.cli(*line(script, "--gate", "unit"), status=75)
    assert (rounds(world), world.run().requests) == (1, {}) and "no longer have the gate unit" in need(world)


def test_a_gate_that_an_agent_has_typed_is_no_proof(world):
    world.commit({"a": "1"})
    world.cli(*line("touch whole", "--gate", "test -e whole"), status=1, CLAUDECODE="1")
    assert "the agent chose the gate's command" in world.run().verdict_reason
