"""A draft is a change in the making. Rules read its run and emit events; nothing here touches a disk or a clock."""

from datetime import datetime

from safepark.core.log.events import Event, RunStarted
from safepark.core.log.fold import apply
from safepark.core.log.logged import LoggedEvent
from safepark.core.log.states import TRANSITIONS
from safepark.core.model.run import SERVER, Actor, Run
from safepark.errors import not_found


class Draft:
    def __init__(self, run_id: str, run: Run | None, actor: Actor, now: datetime) -> None:
        self.run_id = run_id
        self.actor = actor
        self.now = now
        self.events: list[LoggedEvent] = []
        self.is_committed = False
        self._run = run
        self._base = run.head if run else ""

    @property
    def exists(self) -> bool:
        return self._run is not None

    @property
    def run(self) -> Run:
        """Return the run with every event so far folded in."""
        if self._run is None:
            raise not_found("run", self.run_id)
        return self._run

    def adopt(self, rehearsal: "Draft") -> None:
        """Take over a rehearsal's events, if the run has not moved since. That spares deciding them twice."""
        if rehearsal._base == self._base:
            self._run, self.events = rehearsal._run, rehearsal.events

    def emit(self, event: Event) -> None:
        """Add an event in the name of whoever asked for the change."""
        self._append(event, self.actor)

    def observe(self, event: Event) -> None:
        """Add an event in the server's own name, whoever asked for the change."""
        self._append(event, SERVER)

    def decide(self, event: Event, person: Actor) -> None:
        """Add an event in the name of a person who has said so beforehand, as in the settings."""
        self._append(event, person)

    def _append(self, event: Event, actor: Actor) -> None:
        seq, attempt, previous = 1, 1, ""
        if self.exists or not isinstance(event, RunStarted):
            seq, attempt, previous = self.run.seq + 1, self.run.attempt, self.run.head
        if TRANSITIONS[type(event)].opens_attempt:
            attempt += 1
        logged = LoggedEvent.create(
            run_id=self.run_id,
            seq=seq,
            type=event.type,
            at=self.now,
            attempt=attempt,
            actor=actor,
            data=event.stored_data(),
            previous=previous,
        )
        self._run = apply(self._run, logged)
        self.events.append(logged)
