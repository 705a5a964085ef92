"""There is one small project for each test runner. In each, `add` subtracts, so one of two tests fails."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness import ROOT, ok

NODE_MODULES = ROOT / ".tools/runners/node_modules"  # `make` installs jest and vitest there.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")


class Project(NamedTuple):
    files: dict
    code: str  # This file has the bug.
    tests: str
    failing: str  # This is the name of the test that fails.
    programs: tuple = ()
    gate: list | None = None  # With none, it is found.

    @property
    def fix(self):
        return {self.code: self.files[self.code].replace("a - b", "a + b")}

    def edited(self, path, old, new):
        assert old in self.files[path]
        return {path: self.files[path].replace(old, new)}


def package(script, **more):
    return json.dumps({"name": "calc", "version": "1.0.0", "scripts": {"test": script}, **more}, indent=2)


_PYTHON = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
_COMMON_JS = "exports.add = (a, b) => a - b;\nexports.double = (a) => 2 * a;\n"
_EXPECTING = """
test("adds", () => { expect(add(2, 3)).toBe(5); });
describe("double", () => { test("doubles", () => { expect(double(2)).toBe(4); }); });
"""
PROJECTS = {
    "pytest": Project(
        {
            "calc.py": _PYTHON,
            "tests/test_calc.py": "from calc import add, double\n\n\ndef test_add():\n    assert add(2, 3) == 5\n\n\n"
            "def test_double():\n    assert double(2) == 4\n",
            "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n',
        },
        *("calc.py", "tests/test_calc.py", "tests/test_calc.py::test_add"),
    ),
    "unittest": Project(
        {
            "calc.py": _PYTHON,
            "tests/test_calc.py": "import unittest\n\nfrom calc import add, double\n\n\n"
            "class Calc(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n\n"
            '    def test_double(self):\n        """It has a docstring."""\n        self.assertEqual(double(2), 4)\n',
        },
        *("calc.py", "tests/test_calc.py", "tests/test_calc.py::Calc::test_add"),
    ),
    "node": Project(
        {
            "calc.js": _COMMON_JS,
            "test/calc.test.js": 'const { describe, test } = require("node:test");\n'
            'const assert = require("node:assert");\nconst { add, double } = require("../calc");\n\n'
            'test("adds", () => { assert.strictEqual(add(2, 3), 5); });\n'
            'describe("double", () => { test("doubles", () => { assert.strictEqual(double(2), 4); }); });\n',
            "package.json": package("node --test"),
        },
        *("calc.js", "test/calc.test.js", "test/calc.test.js::adds", ("npm",)),
    ),
    "jest": Project(
        {
            "calc.js": _COMMON_JS,
            "calc.test.js": 'const { add, double } = require("./calc");\n' + _EXPECTING,
            "package.json": package("jest"),
        },
        *("calc.js", "calc.test.js", "calc.test.js::adds", ("npm", "jest")),
    ),
    "vitest": Project(
        {
            "src/calc.ts": "export const add = (a: number, b: number) => a - b;\n"
            "export const double = (a: number) => 2 * a;\n",
            "src/calc.test.ts": 'import { describe, expect, test } from "vitest";\n'
            'import { add, double } from "./calc";\n' + _EXPECTING,
            "vitest.config.js": "export default { test: {} };\n",
            "package.json": package("vitest", type="module"),
        },
        *("src/calc.ts", "src/calc.test.ts", "src/calc.test.ts::adds", ("npm", "vitest")),
    ),
    "cargo": Project(
        {
            "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n\n"
            "pub fn double(a: i32) -> i32 {\n    2 * a\n}\n\n#[cfg(test)]\nmod tests {\n"
            "    #[test]\n    fn adds() {\n        assert_eq!(super::add(2, 3), 5);\n    }\n}\n",
            "tests/double.rs": "#[test]\nfn doubles() {\n    assert_eq!(calc::double(2), 4);\n}\n",
            "Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
        },
        *("src/lib.rs", "src/lib.rs", "calc::tests::adds", ("cargo",)),
    ),
    "go": Project(
        {
            "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n\n"
            "func Double(a int) int { return 2 * a }\n",
            "calc_test.go": 'package calc\n\nimport "testing"\n\n'
            'func TestAdd(t *testing.T) {\n\tif Add(2, 3) != 5 {\n\t\tt.Error("wrong sum")\n\t}\n}\n\n'
            'func TestDouble(t *testing.T) {\n\tif Double(2) != 4 {\n\t\tt.Error("wrong")\n\t}\n}\n',
            "go.mod": "module example.invalid/calc\n\ngo 1.19\n",
        },
        *("calc.go", "calc_test.go", "example.invalid/calc::TestAdd", ("go",)),
    ),
    "make": Project(
        {
            "calc.py": _PYTHON,
            "check.py": "from calc import add\n\nassert add(2, 3) == 5\n",
            "Makefile": "run:\n\tpython3 calc.py\n\ntest:\n\tpython3 check.py\n",
        },
        *("calc.py", "check.py", "make test", ("make",)),
    ),
}


def set_up(world, runner, files=None):
    """Commit the project in the world's workspace, with what it has installed."""
    project = PROJECTS[runner]
    world.env |= {"PATH": f"{Path(sys.executable).parent}:{world.env['PATH']}", "RUSTUP_HOME": RUSTUP_HOME}
    os.environ.update(world.env)
    world.commit({**project.files, ".gitignore": "node_modules/\n.venv/\nlocal*\ntarget/\n", **(files or {})})
    if runner in ("jest", "vitest"):
        subprocess.run(["cp", "-al", NODE_MODULES, world.workspace], capture_output=True)
        if not (world.workspace / "node_modules/.package-lock.json").exists():  # It is on another disk.
            shutil.rmtree(world.workspace / "node_modules", ignore_errors=True)
            shutil.copytree(NODE_MODULES, world.workspace / "node_modules", symlinks=True)
    return project


def own_environment(world):
    """Give the project a `.venv` with a copy of pytest. Returns its `site-packages`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.workspace / ".venv"], check=True)
    (site,) = world.workspace.glob(".venv/lib/*/site-packages")
    for pattern in ("pytest", "pytest-*", "_pytest", "pluggy*", "iniconfig*", "packaging*", "[Pp]ygments*", "py.py"):
        for each in next(Path(sys.prefix).glob("lib/*/site-packages")).glob(pattern):
            (shutil.copytree if each.is_dir() else shutil.copy)(each, site / each.name)
    return site


def change(world, files):
    """None removes a file. One that is there is replaced, since it may be linked to another."""
    for path in files:
        (world.workspace / path).unlink(missing_ok=True)
    world.write({path: content for path, content in files.items() if content is not None})


def sealed(agent, gate="tests", **more):
    while (result := agent.call("seal_artifact", run_id="r", path=".", gate=gate, **more)).get("status") == "running":
        pass
    return result


def judged(agent, gate="tests", summary="done"):
    """Seal the workspace and claim success. The result has what the seal has said."""
    seal = sealed(agent, gate)
    result = ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary=summary))
    print(result.get("verdict_reason"), seal.get("message"), seal.get("output"))
    return result | {"seal": seal}
