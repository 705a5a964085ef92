from datetime import datetime

from safepark.checks.kind import Context, LogKind, observation, target_of
from safepark.core.conditions import Condition, Observation, Pinned
from safepark.core.model import Run
from safepark.errors import invalid


class Signal(LogKind):
    reading = "Met once `safepark signal` or the waiter's webhook has sent this name. A signal grants nothing."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        if len(name := target_of(spec, "the signal's name")) > 300:
            raise invalid("target", "a signal's name has at most 300 characters")
        return Pinned(spec=spec.model_copy(update={"target": name}))

    def read(self, pinned: Pinned, run: Run, now: datetime) -> Observation:
        if (note := run.signals.get(pinned.target)) is None:
            return observation("pending", "it has not been sent", now)
        return observation("met", "it was sent" + (f", saying: {note}" if note else ""), now)


KIND = Signal()
