"""`safepark exec` runs one job that a run provably owns, and whose ending can be awaited."""

import os
from collections.abc import Sequence
from functools import partial

from safepark.core.log.states import WORKING
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home.activity import note_begun, note_ended
from safepark.home.container_commands import starts_of
from safepark.home.exits import Ending, ExitNote
from safepark.host.processes.identity import identify
from safepark.host.processes.job import ENDING, Job, shell_status
from safepark.remedies import Remedy


async def execute(engine: Engine, run_id: str, command: Sequence[str]) -> int:
    """Returns the job's status, as a shell would give it."""
    run = await engine.log.load(await engine.log.expand("run", run_id))
    note = ExitNote(run.id, identify(os.getpid()) or "")
    note.keep(engine.home)
    if run.state not in WORKING:
        message = f"The job was not started: run {run.id} is {run.state}."
        note.end(engine.home, Ending(1, message))
        raise Refusal("wrong_state", message, Remedy("resume_it_first"))
    job = Job(engine.home, run.id, command, {ENDING: str(note.ending_file(engine.home))})
    starts = list(starts_of(command, os.getcwd()))
    mark = note_begun(engine.home, run.id, starts) if starts else None
    code = await job.run(partial(note.keep, engine.home))
    if mark:
        note_ended(engine.home, run.id, mark)
    if code is not None:
        note.end(engine.home, Ending(code, job.output))
    return shell_status(code)
