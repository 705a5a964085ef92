import base64
import hashlib
import json
import os
import subprocess
import sys

import pytest

from harness import ASKING, DECISION, ok, parking, refused, until
from safepark.host.files.hashing import hash_files
from safepark.host.keys import SEAL_PREDICATE

pytestmark = pytest.mark.no_watcher


@pytest.fixture
def agent(world):
    world.configure(
        gates={"tests": {"command": ["cat", "whole"]}, "review": {"person": True}}, allow_commands=["sh -c *"]
    )
    world.commit({"src/a.py": "1", "src/b.py": "2", "eval/check.py": "3", ".gitignore": "cache/\ndist/\n"})
    agent = world.started()
    world.write({"whole": ""})
    return agent


def seal(agent, path="src", gate="tests", script=None, **more):
    gate = {"name": "mine", "command": ["sh", "-c", script]} if script else {"name": gate}
    return agent.call("seal_artifact", path=path, gate=gate, **more)


def verify(agent, sealed):
    return agent.call("verify_seal", seal_id=sealed["seal_id"])


def finish(agent, *sealed):
    return ok(
        agent.call(
            "finish_run", run_id="r", outcome="succeeded", summary="done", seals=[each["seal_id"] for each in sealed]
        )
    )


def test_a_seal_says_what_passed_which_gate_on_whose_authority(world, agent):
    sealed = ok(seal(agent, "src/a.py"))
    statement = world.read(sealed["seal_uri"])["statement"]
    assert statement["subject"] == [{"name": "src/a.py", "digest": {"sha256": hashlib.sha256(b"1").hexdigest()}}]
    assert statement["predicate"]["gate"].items() >= {"name": "tests", "authority": "settings", "exit_code": 0}.items()
    assert seal(agent, "src/a.py") == sealed
    assert finish(agent, sealed)["verdict"] == "proven"


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        ({"script": "echo 3 failed; exit 1"}, "gate_failed", "exited with 1"),
        ({"path": "nowhere"}, "invalid_input", "nothing to digest"),
        ({"path": "../user"}, "invalid_input", "no provenance"),
        ({"cites": ["seal-unknown"]}, "not_found", "seal-unknown"),
        ({"gate": "review"}, "needs_approval", "review"),
        ({"gate": "test"}, "invalid_input", "These are the gates: tests, review"),
    ],
)
def test_each_refusal_has_its_reason(world, agent, arguments, code, named):
    refused(seal(agent, **arguments), code, named)
    assert world.run().seals == {}


def test_an_unknown_name_is_a_persons_review_only_if_the_agent_asks_for_one(agent):
    refused(
        agent.call("seal_artifact", path="src", gate={"name": "design", "person": True}), "needs_approval", "review"
    )


def test_a_named_gate_cannot_be_replaced_nor_a_review_be_run(agent):
    for name, code in (("tests", "invalid_input"), ("review", "needs_approval")):
        refused(agent.call("seal_artifact", path="src", gate={"name": name, "command": ["sh", "-c", "true"]}), code)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_bytes_that_a_process_holds_open_are_not_sealed(world, agent):
    writer = world.python("f = open('src/a.py', 'a')")
    refused(seal(agent), "artifact_changed", f"pid {writer.pid}")


@pytest.mark.parametrize("in_git", [True, False])
def test_what_a_gate_writes_is_thrown_away(world, agent, in_git):
    if not in_git:
        (world.workspace / ".git").rename(world.folder / "moved")
    ok(verify(agent, ok(seal(agent, ".", script="echo 9 > src/a.py; rm src/b.py; touch new"))))
    assert sorted(os.listdir(world.workspace / "src")) == ["a.py", "b.py"] and not (world.workspace / "new").exists()


def test_an_ignored_folder_can_itself_be_sealed(world, agent):
    world.write({"dist/app": "1"})
    sealed = ok(seal(agent, "dist"))
    world.write({"dist/app": "2"})
    refused(verify(agent, sealed), "seal_broken", "modified: app")


def test_verify_names_every_difference_and_follows_no_link(world, agent):
    source, odd = world.workspace / "src", os.fsdecode(b"odd \xff\nname")
    world.write({f"src/{odd}": "1", "src/gone": "", "../outside/secret": "1"})
    (source / "link").symlink_to(world.folder / "outside")
    sealed = ok(seal(agent))
    world.write({"../outside/secret": "2", "src/a.py": "1"})
    ok(verify(agent, sealed))
    world.write({"src/a.py": "9", "src/new": "", f"src/{odd}": "2"})
    (
        (source / "b.py").chmod(0o755),
        (source / "gone").unlink(),
        (source / "link").unlink(),
        (source / "link").symlink_to("a.py"),
    )
    expected = [
        "modified: a.py",
        "mode changed: b.py",
        "removed: gone",
        "modified: link",
        "added: new",
        "modified: odd \\xff\nname",
    ]
    assert refused(verify(agent, sealed), "seal_broken")["differences"] == expected
    assert "modified: a.py" in world.cli("verify", sealed["seal_id"], status=1).stderr
    assert finish(agent, sealed)["verdict"] == "not_proven"


