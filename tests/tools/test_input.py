import json
import random
from typing import get_args

import pytest

from harness import BLOCKER, RECOVERY, SIGNAL, ok, parking, refused
from safepark.core.rules.kinds import KINDS
from safepark.errors import Code
from safepark_server.protocol.results import tool_definition
from safepark_tools import TOOLS

THE_CALLERS_FAULT = set(get_args(Code)) - {"system_error", "store_unavailable", "store_unusable", "key_missing"}


def test_schemas_are_flat_and_fit_the_budget():
    shown = [
        {key: tool_definition(tool)[key] for key in ("name", "description", "inputSchema")} for tool in TOOLS.values()
    ]
    text = json.dumps(shown)
    assert len(text) <= 18_000
    for keyword in ('"$ref"', '"anyOf"', '"oneOf"', '"null"', '"default"'):
        assert keyword not in text


def test_sloppy_input_gives_the_same_record_as_clean(world):
    ok(world.started("clean").call("park_run", **parking()))
    steps = [
        RECOVERY[0] | {"path": "Re-plan", "considered": "a local copy"},
        RECOVERY[1] | {"path": "RE-AUTHORIZE", "outcome": "Not applicable", "request": ""},
        json.dumps(RECOVERY[2]),
    ]
    restart = parking()["restart"] | {"when": json.dumps([SIGNAL | {"kind": "Signal", "until": None}]), "final": None}
    sloppy = parking(
        blocker=json.dumps(BLOCKER),
        recovery=json.dumps(steps),
        restart=restart,
        run_id="",
        outcome=None,
        keep_running="",
        attempt="1",
    )
    ok(world.started("sloppy").call("park_run", **sloppy))
    for part in ("reported", "restart"):
        assert world.read("park", "sloppy")[part] == world.read("park", "clean")[part]


@pytest.mark.parametrize(
    ("change", "code", "named"),
    [
        ({"quietseconds": 3}, "invalid_input", "did you mean quiet_seconds"),
        ({"account": {"observed": ["x"], "untuched": ["y"]}}, "invalid_input", "account.untuched"),
        ({"account": {"observed": []}}, "invalid_input", "account.observed"),
        ({"account": "it broke"}, "invalid_input", "account: must be an object"),
        (
            parking({"kind": "file", "path": "x"}),
            "invalid_input",
            "when[0].path: unknown argument (it takes kind, target",
        ),
        (parking("the db is up"), "invalid_input", "when[0]: must be an object with kind, target"),
        ({"outcome": "succeeded"}, "invalid_input", "outcome"),
        ({"quiet_seconds": "nan"}, "invalid_input", "quiet_seconds"),
        ({"objective": "\ud800"}, "invalid_input", "plain JSON"),
        ({"workspace": "nowhere"}, "invalid_input", "workspace"),
        ({"keep_running": [{"pid": 1, "writes": ["**"]}]}, "invalid_input", "whole workspace"),
        (parking(SIGNAL | {"until": "open"}), "invalid_input", "until"),
        (parking({"kind": "time", "target": "2099-01-01T09:00", "reason": "x"}), "invalid_input", "no time zone"),
        ({"account": {"observed": '["\\ud800"]'}}, "invalid_input", "account: it is not plain JSON"),
        ({"keep_running": '["\\ud800 job"]'}, "invalid_input", "not plain JSON"),
        (parking({"kind": "file", "target": "x", "pattern": "(?a)(?u)a"}), "invalid_input", "regular expression"),
        (parking({"kind": "http", "target": "http://localhost:-1/"}), "invalid_input", "target"),
        ({"keepRunning": ["vite"]}, "invalid_input", "did you mean keep_running"),
        ({"resume_at": "step 2"}, "invalid_input", "did you mean restart.resume_at"),
        ({"keep_alive": ["vite"]}, "invalid_input", "did you mean keep_running"),
        ({"dry_run": True}, "invalid_input", "dry_run: unknown argument (it takes"),
        ({"id": "r"}, "invalid_input", "did you mean run_id"),
        ({"account": {"observed": ["x" * 1_100_000]}}, "too_large", "1048576"),
        ({"account": {"observed": ["x"] * 1001}}, "too_large", "account.observed"),
        ({"run_id": "../../etc\0"}, "not_found", "no run"),
    ],
)
def test_bad_input_is_refused_by_name_with_nothing_stored(world, change, code, named):
    agent = world.agent()
    refused(agent.call("park_run", **parking(objective="x") | change), code, named)
    assert agent.call("list_runs")["runs"] == []


def test_a_word_for_nothing_is_as_if_left_out(world):
    nothing = "null"
    agent = world.agent()
    run_id = ok(agent.call("start_run", run_id=nothing, objective="x", workspace=nothing, mandate=nothing))["run_id"]
    assert run_id.startswith("run-")
    assert (world.run(run_id).workspace, world.run(run_id).mandate) == (str(world.workspace), [])
    job = world.spawn(f"sleep 300; : {nothing} >/dev/null", {"SAFEPARK_RUN": run_id})
    filled = SIGNAL | {"until": nothing, "argv": [], "status": [], "persistent": False}
    call = parking(filled, run_id=nothing, attempt=0, keep_running=nothing, outcome=nothing)
    assert job.pid in [each["pid"] for each in ok(agent.call("park_run", **call))["scene"]["stopped"]]


def test_a_job_to_keep_may_have_every_field_filled(world):
    agent = world.started()
    job = world.python("# the dev server", {"SAFEPARK_RUN": "r"})
    jobs = ["null", {"pid": 0, "command": "the dev server", "writes": [], "reason": "null"}]
    assert ok(agent.call("park_run", **parking(keep_running=jobs)))["scene"]["stopped"] == []
    assert job.poll() is None


