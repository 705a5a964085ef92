import re
from collections import defaultdict
from datetime import datetime, timedelta

from safepark.checks import web
from safepark.checks.github.api import Repository, usual_credential
from safepark.checks.github.commit import read_commit
from safepark.checks.github.pull import read_pull
from safepark.checks.kind import Context, Kind, target_of
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.errors import invalid

_TARGET = re.compile(r"(\w[\w.-]*/(?!\.\.?[@#])[\w.-]+)(?:@([0-9a-fA-F]{7,64})|#(\d+))", re.ASCII)
_RATE_WINDOW = timedelta(hours=1)


class GitHub(Kind):
    fields = ("target", "token_env")
    reading = (
        "A commit: of its workflow runs, check runs and statuses the newest count. Met when it has some and all "
        "passed; failed when one failed; needs_input when one awaits approval. A pull request: met when merged; "
        "failed when closed; needs_input for a conflict, a failed check or a review to answer."
    )

    def __init__(self) -> None:
        self._pages: dict[str, web.Page] = {}
        # For each rate limit, what is awaited on it and when that was last probed.
        self._sharers: dict[tuple[str, str | None], dict[tuple[str, str], datetime]] = defaultdict(dict)

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        target = target_of(spec, "owner/repo@sha or owner/repo#pr")
        if not _TARGET.fullmatch(target):
            raise invalid("target", "it must be owner/repo@sha (a commit, since a branch moves) or owner/repo#pr")
        api = context.engine.settings.github_api.rstrip("/")
        await web.check_url(context, api, spec.token_env)
        return Pinned(spec=spec.model_copy(update={"target": target}), baseline=api, at=context.now)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        target = _TARGET.fullmatch(pinned.target)
        assert target is not None
        credential = web.Credential.from_variable(pinned.spec.token_env)
        credential = credential or await usual_credential(context, pinned.baseline)
        repository = Repository(f"{pinned.baseline}/repos/{target[1]}", context, credential, self._pages)
        try:
            if target[3]:
                seen = context.saw(*await read_pull(repository, target[3], pinned.at))
            else:
                seen = context.saw(*await read_commit(repository, target[2]))
        except web.NoPage as failure:
            return failure.observed
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            return context.saw("ambiguous", f"GitHub's answer has an unexpected shape ({error!r})")
        return self._paced(seen, pinned, repository)

    def _paced(self, seen: Observation, pinned: Pinned, repository: Repository) -> Observation:
        context, credential = repository.context, repository.credential
        sharers = self._sharers[pinned.baseline, credential.name if credential else None]
        sharers[context.run.id, pinned.target] = context.now
        if seen.settled:
            del sharers[context.run.id, pinned.target]
            return seen
        for awaited in [awaited for awaited, probed in sharers.items() if context.now - probed > _RATE_WINDOW]:
            del sharers[awaited]
        return seen.model_copy(update={"not_before": repository.next_affordable(len(sharers))})


KIND = GitHub()
