from safepark.checks.kind import Context, LogKind
from safepark.core.conditions import Condition, Pinned
from safepark.core.requests import request_of
from safepark.errors import Refusal
from safepark.remedies import Remedy


class Decision(LogKind):
    reading = "Met when a person approves the request; failed when they deny it; expired when it lapses."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        run = context.run
        request_id = spec.target or (run.recovery.request_id if run.recovery else None)
        if spec.target is None and not context.in_contract:
            request_id = next((each.id for each in reversed(run.requests_with("pending"))), None)
            # The answer may have come just before this call.
            request_id = request_id or next(reversed(run.requests), None)
        elif request_id is None and len(pending := run.requests_with("pending")) == 1:
            request_id = pending[0].id
        if request_id is None:
            raise Refusal(
                "restart_contract_missing" if context.in_contract else "invalid_input",
                "target: there is no one request that this decision could be about.",
                Remedy("name_the_request"),
            )
        return Pinned(spec=spec.model_copy(update={"target": request_of(run, request_id).id}))


KIND = Decision()