def test_a_broken_cited_seal_breaks_the_chain(world, agent):
    base = ok(seal(agent, "eval"))
    top = ok(seal(agent, cites=[base["seal_id"]]))
    world.write({"eval/check.py": "changed"})
    refused(verify(agent, top), "seal_broken", base["seal_id"], "check.py")
    refused(seal(agent, "src/a.py", cites=[top["seal_id"]]), "seal_broken", "No provenance")


def test_uncommitted_work_is_bound_to_the_commit_with_the_same_content(world, agent):
    world.write({"src/a.py": "new"})
    tree, file = ok(seal(agent, ".")), ok(seal(agent, "src/a.py"))
    assert "modified: src/a.py" in world.cli("bind", tree["seal_id"], status=1).stderr
    world.commit({})
    head = world.git("rev-parse", "HEAD").strip()
    assert head in world.cli("bind", tree["seal_id"]).stdout
    finish(agent, file)
    assert [verify(agent, each)["commit"] for each in (tree, file)] == [head, head]


def held_gate(world):
    """On the agent's work, it waits until it is let go."""
    script = 'cat whole && cd "$HOME/.." && echo ran >> runs && until [ -e go ]; do sleep 0.02; done'
    world.configure(gates={"tests": {"command": ["sh", "-c", script], "sandbox": False}}, gate_reply_seconds=0.2)


@pytest.mark.parametrize("script", ["echo 9 > src/a.py", "echo 9 > src/a.py; printf 1 > src/a.py", "touch src/new"])
def test_what_is_written_while_a_gate_runs_is_not_sealed(world, agent, script):
    held_gate(world), world.configure(gate_reply_seconds=60)
    world.spawn(f"until [ -e ../runs ]; do sleep 0.02; done; {script}; touch ../go")
    refused(seal(agent), "artifact_changed", "Written while the gate ran")


def test_a_slow_gate_gives_a_handle_and_runs_once_even_across_servers(world, agent):
    held_gate(world)
    first = world.server()
    running = ok(seal(first, run_id="r"))
    assert (running["status"], "seal_id" in running) == ("running", False)
    first.process.kill()
    assert seal(agent)["handle"] == running["handle"]
    (world.folder / "go").touch()
    until(lambda: ok(seal(agent))["status"] == "sealed")
    assert (world.folder / "runs").read_text() == "ran\n"


def test_a_failed_gate_can_be_tried_again_and_a_flood_or_hang_is_bounded(world, agent):
    script = "head -c 50000000 /dev/zero | tr '\\0' x; echo the end; test -e mended"
    output = refused(seal(agent, script=script), "gate_failed")["output"]
    assert len(output) == 4000 and output.endswith("the end\n")
    (world.workspace / "mended").touch()
    ok(seal(agent, script=script))
    world.configure(gate_timeout_seconds=0.2)
    refused(seal(agent, script="sleep 300"), "gate_failed", "did not end")
    assert not world.processes("sleep 300")


def test_a_command_that_only_matches_a_pattern_is_no_proof(agent):
    sealed = ok(seal(agent, script="true"))
    assert (sealed["authority"], finish(agent, sealed)["verdict"]) == ("allowed_pattern", "not_proven")


def test_claimed_success_without_a_seal_is_not_proven(agent):
    assert (finish(agent)["outcome"], finish(agent)["verdict"]) == ("succeeded", "not_proven")


def test_a_review_covers_exactly_the_bytes_that_were_approved(world, agent):
    world.decide(seal(agent, gate="review")["request_id"])
    world.write({"src/a.py": "sly"})
    refused(seal(agent, gate="review"), "needs_approval")
    world.write({"src/a.py": "1"})
    assert finish(agent, ok(seal(agent, gate="review")))["verdict"] == "proven"


def test_a_drifted_instrument_refuses_the_seal_and_shows_on_resume(world, agent):
    frozen = ok(agent.call("freeze_instrument", run_id="r", name="judge", path="eval"))
    copy = world.home / frozen["copy_path"] / "check.py"
    assert (copy.read_text(), copy.stat().st_mode & 0o222) == ("3", 0)
    ok(seal(agent, instruments=["judge"]))
    world.write({"eval/check.py": "pass"})
    refused(seal(agent, instruments=["judge"]), "instrument_drifted", "check.py")
    refused(agent.call("freeze_instrument", run_id="r", name="judge", path="eval"), "instrument_drifted")
    ok(agent.call("park_run", **parking()))
    world.write({"src/a.py": "edited"}), world.signal()
    brief = ok(agent.call("resume_run"))["brief"]
    assert "is broken: modified: a.py" in brief and "judge has drifted" in brief


