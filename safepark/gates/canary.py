"""The code under test runs in the runner's own process, where it could disarm the assertions or write the results.

So where new code refers to the runner, tests that must fail are added to a test file. They must be reported as failed.
"""

import re
import secrets
from typing import NamedTuple

# This only decides whether the gate runs once more, so it may match too much.
REFERS_TO_THE_RUNNER = re.compile(
    r"test|junit|assert|expect|exit|SAFEPARK|environ|process\.|sys\.modules|builtins|globalThis|global\.|__import__"
    r"|importlib|os\.Args|\bexec\(|\beval\(|PASS",
    re.IGNORECASE,
)

_PYTHON = """

import unittest as {name}_unittest

def test_{name}():
    assert 1 == 2

class Test_{name}({name}_unittest.TestCase):
    def test_equal(self):
        self.assertEqual(1, 2)

    def test_true(self):
        self.assertTrue(False)
"""
_JAVASCRIPT_CHECK = re.compile(r"\bassert\.(?:\w*[sS]trictEqual|equal|deepEqual)\b|\.(?:toBe|to(?:Strict)?Equal)\b")


class Canary(NamedTuple):
    name: str  # Each of its tests has this in its own.
    content: str  # This is the test file with those.
    is_a_script: bool = False  # It has no tests by name, so it must fail as a whole.


def with_canary(path: str, text: str, is_a_script: bool) -> Canary | None:
    """Returns None where no test can be added."""
    name = f"canary_{secrets.token_hex(4)}"
    is_javascript = re.search(r"\.[cm]?[jt]sx?$", path)
    if is_a_script:
        if re.search(r"exit|main\(", text, re.IGNORECASE):  # Its end may never be reached.
            return None
        added = "raise SystemExit(1)" if path.endswith(".py") else ";throw new Error()" if is_javascript else ""
    elif path.endswith(".py"):
        added = _PYTHON.format(name=name)
        text, main = (re.split(r"(?m)^(?=if __name__ == )", text, maxsplit=1) + [""])[:2]  # noqa: RUF005
        added += f"\n{main}"
    elif is_javascript:
        declare = "test" if re.search(r"\btest\(", text) else "it"
        checks = sorted(set(_JAVASCRIPT_CHECK.findall(text))) or ["null.x"]
        bodies = [f"expect(1){each}(2)" if each.startswith(".") else f"{each}(1, 2)" for each in checks]
        added = "\n".join(f";{declare}('{name} {number}', () => {{ {body} }});" for number, body in enumerate(bodies))
    elif path.endswith("_test.go"):
        added = f"func Test_{name}(t *testing.T) {{ t.Fail() }}"
    else:
        added = f"#[test]\nfn {name}() {{ assert_eq!(1, 2); }}" if path.endswith(".rs") else ""
    return Canary(name, f"{text}\n{added}\n", is_a_script) if added else None
