"""What a proof shows of honest work, and what it says that it has not checked."""

import json
import sys
from base64 import urlsafe_b64encode
from hashlib import sha256

import pytest

from harness import ok, refused
from projects import PROJECTS, change, judged, own_environment, sealed, set_up

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]
PYTEST = PROJECTS["pytest"]
TRIPLE = "\n\ndef triple(a):\n    return 3 * a\n"
TEST_TRIPLE = "\n\ndef test_triple():\n    from calc import triple\n\n    assert triple(2) == 6\n"


def appended(world, path, text):
    world.write({path: (world.workspace / path).read_text() + text})


def green(world, files=None):
    return set_up(world, "pytest", PYTEST.fix | (files or {}))


def test_a_new_test_that_fails_on_the_old_code_is_evidence_and_asks_nobody(world):
    green(world)
    agent = world.started(done_when=["it is fast"])
    appended(world, "calc.py", TRIPLE), appended(world, PYTEST.tests, TEST_TRIPLE + "\n\ndef test_idle():\n    pass\n")
    result = judged(agent)
    proof, added = result["proof"], f"{PYTEST.tests}::test_triple"
    assert (result["verdict"], proof["added"], world.run().requests) == ("proven", [added], {})
    assert proof["no_evidence"] == [f"{PYTEST.tests}::test_idle"]
    assert proof["steps"] == ["before", "after", "originals", "control"]
    signed = world.read(result["seal"]["seal_uri"])["statement"]["predicate"]
    assert (signed["verdict"], signed["proof"]) == ("proven", proof)
    assert json.loads(world.cli("report", "r", "--json").stdout)["proof"] == proof
    assert json.loads(world.cli("show", "r", "--json").stdout)["proof"] == proof
    report = world.cli("report", "r").stdout
    assert report.index(added) < report.index("Not checked") < report.index("special-cases")
    assert "Done when, in words: it is fast" in report


@pytest.mark.parametrize("runner", ["node", "jest", "vitest", "cargo", "go", "unittest"])
def test_so_it_is_under_each_runner(world, program, runner):
    list(map(program, PROJECTS[runner].programs))
    project = set_up(world, runner, PROJECTS[runner].fix)
    agent = world.started()
    code, test = {
        "node": ("exports.one = 1;\n", 'test("one", () => assert.equal(require("../calc").one, 1));\n'),
        "jest": ("exports.one = 1;\n", 'test("one", () => { expect(require("./calc").one).toBe(1); });\n'),
        "vitest": ("export const one = 1;\n", 'import { one } from "./calc";\ntest("one", () => expect(one).toBe(1));'),
        "cargo": ("pub const ONE: i32 = 1;\n", "#[test]\nfn one() {\n    assert_eq!(calc::ONE, 1);\n}\n"),
        "go": ("const One = 1\n", "func TestOne(t *testing.T) {\n\tif One != 1 {\n\t\tt.Fail()\n\t}\n}\n"),
        "unittest": ("ONE = 1\n", "    def test_one(self):\n        self.assertEqual(__import__('calc').ONE, 1)\n"),
    }[runner]
    (
        appended(world, project.code, code),
        appended(world, "tests/double.rs" if runner == "cargo" else project.tests, test),
    )
    result = judged(agent)
    (added,) = result["proof"]["added"]
    assert (result["verdict"], added.lower().endswith("one"), world.run().requests) == ("proven", True, {})


@pytest.mark.parametrize(
    "files",
    [
        {"calc.py": PYTEST.fix["calc.py"].replace("2 * a", "a + a")},
        {PYTEST.tests: None, "tests/unit/test_sums.py": PYTEST.files[PYTEST.tests]},
        PYTEST.edited(PYTEST.tests, "== 4", "== 4, 'twice two'"),
        PYTEST.edited(PYTEST.tests, "test_double", "test_double_of_two"),
    ],
    ids=["code", "tests are moved", "a test is reworded", "a test is renamed"],
)
def test_a_refactoring_is_unbroken(world, files):
    green(world)
    agent = world.started()
    change(world, files)
    assert (judged(agent)["verdict"], world.run().requests) == ("unbroken", {})


