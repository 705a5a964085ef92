"""How a workspace differs from its saved work."""

from safepark.core.model.record import Record

_LISTED = 100


class Moved(Record):
    was: str | None
    now: str | None


class Drift(Record):
    added: list[str] = []
    modified: list[str] = []
    removed: list[str] = []
    head: Moved | None = None
    branch: Moved | None = None
    workspace_missing: bool | None = None
    unknown: str | None = None  # why nothing could be compared
    omitted: int | None = None

    def shortened(self) -> "Drift":
        lists = {"added": self.added, "modified": self.modified, "removed": self.removed}
        omitted = sum(len(paths[_LISTED:]) for paths in lists.values())
        return self.model_copy(
            update={**{name: paths[:_LISTED] for name, paths in lists.items()}, "omitted": omitted or None}
        )
