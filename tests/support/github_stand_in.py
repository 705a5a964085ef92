"""GitHub's answers, with only the fields that safepark reads.

`python tests/support/github_stand_in.py api.github.com.json` holds them against GitHub's own description of its API,
which the npm package @octokit/openapi has under generated/.
"""

import json
import sys
from pathlib import Path

SHA = "a" * 40
AT = "2026-01-01T10:00:00Z"


def ended(result):
    if result in ("queued", "in_progress", "waiting"):
        return {"status": result, "conclusion": None}
    return {"status": "completed", "conclusion": result}


def job(name, result, suite=1, app="github-actions"):
    return {
        "id": suite * 100,
        "name": name,
        **ended(result),
        "completed_at": AT if ended(result)["conclusion"] else None,
        "html_url": f"https://github.com/o/r/actions/runs/{suite}/job/{name}",
        "check_suite": {"id": suite},
        "app": {"slug": app},
    }


def workflow(name, result, suite=1, event="push", started=AT):
    return {
        "name": name,
        "path": f".github/workflows/{name}.yml",
        "workflow_id": sum(name.encode()),
        "event": event,
        "run_number": suite,
        "check_suite_id": suite,
        "run_started_at": started,
        **ended(result),
        "html_url": f"https://github.com/o/r/actions/runs/{suite}",
    }


def status(name, state):
    return {"context": name, "state": state, "target_url": f"https://ci.example.invalid/{name}"}


def review(by, state, commit=SHA, at=AT, kind="User"):
    link = f"https://github.com/o/r/pull/7#pullrequestreview-{by}"
    return {
        "user": {"login": by, "type": kind},
        "state": state,
        "commit_id": commit,
        "submitted_at": at,
        "html_url": link,
    }


def answers(jobs=(), workflows=(), statuses=(), reviews=(), state="clean", asked_again=()):
    """By the path as GitHub's description writes it."""
    return {
        "/repos/{owner}/{repo}/commits/{ref}/check-runs": {"check_runs": list(jobs)},
        "/repos/{owner}/{repo}/commits/{ref}/status": {"sha": SHA, "state": "pending", "statuses": list(statuses)},
        "/repos/{owner}/{repo}/actions/runs": {"workflow_runs": list(workflows)},
        "/repos/{owner}/{repo}/pulls/{pull_number}/reviews": list(reviews),
        "/repos/{owner}/{repo}/pulls/{pull_number}": {
            "state": "open",
            "merged": False,
            "draft": False,
            "mergeable": {"dirty": False, "unknown": None}.get(state, True),
            "mergeable_state": state,
            "user": {"login": "author"},
            "head": {"sha": SHA},
            "base": {"ref": "main"},
            "requested_reviewers": [{"login": each} for each in asked_again],
        },
    }


def pages(ref=SHA, **state):
    """For `web_service.Service`."""
    named = {"owner": "o", "repo": "r", "ref": ref, "pull_number": 7}
    return {path.format(**named): (200, body) for path, body in answers(**state).items()}


KINDS = {"string": str, "integer": int, "boolean": bool, "object": dict, "array": list}


def departures(value, schema, description, place):
    while "$ref" in schema:
        schema = description["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    if value is None:
        yield from [] if schema.get("nullable") else [f"{place} is never null"]
    elif not isinstance(value, KINDS[schema["type"]]) or value not in schema.get("enum", [value]):
        yield f"{place} is never {value!r}"
    elif isinstance(value, list):
        for each in value:
            yield from departures(each, schema["items"], description, f"{place}[]")
    elif isinstance(value, dict):
        yield from (f"{place} has no {name}" for name in value.keys() - schema["properties"].keys())
        for name in value.keys() & schema["properties"].keys():
            yield from departures(value[name], schema["properties"][name], description, f"{place}.{name}")


def check(description):
    results = ("queued", "in_progress", "waiting", "success", "failure", "skipped", "cancelled", "action_required")
    every_shape = answers(
        [job("test", each) for each in results],
        [workflow("ci", each) for each in (*results, "startup_failure")],
        [status("ci", "error")],
        [review("ada", "CHANGES_REQUESTED")],
        "unknown",
        ["ada"],
    )
    for path, body in every_shape.items():
        schema = description["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        yield from departures(body, schema, description, path)


if __name__ == "__main__":
    found = list(check(json.loads(Path(sys.argv[1]).read_bytes())))
    print(*found or ["The stand-in agrees with the description."], sep="\n")
    sys.exit(bool(found))
