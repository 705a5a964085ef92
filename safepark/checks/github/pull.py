"""A pull request: whether it is over, and otherwise what it needs from its author."""

from datetime import datetime
from typing import Any

from safepark.checks.github.api import Repository
from safepark.checks.github.commit import Finding, read_commit


async def read_pull(repository: Repository, number: str, awaited_since: datetime | None) -> Finding:
    (pull,) = await repository.pages(f"pulls/{number}")
    if pull["merged"]:
        return Finding("met", "merged")
    if pull["state"] == "closed":
        return Finding("failed", "closed without merging")
    if "head" not in pull:
        return Finding("pending", "open")
    checks = await read_commit(repository, pull["head"]["sha"])
    reviews = [each for page in await repository.pages(f"pulls/{number}/reviews?per_page=100") for each in page]
    needs = _merge_needs(pull) + _review_needs(pull, reviews, awaited_since)
    if checks.status in ("failed", "needs_input"):
        needs.append(checks.detail)
    if needs:
        return Finding("needs_input", ". ".join(needs))
    return Finding("pending", f"{'a draft' if pull.get('draft') else 'open'}; {checks.detail}")


def _merge_needs(pull: Any) -> list[str]:
    base = pull["base"]["ref"]
    if pull["mergeable"] is False or pull["mergeable_state"] == "dirty":
        return [f"it conflicts with {base}: merge or rebase, resolve the conflicts and push"]
    if pull["mergeable_state"] == "behind":
        return [f"it must be up to date with {base}: merge or rebase, and push"]
    return []


def _review_needs(pull: Any, reviews: list[Any], awaited_since: datetime | None) -> list[str]:
    """A review is answered by a push or by asking for another. Otherwise it would wake its author for ever."""

    def is_new(review: Any) -> bool:
        return bool(awaited_since and datetime.fromisoformat(review["submitted_at"]) > awaited_since)

    left_out = {each["login"] for each in [pull["user"], *(pull.get("requested_reviewers") or [])]}
    given = [each for each in reviews if each["user"] and each["user"]["login"] not in left_out]
    verdicts = {each["user"]["login"]: each for each in given if each["state"] not in ("COMMENTED", "PENDING")}
    needs = {
        each["user"]["login"]: f"{each['user']['login']} commented: read and answer {each['html_url']}"
        for each in given
        if each["state"] == "COMMENTED" and each["user"]["type"] != "Bot" and is_new(each)
    }
    for name, review in verdicts.items():
        if review["state"] == "CHANGES_REQUESTED" and (review["commit_id"] == pull["head"]["sha"] or is_new(review)):
            needs[name] = f"{name} requested changes: push them, or ask for another review {review['html_url']}"
    return list(needs.values())
