"""The version of what events and projections hold, which keeps an older process off what a newer one wrote.

Each event and each run's projection is stamped with the format of the release that wrote it. A process reads only the
formats that it knows, so it can never write back a run with parts of it left out.
"""

import json
from typing import get_args

from pydantic import ValidationError

from safepark.core.model.run import Request, RequestKind, Run
from safepark.core.rules.kinds import KINDS
from safepark.errors import Refusal
from safepark.remedies import Remedy

# Raise it with any new event, field, kind of condition or value.
FORMAT = 3


class NewerFormat(Refusal):
    def __init__(self, run_id: str) -> None:
        super().__init__(
            "store_unusable",
            f"Run {run_id} was written by a newer safepark, so it needs an upgrade. It was left untouched.",
            Remedy("upgrade"),
            run_id=run_id,
        )


def read_run(run_id: str, written_in: int, projection: str) -> Run:
    if written_in > FORMAT:
        raise NewerFormat(run_id)
    try:
        run = Run.model_validate_json(projection, extra="forbid")
    except ValidationError as error:
        if any(each["type"] == "extra_forbidden" for each in error.errors()):
            raise NewerFormat(run_id) from None
        raise Refusal(
            "store_unusable",
            f"The stored state of run {run_id} is damaged: {error.errors()[0]['msg']}.",
            Remedy("rebuild_the_state"),
        ) from error
    conditions = [waiter.condition for waiter in run.waiters.values()]
    if run.park:
        conditions += run.park.contract.when
    if any(each.spec.kind not in KINDS for each in conditions):
        raise NewerFormat(run_id)
    return run


def read_request(run_id: str, projection: str) -> Request:
    """Other runs only read a request, so neither a field nor a kind that is new to them keeps them from it."""
    fields = json.loads(projection)
    if fields.get("kind") not in get_args(RequestKind):
        fields["kind"] = "mandate"  # which is shown by its question alone
    try:
        return Request.model_validate(fields)
    except ValidationError:
        raise NewerFormat(run_id) from None
