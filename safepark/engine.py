"""Every operation works with an engine: the home folder, its settings, the store, the keys and the clock."""

import asyncio
import copy
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from safepark import markers
from safepark.clock import Clock
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import SERVER, Actor, Run
from safepark.core.rules.reactions import react
from safepark.core.rules.schedule import may_fall_due, watches_of
from safepark.errors import Refusal
from safepark.home import DATABASE_FILE, SETTINGS_FILE, home_folder
from safepark.home.commands import drop_secrets_of_origin
from safepark.home.notes import Hold, Lifted, Unheard, drop_note, hint, write_note
from safepark.host.keys import Keys
from safepark.host.watcher_launch import Launcher
from safepark.host.workspace import AbsentWorkspace, Workspace
from safepark.remedies import Remedy
from safepark.settings import Settings, SettingsFile
from safepark.store.catalog import Catalog
from safepark.store.content import ContentStore
from safepark.store.database import Database
from safepark.store.feed import Feed
from safepark.store.hosts import has_watches_elsewhere, report_alive
from safepark.store.log import Log
from safepark.store.sqlite import Sqlite
from safepark.store.viewer import Viewer
from safepark.store.watches import Watches

if TYPE_CHECKING:
    from safepark.host.snapshots.checkpoints import Checkpoints

_REVIVE_SECONDS = 5


class Engine:
    def __init__(self, home: Path, settings: SettingsFile, database: Database, clock: Clock, watcher: bool) -> None:
        self.home = home
        self.clock = clock
        self.database = database
        self.keys = Keys(home)
        # A SQLite store has one host, whatever the machine calls itself on today's network.
        self.host = (settings.current().host or socket.gethostname()) if database.shared else "local"
        self._feed, self._views = Feed(database), {Viewer(): self}
        self._read_as(Viewer())
        self.watches = Watches(database, self.host)
        self.snapshots = ContentStore(database, home, "snapshots")
        self.manifests = ContentStore(database, home, "manifests")
        self.baselines = ContentStore(database, home, "beginnings")  # Only format 2 wrote these.
        self.closing = AsyncExitStack()  # for what higher layers keep open as long as the engine is
        self._settings = settings
        self._launcher = Launcher(home, self.host) if watcher else None
        self._introduced = not database.shared

    def seen_by(self, agent: str | None) -> "Engine":
        """Return this engine as it is to a remote agent, with only that one's runs. With None, it has all."""
        if (viewer := Viewer(agent)) not in self._views:
            self._views[viewer] = copy.copy(self)
            self._views[viewer]._read_as(viewer)
        return self._views[viewer]

    def _read_as(self, viewer: Viewer) -> None:
        self.log = Log(self.database, self.clock, lambda head: ":".join(self.keys.sign(head)), self._feed, viewer)
        self.catalog = Catalog(self.database, viewer)

    @property
    def whole(self) -> "Engine":
        """This is for what the server must know in order to be right, and tells no caller."""
        return self.seen_by(None)

    @property
    def settings(self) -> Settings:
        return self._settings.current()

    def settings_for(self, run: Run) -> Settings:
        return self.settings.for_folders(run.workspace, run.project, came_from=run.came_from)

    @property
    def workspace_environment(self) -> dict[str, str]:
        """For gates and probes, which run the workspace's code: the variables meant for wakes are kept from them."""
        return markers.unmarked(without=self.settings.wake.pass_env)

    def is_host_of(self, run: Run) -> bool:
        return run.host == self.host

    def workspace_of(self, run: Run) -> Workspace:
        """The run's folder and processes, as far as this host can reach them."""
        if not self.is_host_of(run):
            return AbsentWorkspace(run)
        from safepark.host.local_workspace import LocalWorkspace  # slow to load, and reading the log needs none of it

        return LocalWorkspace(run, self.home, self._settings, self.whole.log, self.checkpoints_of)

    def checkpoints_of(self, run: Run) -> "Checkpoints":
        from safepark.host.snapshots.checkpoints import Checkpoints  # This is slow to load too.

        return Checkpoints(run, self.is_host_of(run), self.settings, self.snapshots, self.baselines)

    @asynccontextmanager
    async def change(self, run_id: str, actor: Actor = SERVER) -> AsyncIterator[Draft]:
        """One transaction on one run. Do slow work before it: the block must not await."""
        settings = self.settings
        if not self._introduced:
            await report_alive(self.database, self.host, self.clock.now(), self.keys.public_pem())
            self._introduced = True
        draft = None
        try:
            async with self.log.change(run_id, actor, lambda draft: react(draft, settings, self.host)) as draft:
                yield draft
        finally:
            if draft and draft.events:  # A caller that was cancelled may not know that they were committed.
                self._attend(draft.run)
            if draft and draft.is_committed:
                self._keep_files_current(draft)

    def _keep_files_current(self, draft: Draft) -> None:
        """Files follow the commit, so that none tells of a change that has failed."""
        run, happened = draft.run, {each.type for each in draft.events}
        if any(isinstance(each.event, events.Ending) for each in draft.events):
            drop_secrets_of_origin(self.home, run.id)
        self.flag_messages(run)
        if events.StopDecided.type in happened and run.live_park and self.is_host_of(run):
            self.hold_conversation(run)
        elif run.conversation and (events.Resumed.type in happened or run.state == "finished"):
            hold = hint(self.home, Hold, run.conversation.id)
            if hold is None or hold.run_id == run.id:
                drop_note(self.home, Hold, run.conversation.id)

    def flag_messages(self, run: Run) -> None:
        """The hook after each tool looks for this note, so that it need not open the store."""
        is_awaited = run.unheard and run.state != "finished" and self.is_host_of(run)
        if is_awaited and run.conversation and hint(self.home, Unheard, run.conversation.id) is None:
            write_note(self.home, run.conversation.id, Unheard(run.id))

    def hold_conversation(self, run: Run) -> None:
        """Tell the hooks of its park, unless a person's prompt has lifted that hold already."""
        if run.conversation is None:
            return
        hold = Hold(run.id, run.attempt, "shared" if self.database.shared else "file")
        lifted = hint(self.home, Lifted, run.conversation.id)
        is_lifted = lifted and (lifted.run_id, lifted.attempt) == (run.id, run.attempt)
        if not is_lifted and hint(self.home, Hold, run.conversation.id) != hold:
            write_note(self.home, run.conversation.id, hold)

    def _attend(self, run: Run) -> None:
        # A park that is under way needs no watcher unless it stalls; completing it asks for one then.
        is_watched = any(watch.kind != "scene" for watch in watches_of(run).values())
        if is_watched or (self.database.shared and self.is_host_of(run) and may_fall_due(run)):
            self.ensure_watcher()

    def ensure_watcher(self) -> None:
        if self._launcher:
            self._launcher.ensure()

    async def needs_a_watcher(self) -> bool:
        """One is needed for a watch, or while another host could make something due here, or could go silent."""
        if await self.watches.next_due() is not None:
            return True
        if not self.database.shared:
            return False
        is_lookout = self.settings.notify.is_on and await has_watches_elsewhere(self.database, self.host)
        return is_lookout or await self.whole.catalog.has_runs_attended_by(self.host)

    async def revive_watcher(self) -> None:
        """Start the watcher if there are watches and nobody attends to them."""
        if self._launcher and await self.needs_a_watcher():
            self._launcher.ensure()

    async def keep_watcher_alive(self) -> NoReturn:
        """For a server to run beside its calls, so that a watcher that was killed comes back."""
        while True:
            with suppress(Refusal):  # a database that is away shows in the calls, which can be repeated
                await self.revive_watcher()
            await asyncio.sleep(_REVIVE_SECONDS)


