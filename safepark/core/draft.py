"""A change in the making. Rules read its run and emit events; nothing here touches a disk or a clock."""

from datetime import datetime
from typing import Any

from safepark.core.fold import apply
from safepark.core.logged import LoggedEvent
from safepark.core.model import SERVER, Actor, Run
from safepark.errors import not_found


class Draft:
    def __init__(self, run_id: str, run: Run | None, actor: Actor, now: datetime) -> None:
        self.run_id = run_id
        self.actor = actor
        self.now = now
        self.events: list[LoggedEvent] = []
        self._run = run
        self._base = run.head if run else ""

    @property
    def exists(self) -> bool:
        return self._run is not None

    @property
    def run(self) -> Run:
        if self._run is None:
            raise not_found("run", self.run_id)
        return self._run

    def adopt(self, rehearsal: "Draft") -> None:
        """Take over a rehearsal's events, if the run has not moved since. That spares deciding them twice."""
        if rehearsal._base == self._base:
            self._run, self.events = rehearsal._run, rehearsal.events

    def emit(self, event_type: str, /, **data: Any) -> None:
        self._append(event_type, self.actor, data)

    def observe(self, event_type: str, /, **data: Any) -> None:
        """Emit in the server's own name, whoever asked for the change."""
        self._append(event_type, SERVER, data)

    def _append(self, event_type: str, actor: Actor, data: dict[str, Any]) -> None:
        run = self._run if event_type == "run_started" else self.run
        event = LoggedEvent.create(
            run_id=self.run_id,
            seq=run.seq + 1 if run else 1,
            type=event_type,
            at=self.now,
            attempt=run.attempt + (event_type in ("resumed", "taken_over")) if run else 1,
            actor=actor,
            data={name: value for name, value in data.items() if value is not None},
            previous=run.head if run else "",
        )
        self._run = apply(run, event)
        self.events.append(event)
