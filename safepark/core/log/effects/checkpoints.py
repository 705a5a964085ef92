"""These effects keep a run's record of its work."""

from safepark.core.log import events
from safepark.core.log.effects.work import take_effect
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import Run
from safepark.core.model.scene import Pause

_KEPT_PAUSES = 10


@take_effect.register
def _note_work(event: events.WorkSaved, run: Run, logged: LoggedEvent) -> None:
    occasion = event.work.occasion
    if occasion == "undo":  # That is the person's state of the folder, and not the run's.
        return
    if occasion:
        run.checkpoint, run.unsaved, run.workspace_problem = event.work.in_brief(), None, None
    if occasion == "resume":
        if run.stopped_at:
            pause = Pause(left=run.stopped_at.in_brief(), found=event.work.in_brief())
            run.pauses = [*(each for each in run.pauses if each.left != pause.left), pause][-_KEPT_PAUSES:]
        return
    run.left_as = run.checkpoint
    work, run.tally = event.work.model_copy(update={"tally": None}), event.work.tally
    if run.live_park:
        run.live_park.work = work
    else:
        run.work = work


@take_effect.register
def _note_unsaved(event: events.WorkNotSaved, run: Run, logged: LoggedEvent) -> None:
    run.unsaved = event.why


@take_effect.register
def start_anew(event: events.WorkMoved, run: Run, logged: LoggedEvent) -> None:
    run.workspace, run.root, run.project = event.workspace, event.root, event.project
    if event.keeps_beginning:
        run.own_beginning = event.start
    else:
        run.beginning, run.own_beginning = event.start, None
    run.proofs = {}
    run.branch = event.start.saved.branch if event.start.saved else None
    run.checkpoint, run.left_as, run.tally, run.pauses = None, None, None, []


@take_effect.register
def _note_change(event: events.WorkspaceChanged, run: Run, logged: LoggedEvent) -> None:
    run.workspace_problem = event.why