@asynccontextmanager
async def open_engine(
    home: str | Path | None = None, *, clock: Clock | None = None, watcher: bool = True
) -> AsyncIterator[Engine]:
    """With `watcher=False` no daemon is started, for a caller that drives `Watcher` itself."""
    _require_no_sandbox()
    folder = Path(os.path.expanduser(home or home_folder())).resolve()
    settings = SettingsFile(folder / SETTINGS_FILE)
    database = _database(folder, settings.current().database_url)
    try:
        await database.open()
        engine = Engine(folder, settings, database, clock or Clock(), watcher)
        try:
            async with engine.closing:
                yield engine
        finally:
            engine.log.feed.stop()
    finally:
        await database.close()


def _require_no_sandbox() -> None:
    """asyncio wakes its loop over a pair of sockets. Where it may not, the first commit would hang without a word."""
    try:
        one, other = socket.socketpair()
        with one, other:
            one.send(b"!")
    except PermissionError:
        message = "This process's sandbox forbids sockets, as Codex's does, and safepark cannot work inside it."
        raise Refusal("forbidden", message, Remedy("use_the_tools_instead")) from None


def _database(home: Path, url: str | None) -> Database:
    if url is None:
        return Sqlite(home / DATABASE_FILE)
    try:
        from safepark.store.postgres import Postgres
    except ImportError as error:
        raise Refusal(
            "bad_settings",
            f"{home / SETTINGS_FILE}: database_url needs asyncpg, which is not installed.",
            Remedy("install_the_postgres_extra"),
        ) from error
    return Postgres(url)
