"""The watcher's queue: which watch is due, who has it, and what it last saw."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from safepark.core.model.conditions import Observation
from safepark.core.rules.schedule import ANY_HOST
from safepark.store.database import Database

_LEASE = timedelta(minutes=5)


class LeasedWatch(NamedTuple):
    watch_id: str
    run_id: str
    kind: str
    revision: str
    checks: int
    errors: int
    due_at: float


class WatchState(NamedTuple):
    due_at: float
    checks: int
    observed: Observation | None


class Watches:
    def __init__(self, database: Database, host: str) -> None:
        self._database = database
        self._host = host

    async def next_due(self) -> float | None:
        # Two look-ups, because each is one step down the index however many watches there are.
        earliest = "(SELECT min(due_at) FROM watches WHERE host = ?)"
        (row,) = await self._database.fetch(f"SELECT {earliest}, {earliest}", self._host, ANY_HOST)
        return min((due for due in row if due is not None), default=None)

    async def kinds_due(self, now: datetime) -> list[str]:
        sql = "SELECT DISTINCT kind FROM watches WHERE host IN (?, ?) AND due_at <= ?"
        return [kind for (kind,) in await self._database.fetch(sql, self._host, ANY_HOST, now.timestamp())]

    async def lease_due(self, now: datetime, limit: int, kinds: Sequence[str] = ()) -> list[LeasedWatch]:
        """Take watches for a while, those that have not been failing first. If this host dies, they fall due again."""
        of_kinds = f" AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        mine, until = (self._host, ANY_HOST), (now + _LEASE).timestamp()
        await self._database.write(
            "UPDATE watches SET was_due_at = due_at, due_at = ?, claimed_by = ? "
            f"WHERE watch_id IN (SELECT watch_id FROM watches WHERE host IN (?, ?) AND due_at <= ?{of_kinds} "
            f"ORDER BY errors > 0, due_at LIMIT ?{self._database.skip_locked})",
            *(until, self._host, *mine, now.timestamp(), *kinds, limit),
        )
        rows = await self._database.fetch(  # SQLite has RETURNING only from 3.35
            "SELECT watch_id, run_id, kind, revision, checks, errors, was_due_at FROM watches "
            f"WHERE host IN (?, ?) AND due_at = ? AND claimed_by = ?{of_kinds}",
            *(*mine, until, self._host, *kinds),
        )
        return [LeasedWatch(*row) for row in rows]

    async def end_leases(self, now: datetime) -> None:
        """Take back what an earlier watcher of this host was working on."""
        await self._database.write(
            "UPDATE watches SET due_at = ?, claimed_by = NULL WHERE claimed_by = ?", now.timestamp(), self._host
        )

    async def latest_moment(self) -> float:
        """The latest that the clock is known to have shown, by a check or a change of a run that is watched here."""
        sql = (
            "SELECT max(watches.was_due_at), max(runs.updated_at) FROM watches JOIN runs USING (run_id) "
            "WHERE watches.host IN (?, ?)"
        )
        (moments,) = await self._database.fetch(sql, self._host, ANY_HOST)
        return float(max(moment or 0 for moment in moments))

    async def pull_forward(self, by: timedelta) -> None:
        """After the clock was set back, watches keep their distance from now. A timer checked early just re-arms."""
        await self._database.write(
            "UPDATE watches SET due_at = due_at - ? WHERE host IN (?, ?)",
            by.total_seconds(),
            self._host,
            ANY_HOST,
        )

    async def put_off(
        self, watch: LeasedWatch, until: datetime, errors: int = 0, observed: Observation | None = None
    ) -> None:
        """Has no effect if the run has moved on and the watch with it."""
        await self._database.write(
            "UPDATE watches SET due_at = ?, claimed_by = NULL, checks = checks + 1, errors = ?, observed = ? "
            "WHERE watch_id = ? AND revision = ? AND claimed_by IS NOT NULL",
            until.timestamp(),
            errors,
            observed.model_dump_json() if observed else None,
            watch.watch_id,
            watch.revision,
        )

    async def last_due(self, watch_id: str) -> datetime | None:
        """Up to then it was served in time, and found nothing to do."""
        sql = "SELECT CASE WHEN claimed_by IS NULL THEN due_at ELSE was_due_at END FROM watches WHERE watch_id = ?"
        return next((datetime.fromtimestamp(at, UTC) for (at,) in await self._database.fetch(sql, watch_id)), None)

    async def leave_to(self, host: str, watch: LeasedWatch) -> None:
        sql = "UPDATE watches SET host = ? WHERE watch_id = ? AND revision = ?"
        await self._database.write(sql, host, watch.watch_id, watch.revision)

    async def checked(self, watch_id: str) -> WatchState | None:
        rows = await self._database.fetch("SELECT due_at, checks, observed FROM watches WHERE watch_id = ?", watch_id)
        if not rows:
            return None
        due_at, checks, observed = rows[0]
        return WatchState(due_at, checks, Observation.model_validate_json(observed) if observed else None)