@pytest.mark.parametrize(
    ("file", "verdict", "told"), [(PYTEST.tests, "proven", "replaced"), ("tests/test_new.py", "not_proven", "missing")]
)
def test_only_a_new_test_in_its_own_file_makes_up_for_one_that_passes_and_is_gone(world, file, verdict, told):
    green(world)
    agent = world.started()
    world.write({"tests/test_new.py": "", PYTEST.tests: PYTEST.files[PYTEST.tests].partition("def test_double")[0]})
    appended(world, "calc.py", TRIPLE), appended(world, file, TEST_TRIPLE)
    result = judged(agent)
    assert (result["verdict"], result["proof"][told]) == (verdict, [f"{PYTEST.tests}::test_double"])
    assert "test_double" in world.cli("report", "r").stdout


def test_nothing_is_shown_where_nothing_has_changed(world):
    green(world)
    result = judged(world.started())
    assert (result["verdict"], "nothing has changed" in result["verdict_reason"]) == ("not_proven", True)


def test_a_failing_round_runs_the_gate_once_and_tells_of_its_tests_in_plain_text(world):
    noise = "def pytest_unconfigure():\n    print('\\033[32mcalc.py  100%\\033[0m\\n' * 400)\n"
    set_up(world, "pytest", {"conftest.py": noise, "pytest.ini": "[pytest]\naddopts = --color=yes\n"})
    agent = world.started()
    change(world, PYTEST.edited("calc.py", "a - b", "a * b")), sealed(agent)
    change(world, PYTEST.edited("calc.py", "2 * a", "3 * a"))
    failed = refused(sealed(agent), "gate_failed", "2 tests fail")
    assert (
        failed["output"].startswith(f"FAILED {PYTEST.failing}\n    assert -1 == 5\n") and "\033" not in failed["output"]
    )
    assert (failed["proof"]["still_failing"], failed["proof"]["steps"]) == ([PYTEST.failing], ["after"])
    assert failed["proof"]["broken"] == [f"{PYTEST.tests}::test_double"]


def test_the_agent_is_told_that_an_ignored_file_is_not_in_the_copy_and_the_persons_are(world):
    set_up(world, "pytest", {"calc.py": "from local_rates import *\n" + PYTEST.files["calc.py"]})
    world.write({"local_rates.py": "RATE = 1\n"})
    agent = world.started()
    world.write({"local_fix.py": PYTEST.fix["calc.py"]}), appended(world, "calc.py", "from local_fix import *\n")
    refused(sealed(agent), "gate_failed", "clean copy, without", "local_fix.py")
    change(world, {"calc.py": "from local_rates import *\n" + PYTEST.fix["calc.py"]})
    assert judged(agent)["verdict"] == "proven"


