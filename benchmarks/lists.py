"""How much time a night adds to each task of a list."""

import subprocess
from itertools import pairwise
from statistics import median

from benchmarks.measuring import Figure
from benchmarks.proofs import another
from harness import SAFEPARK
from lists import List
from projects import PROJECTS, own_environment

AGENT = """date +%s.%N >> "$HOME/launches"; n=${SAFEPARK_TASK##* }
printf 'def f%s():\\n    return 1\\n' $n >> calc.py
printf 'import calc\\ndef test_f%s():\\n    assert calc.f%s() == 1\\n' $n $n >> tests/test_more.py
"""
LOOP = """while read -r SAFEPARK_TASK; do
    export SAFEPARK_TASK; sh -c "$1" && .venv/bin/python -m pytest -q &&
    git add -A && git commit -qm "$SAFEPARK_TASK" || exit 1
done < TODO.md
"""


def spans_of(world, count, *options, is_bare=False):
    """Return the milliseconds from each launch of the agent to the next."""
    with another(world, f"{count}-{is_bare}") as own:
        todo = List(own, PROJECTS["pytest"].fix).of(*(f"Add function {number}" for number in range(count)))
        todo.agent = ["sh", "-c", AGENT]
        own_environment(own)
        command = ["sh", "-c", LOOP, "sh", AGENT] if is_bare else [SAFEPARK, *todo.line(*options)]
        subprocess.run(command, cwd=own.workspace, env=own.env, capture_output=True, check=True)
        times = map(float, (own.user_home / "launches").read_text().split())
    spans = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    assert len(spans) == count - 1
    return spans


def tasks(world):
    ours, bare = (median(spans_of(world, 10, is_bare=each)) for each in (False, True))
    yield Figure("each task of a night, with pytest as its gate", ours, "a bare shell loop", bare)
    spans = spans_of(world, 100, "--gate", "true")
    yield Figure(
        "the last ten of 100 tasks, with `true` as the gate", median(spans[-10:]), "the first ten", median(spans[:10])
    )
