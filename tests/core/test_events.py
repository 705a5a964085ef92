"""Events are classes, and only those reach the chain."""

import re
import subprocess
import sys

import pytest

from harness import PERSON, ROOT
from safepark.core.log import events
from safepark.core.log.events import EVENT_TYPES
from safepark.core.log.states import TRANSITIONS


def change(world, emit):
    async def commit(engine):
        async with engine.change("r", PERSON) as draft:
            emit(draft)

    world.do(commit)


def test_every_event_has_its_row_in_the_transition_table():
    assert set(TRANSITIONS) == set(EVENT_TYPES.values())


@pytest.mark.parametrize("fields", [{"dnoe": ["step"]}, {"done": "not a list"}])
def test_a_wrong_field_never_reaches_the_chain(world, fields):
    world.started()
    with pytest.raises(ValueError, match=next(iter(fields))):
        change(world, lambda draft: draft.emit(events.ProgressRecorded(call="c", **fields)))
    assert world.events() == ["run_started"]
    change(world, lambda draft: draft.emit(events.ProgressRecorded(call="c", done=["step"])))
    assert world.run().progress.done[0].step == "step"


@pytest.mark.slow
def test_a_misspelt_field_fails_the_type_check(tmp_path):
    (tmp_path / "misspelt.py").write_text(
        "from safepark.core.log import draft, events\n"
        "def record(change: draft.Draft) -> None:\n"
        "    change.emit(events.ProgressRecorded(call='c', done=['step']))\n"
        "    change.emit(events.ProgressRecorded(call='c', dnoe=['step']))\n"
        "    change.emit('progress_recorded', dnoe=['step'])\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "misspelt.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert set(re.findall(r"misspelt.py:(\d+): error", checked.stdout)) == {"4", "5"}
