"""A remote agent sees its own runs and their children. To it, any other run does not exist."""

from typing import NamedTuple

from safepark.core.model.run import Run
from safepark.store.database import Database, Transaction
from safepark.store.rows import stored_run

_ITS_RUNS = (
    "run_id IN (WITH RECURSIVE seen (id) AS (SELECT run_id FROM runs WHERE agent = ? "
    "UNION SELECT run_id FROM runs JOIN seen ON parent = id) SELECT id FROM seen)"
)


class Viewer(NamedTuple):
    agent: str | None = None  # With none, it is an operator or a local process, and sees all.

    @property
    def clause(self) -> tuple[str, list[str]]:
        """Return a condition in SQL on the column `run_id`, with its arguments."""
        return (_ITS_RUNS, [self.agent]) if self.agent else ("TRUE", [])

    async def sees(self, source: Database | Transaction, run: Run | None) -> bool:
        while run and self.agent not in (None, run.agent):
            run = await stored_run(source, run.parent) if run.parent else None
        return run is not None