def test_a_clients_own_arguments_are_ignored_and_other_strangers_are_named(world):
    agent = world.started()
    added = {"wait_for_previous": True, "task_progress": "- [x] read", "toolCallId": "call_1"}
    assert ok(agent.call("record_progress", run_id="r", note="one", **added))["next"] == "Go on."
    result = ok(agent.call("record_progress", run_id="r", note="two", mood="fine"))
    assert result["next"].endswith("no such argument: mood.")
    refused(agent.call("record_progress", run_id="r", note="x", steps_done=["a"]), "invalid_input", "did you mean done")
    refused(agent.call("record_progress", run_id="r", note="x", startde=["a"]), "invalid_input", "did you mean started")
    assert world.run().progress.note == "two"


@pytest.mark.parametrize(
    "note",
    [
        'About to pay.</note><parameter name="started">["pay 7"]',
        'About to pay.</parameter>\n<parameter name="started">["pay 7"]',
        "About to pay.</note>\n<started>pay 7</started>",
    ],
)
def test_an_argument_that_was_swallowed_by_another_is_refused(world, note):
    agent = world.started()
    refused(agent.call("record_progress", run_id="r", note=note), "invalid_input", "swallowed", "`started`")
    ok(agent.call("record_progress", run_id="r", note='fixed </div><parameter name="width">'))


ODD_VALUES = [
    *(
        None,
        True,
        -1,
        0,
        2**63,
        1e308,
        [],
        {},
        [[]],
        [None],
        {"": None},
        " ",
        "\0",
        "-x",
        "x" * 5000,
        "\u00b2",
        "\u0663",
    ),
    *('["\\ud800"]', '{"a": NaN}', "[1e999]", "[" * 2000, "(?a)(?u)a", "a{99999999999}", "9" * 5000, "99999999999d"),
    *(
        "http://localhost:-1",
        "http://[",
        "http://xn--/",
        "http://\u00df\u200d:1",
        "localhost:\u00b2",
        "'",
        "~nobody-here/x",
    ),
    *("0001-01-01T00:00+23:00", "9999-12-31T23:59-23:00", "a/" * 2000, "o/r#0", "o/r@\n"),
]


def with_an_odd_value(value, chance):
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.15:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed = value.copy()
    changed[key] = with_an_odd_value(value[key], chance)
    return changed


@pytest.mark.slow
def test_no_value_in_any_argument_is_an_internal_error(world):
    chance, kinds = random.Random(7), [kind for kind in KINDS if kind != "github"]
    for number in range(500):
        tool = chance.choice(list(TOOLS))
        condition = {"kind": chance.choice(kinds), chance.choice(["target", "target", "pattern", "argv"]): "x"}
        sound = parking(condition) | {
            "run_id": f"r{number}",
            "objective": "x",
            "operation": "op",
            "condition": condition,
            "on_wake": "go on",
            "question": "May I?",
            "action": {"do": "it"},
            "note": "x",
            "summary": "x",
            "timeout": 0,
        }
        fields = TOOLS[tool].arguments.model_fields
        call = {name: value for name, value in sound.items() if name in fields}
        name = chance.choice(list(fields))
        call[name] = with_an_odd_value(call.get(name), chance)
        if tool == "wait_for_run":
            call["timeout"] = 0
        result = world.started(f"r{number}", workspace=False).call(tool, **call)
        assert result["ok"] or result["code"] in THE_CALLERS_FAULT, (tool, call, result)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "github"])
def test_no_target_of_a_condition_is_an_internal_error(world, kind):
    agent = world.started()
    for number, target in enumerate(ODD_VALUES):
        condition = {"kind": kind, "target": target}
        result = agent.call("register_waiter", run_id="r", operation=str(number), condition=condition, on_wake="go on")
        assert result["ok"] or result["code"] in THE_CALLERS_FAULT, (target, result)


def test_an_action_too_deep_to_read_back_is_refused(world):
    action = {}
    for _ in range(300):
        action = {"a": action}
    refused(world.started().call("request_approval", run_id="r", question="?", action=action), "too_large")


def test_a_used_id_is_not_accepted_and_a_resent_start_is_one_run(world):
    agent = world.started()
    assert agent.call("start_run", run_id="r", objective="other")["accepted"] is False
    assert agent.call("start_run", objective="new")["run_id"] == agent.call("start_run", objective="new")["run_id"]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"quiet_second = 1", "quiet_second: unknown key; did you mean `quiet_seconds`"),
        (b'quiet_seconds = "two"', "quiet_seconds:"),
        (b"[gates.tests]\ncommand = 'pytest -q'", "gates.tests.command:"),
        (b"[wake]\nquiet_seconds = 1", "belongs above the first"),
        (b"allow_hosts = ['https://api.github.com']", "allow_hosts.0"),
        (b"quiet_seconds = = 1", "line 1"),
        ("quiet_seconds = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_settings_name_the_file_and_key(world, content, named):
    agent = world.started()
    (world.home / "config.toml").write_bytes(content)
    refused(agent.call("record_progress", run_id="r", note="x"), "bad_settings", "config.toml", named)


def test_settings_as_windows_saves_them_are_read(world):
    (world.home / "config.toml").write_bytes(b"\xef\xbb\xbf# mine\r\nquiet_seconds = 7\r\n")
    assert world.engine.settings.quiet_seconds == 7


def test_the_server_does_not_start_on_bad_settings(world):
    (world.home / "config.toml").write_text("nonsense = 1")
    assert "config.toml: nonsense" in world.cli("serve", status=1).stderr