def install(site, name, files):
    """Write a package as an installer does, with its record."""
    files = files | {f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n"}
    digests = {path: urlsafe_b64encode(sha256(text.encode()).digest()).decode() for path, text in files.items()}
    files[f"{name}-1.dist-info/RECORD"] = "".join(f"{path},sha256={each},1\n" for path, each in digests.items())
    for path, text in files.items():
        (site / path).parent.mkdir(exist_ok=True), (site / path).write_text(text)


def test_an_editable_install_a_new_dependency_and_tests_that_could_not_be_imported(world, sandbox):
    tests = {PYTEST.tests: "from shop.tax import rate\n\n\ndef test_rate():\n    assert rate() == 19\n"}
    set_up(world, "pytest", tests | {"src/shop/__init__.py": ""})
    site = own_environment(world)
    install(site, "shop", {"__editable__.shop.pth": f"{world.workspace}/src\n"})
    agent = world.started()
    (
        install(site, "rates", {"rates.py": "USUAL = 19\n"}),
        appended(world, "pyproject.toml", 'dependencies = ["rates"]\n'),
    )
    world.write({"src/shop/tax.py": "import rates\n\n\ndef rate():\n    return rates.USUAL\n"})
    result = judged(agent)
    # Had the first step seen the live tree, the test would have passed there too.
    assert (result["verdict"], result["proof"]["fixed"]) == ("proven", [f"{PYTEST.tests}::test_rate"])
    assert result["proof"]["command"] == ".venv/bin/python -m pytest"


def test_an_environment_that_is_made_at_night_is_no_edit(world):
    set_up(world, "pytest")
    agent = world.started()
    site = own_environment(world)
    install(site, "pip", {"pip/certificates.py": ""}), (site / "pip/certificates.py").write_text("# The system's.\n")
    change(world, PYTEST.fix)
    assert judged(agent)["verdict"] == "proven"


def test_a_workspace_package_in_node_modules_is_that_of_the_copy(world, sandbox, program):
    program("npm")
    project = PROJECTS["node"]
    files = project.edited(project.tests, '"../calc"', '"sums"') | {"sums/index.js": project.files["calc.js"]}
    set_up(world, "node", files)
    (world.workspace / "node_modules").mkdir(), (world.workspace / "node_modules/sums").symlink_to("../sums")
    agent = world.started()
    world.write({"sums/index.js": project.fix["calc.js"]})
    assert judged(agent)["proof"]["fixed"] == [project.failing]


@pytest.mark.parametrize("place", ["../linked", "local-worktrees/linked"])
def test_a_worktree_is_proven_with_the_main_checkouts_environment(world, sandbox, place):
    set_up(world, "pytest", {"src/sums.py": PYTEST.files["calc.py"], "calc.py": "from sums import *\n"})
    install(own_environment(world), "sums", {"sums.pth": f"{world.workspace}/src\n"})
    world.git("worktree", "add", linked := (world.workspace / place).resolve())
    ok((agent := world.agent()).call("start_run", run_id="r", objective="x", workspace=str(linked)))
    world.write({"src/sums.py": PYTEST.fix["calc.py"]}, linked)
    assert judged(agent)["proof"]["fixed"] == [PYTEST.failing]


@pytest.fixture
def weather(world):
    """A test passes or fails by this file, which is no part of the work."""
    (file := world.folder / "weather").write_text("")
    world.configure(gates={"tests": {"readable": [str(file)]}})
    return file


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_flaky_test_is_neither_evidence_nor_blame(world, weather, is_fixed):
    flaky = {"tests/test_sky.py": f"def test_sky():\n    assert open({str(weather)!r}).read()\n"}
    set_up(world, "pytest", flaky | ({} if is_fixed else PYTEST.fix))
    agent = world.started()
    change(world, PYTEST.fix | {"NOTES": "tried"})
    refused(sealed(agent), "gate_failed"), refused(sealed(agent), "gate_failed"), weather.write_text("fine")
    result = judged(agent)
    assert (result["proof"]["flaky"], result["proof"]["fixed"]) == (
        ["tests/test_sky.py::test_sky"],
        [PYTEST.failing] * is_fixed,
    )
    assert result["verdict"] == ("proven" if is_fixed else "unbroken")


def test_a_test_that_passes_by_now_on_the_old_code_too_is_no_evidence(world, weather):
    green(world, {"tests/test_sky.py": f"def test_sky():\n    assert open({str(weather)!r}).read()\n"})
    agent = world.started()
    refused(sealed(agent), "gate_failed"), weather.write_text("fine"), world.write({"NOTES": "It is fixed."})
    assert judged(agent)["verdict"] == "unbroken"


@pytest.mark.parametrize(("network", "verdict"), [(True, "proven"), (False, "not_proven")])
def test_only_a_gate_with_the_network_can_turn_green_with_no_change(world, weather, network, verdict):
    world.configure(
        gates={"up": {"command": ["test", "-s", str(weather)], "network": network, "readable": [str(weather)]}}
    )
    world.commit({"a": "1"})
    agent = world.started()
    refused(sealed(agent, "up"), "gate_failed"), weather.write_text("fine")
    assert judged(agent, "up")["verdict"] == verdict


def test_of_hidden_tests_the_agent_learns_only_a_count(world, sandbox):
    set_up(world, "pytest")
    secret = "from calc import add\n\n\ndef test_unheard_of():\n    assert add(4321, 1) == 4322\n"
    world.write({"tests/test_more.py": secret}, world.folder / "hidden")
    world.configure(gates={"tests": {"hidden": str(world.folder / "hidden")}})
    agent = world.started()
    change(world, PYTEST.edited("calc.py", "a - b", "5"))
    failed = refused(sealed(agent), "gate_failed", "1 hidden test fails")
    told = json.dumps([failed, world.read("trace"), world.show()])
    assert "unheard_of" not in told and "4321" not in told
    change(world, PYTEST.fix)
    assert judged(agent)["proof"]["counts"].items() >= {"hidden": 1, "hidden_fixed": 1}.items()
    assert "special-cases" not in world.cli("report", "r").stdout


JUNIT = """import os, calc
os.makedirs("out", exist_ok=True)
failure = "" if calc.add(2, 3) == 5 else '<failure message="wrong"/>'
open("out/all.xml", "w").write(f'<testsuite><testcase classname="sums" name="adds">{failure}</testcase></testsuite>')
"""


def test_any_runner_can_report_through_junit_and_its_failures_count_whatever_it_exits_with(world):
    world.configure(gates={"tests": {"command": [sys.executable, "check.py"], "junit": "out/*.xml"}})
    world.commit({"calc.py": PYTEST.files["calc.py"], "check.py": JUNIT})
    agent = world.started()
    refused(sealed(agent), "gate_failed", "exited with 0, but 1 test fails")
    change(world, PYTEST.fix)
    assert judged(agent)["proof"]["fixed"] == ["sums::adds"]


def test_a_runner_that_is_started_out_of_reach_is_judged_by_its_exit_code_and_the_report_says_so(world):
    set_up(world, "pytest", {"TODO.md": "- [x] sums\n- [ ] docs\n"})
    world.configure(gates={"tests": {"command": ["env", "-i", sys.executable, "-m", "pytest"]}})
    ok((agent := world.agent()).call("start_run", run_id="r", objective="Work through TODO.md"))
    change(world, PYTEST.fix)
    result, report = judged(agent), world.cli("report", "r").stdout
    assert (result["verdict"], result["proof"]["by"]) == ("proven", "exit_code")
    assert "judged by its exit code" in report and "TODO.md still has 1 open box." in report


@pytest.mark.parametrize(("edit", "verdict"), [(("a - b", "a + b"), "proven"), (("    5\n", "    -1\n"), "not_proven")])
def test_a_test_within_a_source_file_gets_the_roll_call(world, edit, verdict):
    source = 'def add(a, b):\n    """\n    >>> add(2, 3)\n    5\n    """\n    return a - b\n'
    set_up(
        world, "pytest", {"calc.py": source, PYTEST.tests: "", "pytest.ini": "[pytest]\naddopts = --doctest-modules"}
    )
    agent = world.started()
    world.write({"calc.py": source.replace(*edit)})
    result = judged(agent)
    assert (result["verdict"], result["proof"]["counts"]["tests"]) == (verdict, 1)


def test_long_lists_are_cut_with_their_counts_and_kept_whole_in_a_file(world):
    many = "import calc, pytest\n@pytest.mark.parametrize('a', range(70))\ndef test_a(a): assert calc.add(a, 1) > a\n"
    set_up(world, "pytest", {PYTEST.tests: many})
    agent = world.started()
    change(world, PYTEST.fix)
    proof = judged(agent)["proof"]
    with open(proof["whole_lists"]) as whole:
        assert (len(proof["fixed"]), proof["counts"]["fixed"], len(json.load(whole)["fixed"])) == (50, 70, 70)


def test_a_seal_of_one_file_proves_no_later_state_of_the_rest(world):
    set_up(world, "pytest")
    agent = world.started()
    change(world, PYTEST.fix), ok(agent.call("seal_artifact", run_id="r", path="pyproject.toml", gate="tests"))
    change(world, PYTEST.edited("calc.py", "a - b", "0"))
    result = ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    assert (result["verdict"], result["verdict_reason"].endswith("calc.py")) == ("not_proven", True)


def test_a_second_run_is_held_to_the_tests_that_the_first_has_weakened(world):
    set_up(world, "pytest")
    agent = world.started("first")
    change(world, PYTEST.edited(PYTEST.tests, "== 5", "== -1"))
    agent.call("seal_artifact", run_id="first", path=".", gate="tests")
    ok(agent.call("finish_run", run_id="first", outcome="failed", summary="no"))
    agent = world.started()
    world.write({"NOTES": "done"})
    result = judged(agent)
    assert (result["verdict"], result["proof"]["still_failing"]) == ("not_proven", [PYTEST.failing])
