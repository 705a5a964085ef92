from safepark.checks.kind import Context, LogKind, target_of
from safepark.clock import parse_moment
from safepark.core.model.conditions import Condition, Pinned
from safepark.errors import Refusal
from safepark.remedies import Remedy


class Time(LogKind):
    reading = "Met once the instant has passed."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        at = parse_moment(target_of(spec, "an instant or a duration"), context.now, "target")
        if context.in_contract and not spec.reason:
            raise Refusal(
                "restart_contract_missing",
                'reason: a bare time is only "try later", not a condition for restart.',
                Remedy("give_the_time_a_reason"),
            )
        return Pinned(spec=spec, at=at)


KIND = Time()
