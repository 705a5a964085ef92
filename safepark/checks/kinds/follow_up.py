from safepark.checks.kind import Context
from safepark.checks.kinds.time import Time
from safepark.core.model.conditions import Condition, Pinned
from safepark.errors import Refusal
from safepark.remedies import Remedy


class FollowUp(Time):
    """A timer; `core.follow_ups` holds the policy that spaces them out."""

    fields = ("target", "user_requested", "persistent")
    reading = (
        "Nothing is probed: met only means that it is time for you to look. "
        "If nothing has changed, register the same operation again."
    )

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        if context.in_contract:
            raise Refusal(
                "restart_contract_missing",
                "A follow_up is for waiters only: the server cannot check it.",
                Remedy("give_a_checkable_condition"),
            )
        return await super().pin(spec, context)


KIND = FollowUp()