@pytest.mark.slow
@pytest.mark.parametrize("by_person", [False, True])
def test_a_contract_can_demand_a_fresh_seal_after_a_decision(world, agent, by_person):
    ok(seal(agent))
    request_id = ok(
        agent.call("park_run", **parking(DECISION, {"kind": "seal", "target": "src", "gate": "tests"}, **ASKING))
    )["request_id"]
    ok(seal(agent))
    world.decide(request_id)
    refused(agent.call("resume_run"), "condition_not_met", "no fresh seal")
    world.cli("seal", "src", "--gate", "tests", answer="y") if by_person else ok(seal(agent))
    assert "recovery_only" not in ok(agent.call("resume_run"))


def test_a_run_opened_only_for_a_seal_finishes_with_it(world):
    world.configure(gates={"tests": {"command": ["true"]}})
    world.write({"src/a": "1"})
    agent = world.agent()
    first = ok(seal(agent))
    assert (first["state"], seal(agent)) == ("finished", first)
    world.write({"src/a": "2"})
    assert ok(seal(agent))["digest"] != first["digest"]
    assert json.loads(world.cli("seal", "src", "--gate", "eyes", "--json", answer="y").stdout)["authority"] == "person"


def alter(envelope_path):
    envelope = json.loads(envelope_path.read_text())
    payload = base64.b64decode(envelope["payload"]).replace(b'"settings"', b'"person"')
    envelope_path.write_text(json.dumps(envelope | {"payload": base64.b64encode(payload).decode()}))


@pytest.mark.slow
def test_a_stranger_verifies_with_the_envelope_and_public_key_alone(world, agent):
    sealed = ok(seal(agent))
    (key := world.folder / "key.pem").write_text(world.cli("key").stdout)
    envelope, elsewhere = world.home / sealed["envelope_path"], {"SAFEPARK_HOME": str(world.folder / "stranger")}
    assert "not trusted" in world.cli("verify", envelope, status=1, **elsewhere).stderr
    world.cli("verify", envelope, "--key", key, "--path", "src", **elsewhere)
    alter(envelope)
    assert "does not match" in world.cli("verify", envelope, "--key", key, status=1, **elsewhere).stderr
    refused(verify(agent, sealed), "seal_broken", "altered")


@pytest.mark.parametrize("path", ["src/a.py", "src"])
def test_cosign_verifies_our_envelopes_and_rejects_altered_ones(world, agent, program, path):
    envelope = world.home / ok(seal(agent, path))["envelope_path"]
    (key := world.folder / "key.pem").write_text(world.cli("key").stdout)
    subject = envelope.with_suffix(".manifest") if path == "src" else world.workspace / path

    def accepts(blob):
        command = [
            program("cosign"),
            "verify-blob-attestation",
            "--key",
            key,
            "--signature",
            envelope,
            "--type",
            SEAL_PREDICATE,
            "--insecure-ignore-tlog",
            blob,
        ]
        return subprocess.run(command, env=world.env, capture_output=True).returncode == 0

    assert (accepts(subject), accepts(world.workspace / "src/b.py")) == (True, False)
    alter(envelope)
    assert not accepts(subject)


def test_going_back_to_sealed_bytes_makes_their_seal_the_latest(world, agent):
    for content in ("a", "b", "a"):
        world.write({"src/a.py": content})
        ok(seal(agent))
    assert agent.call("finish_run", run_id="r", outcome="succeeded", summary="done")["verdict"] == "proven"


def test_a_failed_seal_only_run_is_not_reused_and_a_park_that_wants_the_seal_is(world):
    world.configure(gates={"tests": {"command": ["false"]}, "lint": {"command": ["sh", "-c", 'test -z "$WAKE_KEY"']}})
    world.configure(wake={"pass_env": ["WAKE_KEY"]})
    os.environ["WAKE_KEY"] = "not for gates"
    world.write({"src/a": "1"})
    agent = world.agent()
    assert refused(seal(agent), "gate_failed")["run_id"] != ok(seal(agent, gate="lint"))["run_id"]
    ok(world.started().call("park_run", **parking({"kind": "seal", "target": "src", "gate": "lint"})))
    assert ok(seal(agent, gate="lint"))["run_id"] == "r"


def test_a_tree_that_is_hashed_on_several_cores_gets_the_documented_digest(world, agent):
    files = {f"f{number}": str(number) for number in range(8000)}
    world.write(files, world.workspace / "large")
    lines = [f"100644 {hashlib.sha256(files[name].encode()).hexdigest()} {name}\n" for name in sorted(files)]
    world.configure(gate_reply_seconds=600), ok(seal(agent, "large"))
    assert [each.digest for each in world.run().seals.values()] == [hashlib.sha256("".join(lines).encode()).hexdigest()]
    with pytest.raises(OSError, match="too long"):  # the second name goes to a helper
        hash_files(str(world.workspace / "large"), ["f0", "n" * 300, *files])
