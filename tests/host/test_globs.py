"""Patterns follow the rules of .gitignore, with braces."""

import pytest

from harness import ok, parking, refused
from safepark.host.files.globs import covers

CASES = {
    "tests/**": ("tests/a.py tests/deep/b.py tests/.hidden", "docs/tests/howto.md mytests/a.py"),
    "tests": ("tests tests/a.py docs/tests/howto.md", "mytests/a.py"),
    "tests/": ("tests/a.py pkg/tests/a.py", "tests.py"),
    "./tests": ("tests/a.py", "pkg/tests/a.py"),
    "src/*.py": ("src/a.py src/.a.py", "src/a/b.py pkg/src/a.py"),
    "*.snap": ("a.snap deep/er/a.snap", "a.snapshot"),
    "tests/**/test_*.py": ("tests/test_x.py tests/a/b/test_x.py", "tests/a/latest_x.py"),
    "**/tests/*.py": ("tests/a.py pkg/a/tests/a.py", "mytests/a.py tests/a/b.py"),
    "**/*.test.{ts,tsx}": ("a.test.ts src/a.test.tsx", "a.test.js a.ts"),
    "{conftest.py,ci/*.yml}": ("conftest.py pkg/conftest.py ci/a.yml", "pkg/ci/a.yml"),
    "app/[id]/**": ("app/[id]/page.tsx app/i/page.tsx", "app/x/page.tsx"),
    ".": ("a deep/b", ""),
}


@pytest.mark.parametrize("pattern", CASES)
def test_a_pattern_covers_what_gitignore_would(pattern):
    covered, others = (paths.split() for paths in CASES[pattern])
    assert [path for path in covered + others if covers(pattern, path)] == covered


@pytest.mark.parametrize("writes", ["**", "./", "{logs,**}", "**/*", "{1..5000}"])
def test_a_kept_job_cannot_exempt_everything(world, writes):
    park = parking(keep_running=[{"command": "server", "writes": [writes]}])
    refused(world.started().call("park_run", **park), "invalid_input", writes)
    ok(world.agent().call("record_progress", run_id="r", note="It is still active."))
