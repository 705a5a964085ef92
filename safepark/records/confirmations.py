"""What a person is shown before they decide: exact, and with every control character spelled out."""

import json
import re
from collections.abc import Iterator
from typing import Any

from safepark.clock import stamp
from safepark.core.model.run import Request, RequestKind, Run
from safepark.records.sections import conditions
from safepark.text import clip, printable

_REMEMBERED = "Approving is remembered for this repository or folder; `safepark approvals` lists and revokes it."
EFFECT: dict[RequestKind, str] = {
    "mandate": "Approving makes this part of the run's mandate.",
    "action": "Approving lets the agent claim exactly this action, once.",
    "command": _REMEMBERED,
    "host": _REMEMBERED,
    "file": _REMEMBERED,
    "review": "Approving lets exactly these bytes be sealed in your name.",
    "question": "Your answer goes to the agent in your words. It grants nothing.",
    "change": "Approving accepts exactly these changes. If you deny them, the agent must put them back.",
}


def exact_subject(request: Request) -> list[str]:
    if request.subject is None:
        return []
    if request.kind == "question":
        return [line for number, choice in enumerate(request.choices, 1) for line in _led_by(f"{number}. ", choice)]
    if request.kind == "change":
        return list(_changes_in(request.subject))
    lines = json.dumps(request.subject, indent=2, ensure_ascii=False).split("\n")
    return [each for line in lines for each in _as_written(line)]


def _as_written(line: str) -> list[str]:
    """A text of several lines, such as a script, stands below its name. A bar shows which lines are its."""
    found = re.fullmatch(r'( *)((?:"(?:[^"\\]|\\.)*": )?)("(?:[^"\\]|\\.)*"),?', line)
    if not found or "\n" not in (text := json.loads(found[3])):
        return [line]
    indent, name = found[1], found[2] or "-"
    return [indent + name.rstrip(), *(f"{indent}  | {each}" for each in text.split("\n"))]


def _led_by(lead: str, text: str) -> list[str]:
    first, *rest = text.split("\n")
    return [lead + first, *(f"    | {each}" for each in rest)]


def _changes_in(subject: dict[str, Any]) -> Iterator[str]:
    """What an agent has written is indented, so that it cannot pass for a line of safepark's."""
    for name, remark in subject.get("tests", {}).items():
        yield f"Test {name}"
        yield from _indented(remark)
    yield from (f"The other tests are listed in {file}" for file in subject.get("whole_lists", ()))
    yield from (f"Installed dependency, edited: {path}" for path in subject.get("patched", ()))
    for how in ("changed", "removed", "added"):
        yield from (f"Protected, and {how}: {path}" for path in subject.get(how, ()))
    if subject.get("unlisted"):
        yield f"Protected, and not listed here: {subject['unlisted']} more. `safepark report` has the changes."
    for path, diff in subject.get("diffs", {}).items():
        yield f"Changes to {path}"
        yield from _indented(diff)
    if subject.get("reason"):
        yield "The agent's reason, as reported"
        yield from _indented(subject["reason"])


def _indented(text: str) -> list[str]:
    return [f"    {line.expandtabs(4)}" for line in text.splitlines()]


def describe_request(run: Run, request: Request) -> list[str]:
    lines = [f"Run {run.id}: {clip(run.objective, 300)}", f"Workspace: {run.workspace or 'none'}"]
    lines += _led_by(f"Request {request.id} ({request.kind}): ", request.question)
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


def approvals_at_a_handover(run: Run) -> list[str]:
    """Say which of a person's approvals the next agent gets, and which it does not."""
    approved = run.requests_with("approved")
    kept = [f"It gets this {each.kind}, as approved: {each.question}" for each in approved if each.kind != "action"]
    actions = [each for each in approved if each.kind == "action" and not each.claimed_at]
    lines = ["It can read all of the run, and of its children.", *(kept or ["No approval goes with it."])]
    return [*lines, *(f"It must ask again for this action: {each.question}" for each in actions)]
