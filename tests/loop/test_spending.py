"""What a run spends is counted from its client's records, and a cap holds for the whole run."""

import json
import signal

import pytest
from test_until_done import CLAUDE, WHOLE, line, reaches

from harness import SAFEPARK, SIGNAL, parking, until
from stand_in import StandIn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gated")]
GATED = ["--gate", "tests"]
WORK = ("shell", "echo >> a")
WAIT = ("register_waiter", {"operation": "help", "condition": SIGNAL, "on_wake": "go on"})


def spent(world, run_id="r"):
    return json.loads(world.cli("report", run_id, "--json").stdout)["spent"]


def budgets(agent):
    return [float(word.partition("=")[2]) for each in agent.launches for word in each["arguments"] if "budget" in word]


def test_each_request_counts_once_with_sub_agents_and_the_clients_own_price_goes_first(world):
    first = [WORK, ("say", "One.", 1000), ("say", "Two.", 2000, "helper"), ("total", 3100, 0.5)]
    StandIn(world, first, [WHOLE, ("say", "Three.", 10_000)])
    said = world.cli(*line(CLAUDE, *GATED)).stderr
    assert (spent(world)["output_tokens"], spent(world)["cost_usd"]) == (13_100, 0.65)
    assert "Spent: $0.50 for 3,100 tokens." in said
    for told in (said, world.cli("report", "r").stdout, world.cli("report").stdout):
        assert "$0.65 for 13,100 tokens" in told and "list price and not a bill" in told


def test_a_cap_in_the_clients_own_flags_is_for_the_whole_run_until_a_person_raises_it(world):
    agent = StandIn(world, *[[WORK, ("say", "More.", 20_000)]] * 4, [WHOLE])
    world.cli(*line([*CLAUDE, "--max-budget-usd", "1"], *GATED), status=75)
    (need,) = world.show()["needs"]
    assert (budgets(agent), need["command"]) == ([1, 0.7, 0.4, 0.1], "safepark retry r --max-cost 2.20")
    assert "It has spent $1.20, and its cap is $1.00." in need["what"]
    assert "--max-cost 2.20" in world.cli("retry", "r", status=1).stderr and len(agent.launches) == 4
    world.cli("retry", "r", "--max-cost", "2")
    assert (reaches(world, "finished").verdict, budgets(agent)[4:]) == ("proven", [0.8])


@pytest.mark.parametrize("cap", [["--max-cost", "0.25"], ["--max-tokens", "15000"]])
def test_a_cap_ends_a_round_and_the_run_parks_clean_with_its_work(world, cap):
    StandIn(world, [("shell", "echo half > a; setsid sleep 331 &"), ("say", "On it.", 20_000, "helper"), ("hang",)])
    world.cli(*line(CLAUDE, *GATED, *cap), status=75)
    assert (world.run().park.scene.verdict, world.processes("sleep 331")) == ("clean", [])
    world.cli("restore", "r", "--into", world.folder / "back")
    assert (world.folder / "back/a").read_text() == "half\n"


def test_a_supervisor_that_replaces_a_dead_one_knows_what_was_spent(world):
    agent = StandIn(world, [("shell", "until test -e ../dead; do sleep 0.1; done"), ("say", "x", 900), ("hang",)])
    supervisor = world.spawn([SAFEPARK, *line(CLAUDE, "--max-tokens", "500")])
    until(lambda: agent.launches and world.run().conversation)
    supervisor.send_signal(signal.SIGSTOP), (world.folder / "dead").touch()
    until(lambda: any("output_tokens" in each.read_text() for each in world.folder.glob("talk-*.jsonl")))
    supervisor.kill()
    assert "its cap is 500" in reaches(world, "parked").loop.ended and len(agent.launches) == 1


@pytest.mark.parametrize("child", ["claude -p help", f"{SAFEPARK} run --id child -- claude -p help"])
def test_what_the_agent_starts_counts_too(world, child):
    StandIn(world, [("shell", child), ("hang",)], [("say", "Helped.", 900)])
    world.cli(*line(CLAUDE, "--max-tokens", "500"), status=75)
    assert spent(world)["output_tokens"] == 900


