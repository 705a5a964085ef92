import json

import pytest

from harness import BLOCKER, RECOVERY, SIGNAL, ok, parking, refused
from safepark.text import mask
from safepark_server.protocol.results import tool_definition
from safepark_tools import TOOLS


def test_schemas_are_flat_and_fit_the_budget():
    shown = [
        {key: tool_definition(tool)[key] for key in ("name", "description", "inputSchema")} for tool in TOOLS.values()
    ]
    text = json.dumps(shown)
    assert len(text) <= 24_000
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
        ({"account": {"observed": ["x" * 1_100_000]}}, "too_large", "1048576"),
        ({"account": {"observed": ["x"] * 1001}}, "too_large", "account.observed"),
        ({"run_id": "../../etc\0"}, "not_found", "no run"),
    ],
)
def test_bad_input_is_refused_by_name_with_nothing_stored(world, change, code, named):
    agent = world.agent()
    refused(agent.call("park_run", **parking(objective="x") | change), code, named)
    assert agent.call("list_runs")["runs"] == []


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
    ("text", "masked"),
    [
        (
            "curl -H 'Authorization: Bearer abcdef123456' https://h/x?token=abc&n=1",
            "curl -H 'Authorization: Bearer ***' https://h/x?token=***&n=1",
        ),
        (
            "AWS_SECRET_ACCESS_KEY=abc run --api-key xyz -u me:pw",
            "AWS_SECRET_ACCESS_KEY=*** run --api-key *** -u me:***",
        ),
        ('{"password": "a b"} ghp_' + "a" * 30, '{"password": "***"} ***'),
        (
            "the token: expired; see http://h:80/a@b, max_tokens=5",
            "the token: expired; see http://h:80/a@b, max_tokens=5",
        ),
    ],
)
def test_credentials_are_masked_and_prose_is_not(text, masked):
    assert mask(text) == masked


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
