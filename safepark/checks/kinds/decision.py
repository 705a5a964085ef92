from safepark.checks.kind import Context, LogKind
from safepark.core.model.conditions import Condition, Pinned
from safepark.core.model.run import Run
from safepark.core.rules.requests import request_of
from safepark.errors import Refusal
from safepark.remedies import Remedy
from safepark.text import name_some


class Decision(LogKind):
    reading = "Met when a person approves or answers the request; failed when they deny it; expired if it lapses."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        run = context.run
        if context.in_contract:
            request_id = spec.target or _request_of_the_park(run)
        else:
            request_id = spec.target or _latest_request(run)
        if request_id is None:
            raise Refusal(
                "restart_contract_missing" if context.in_contract else "invalid_input",
                "target: there is no one request that this decision could be about.",
                Remedy("name_the_request"),
            )
        return Pinned(spec=spec.model_copy(update={"target": request_of(run, request_id).id}))


def _request_of_the_park(run: Run) -> str | None:
    if run.recovery and run.recovery.request_id:
        return run.recovery.request_id
    pending = run.requests_with("pending")
    if len(pending) == 1:
        return pending[0].id
    return None


def _latest_request(run: Run) -> str | None:
    """The pending one if there is any, though the answer may also have come just before this call."""
    pending = [request.id for request in run.requests_with("pending")]
    if len(pending) > 1:
        message = f"target: {len(pending)} requests are pending, so it must name one: {name_some(pending)}."
        raise Refusal("invalid_input", message, Remedy("wait_for_each_request"))
    return next(reversed(pending or run.requests), None)


KIND = Decision()