def test_a_cap_holds_while_the_agent_waits_for_a_helper(world):
    helper = [("shell", "until test -e ../waits; do sleep 0.1; done"), ("say", "Helped.", 900), ("hang",)]
    StandIn(
        world,
        [
            ("shell", "setsid claude -p help & until ls ../talk-* | sed -n 2p | grep .; do :; done"),
            ("say", "Wait.", 1),
            WAIT,
        ],
        helper,
    )
    supervisor = world.spawn([SAFEPARK, *line(CLAUDE, "--max-tokens", "500")])
    until(lambda: reaches(world, "waiting").loop.rounds), (world.folder / "waits").touch()
    assert (supervisor.wait(), world.processes("bin/claude")) == (75, [])


@pytest.mark.parametrize(
    ("model", "limit"), [("claude-sonnet-4-5", "--max-cost=9"), ("homemade", "--max-tokens=999999")]
)
def test_the_retry_that_is_offered_works_and_one_that_is_refused_changes_nothing(world, model, limit):
    agent = StandIn(world, [WORK, ("say", "More.", 80_000, None, model)], [WHOLE])
    world.cli(*line(CLAUDE, *GATED, "--fallback", "claude -p --max-budget-usd 1"), status=75, ANTHROPIC_API_KEY="work")
    assert limit.partition("=")[0] in world.show()["needs"][0]["command"]
    world.cli("retry", "r", "--", "true", status=1, ANTHROPIC_API_KEY="another")
    world.cli("retry", "r", limit), reaches(world, "finished")
    assert agent.launches[1]["env"]["ANTHROPIC_API_KEY"] == "work"


def test_a_run_with_no_supervisor_is_counted_where_it_stops_and_a_price_is_never_guessed(world):
    start = ("start_run", {"run_id": "r", "objective": "x"})
    StandIn(world, [("say", "Before.", 5), start, ("say", "Hm.", 70, None, "homemade"), ("park_run", parking())])
    world.spawn(["claude", "-p", "go"]).wait()
    assert (spent(world)["output_tokens"], spent(world)["cost_usd"]) == (70, None)
    assert "no price is known for homemade" in world.cli("report", "r").stdout


@pytest.mark.parametrize(
    ("turn", "env", "told"),
    [
        ([WORK, ("say", "Hm.", 70, None, "homemade")], {}, "No price is known for homemade"),
        ([WORK], {}, "records cannot be found or read"),
        ([WORK, ("crash",)], {}, "records cannot be found or read"),
        ([("park_run", parking())], {}, "records cannot be found or read"),
        ([WAIT], {}, "records cannot be found or read"),
        ([WORK, ("exit", 1)], {"NO_HOOKS": "1"}, "records cannot be found or read"),
    ],
)
def test_a_cap_that_cannot_be_held_at_night_parks_it(world, turn, env, told):
    agent = StandIn(world, turn)
    assert told in world.cli(*line(CLAUDE, *GATED, "--max-cost", "5"), status=75, **env).stderr
    assert len(agent.launches) == 1


@pytest.mark.parametrize(
    ("command", "options", "told"),
    [
        ("touch ../ran", ["--max-cost", "1"], "what `sh` spends cannot be measured"),
        (CLAUDE, ["--max-tokens", "9", "--fallback", "sh -c true"], "what `sh` spends cannot be measured"),
        ([*CLAUDE, "--no-session-persistence"], ["--max-cost", "1"], "keeps no record"),
        (["codex", "exec", "-m", "homemade", "x"], ["--max-cost", "1"], "no price is known for the model homemade"),
        (["timeout", "600", *CLAUDE, "--max-budget-usd", "1"], [], "each round would get it anew"),
        (CLAUDE, ["--max-cost", "nan"], "more than 0"),
        ([*CLAUDE, "--max-budget-usd", "lots"], [], "'lots' is no number"),
        (CLAUDE, ["--fallback", "kodex exec"], "there is no program kodex"),
        (CLAUDE, ["--fallback", "claude --model haiku"], "headless form"),
        (CLAUDE, ["--fallback", "claude 'a"], "no closing quotation"),
    ],
)
def test_what_could_not_hold_is_refused_in_the_evening(world, command, options, told):
    agent = StandIn(world)
    assert told in world.cli(*line(command, *options), status=1).stderr
    assert not agent.launches and "No runs" in world.cli("list").stdout
