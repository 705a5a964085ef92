"""A loop keeps its machine awake for as long as something is due."""

from collections.abc import Callable
from contextlib import ExitStack

from safepark.core.model.run import Run

_AWAITS_A_PERSON = ("decision", "seal")


def is_due(run: Run) -> bool:
    """Nothing is while it waits for a person alone."""
    awaited = run.live_park.contract.when if run.live_park else [each.condition for each in run.waiters.values()]
    return run.state == "active" or run.ready or any(each.spec.kind not in _AWAITS_A_PERSON for each in awaited)


def way_to_stay_awake() -> str | None:
    from wakepy import keep

    with keep.running(on_fail="pass") as mode:
        if mode.active:
            return str(mode.active_method)
    return None


class Awake:
    def __init__(self, say: Callable[[str], None], closing: ExitStack) -> None:
        self._say, self._held = say, closing.enter_context(ExitStack())
        self._is_held, self._has_failed = False, False

    def follow(self, run: Run) -> None:
        if self._has_failed or is_due(run) == self._is_held:
            return
        self._held.close()
        self._is_held = is_due(run)
        if self._is_held:
            from wakepy import keep

            self._has_failed = not self._held.enter_context(keep.running(on_fail="pass")).active
        if self._has_failed:
            self._say("This machine cannot be kept awake from here. If it sleeps, the run waits for it.")
