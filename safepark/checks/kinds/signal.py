from safepark.checks.kind import Context, LogKind, target_of
from safepark.core.model.conditions import Condition, Pinned
from safepark.errors import invalid


class Signal(LogKind):
    reading = "Met once `safepark signal` or the waiter's webhook has sent this name. A signal grants nothing."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        name = target_of(spec, "the signal's name")
        if len(name) > 300:
            raise invalid("target", "a signal's name has at most 300 characters")
        return Pinned(spec=spec.model_copy(update={"target": name}))


KIND = Signal()
