"""What a person is shown before they decide: exact, and with every control character spelled out."""

import json

from safepark.clock import stamp
from safepark.core.model.run import Request, RequestKind, Run
from safepark.records.sections import conditions
from safepark.text import clip, printable

EFFECT: dict[RequestKind, str] = {
    "mandate": "Approving makes this part of the run's mandate.",
    "action": "Approving lets the agent claim exactly this action, once.",
    "command": "Approving is remembered for this repository or folder; `safepark approvals` lists and revokes it.",
    "host": "Approving is remembered for this repository or folder; `safepark approvals` lists and revokes it.",
    "review": "Approving lets exactly these bytes be sealed in your name.",
    "question": "Your answer goes to the agent in your words. It grants nothing.",
    "change": "Approving accepts exactly these changes to protected files, so that the seal can prove the run.",
}


def exact_subject(request: Request) -> list[str]:
    if request.subject is None:
        return []
    if request.kind == "question":
        return [f"{number}. {choice}" for number, choice in enumerate(request.choices, 1)]
    return json.dumps(request.subject, indent=2, ensure_ascii=False).split("\n")


def describe_request(run: Run, request: Request) -> list[str]:
    lines = [f"Run {run.id}: {clip(run.objective, 300)}", f"Workspace: {run.workspace or 'none'}"]
    lines += [f"Request {request.id} ({request.kind}): {request.question}"]
    lines += exact_subject(request)
    if request.expires_at:
        lines += [f"It expires at {stamp(request.expires_at)}."]
    return [printable(line) for line in [*lines, EFFECT[request.kind]]]


def what_is_granted(request: Request) -> str:
    """All of it, in one line, for a dialog that may show little else."""
    if request.kind == "question":
        return printable(request.question)
    exact = request.question if request.subject is None else json.dumps(request.subject, ensure_ascii=False)
    return printable(f"Approve this {request.kind}: {exact}")


def describe_release(run: Run) -> list[str]:
    park = run.live_park
    assert park is not None
    lines = [f"Run {run.id} is {run.state}: {clip(park.recovery.blocker.summary, 500)}"]
    lines += [f"Restart condition: {line}" for line in conditions(park)]
    lines += [
        "Releasing lets it resume although its contract is unmet. It approves nothing, and is on record as yours."
    ]
    return [printable(line) for line in lines]
