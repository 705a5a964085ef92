"""An agent in this process whose client is a real process, and whose transcript is a real file."""

import json

from harness import LocalAgent
from safepark.checks.caller import Caller
from safepark.core.model.run import Actor, Conversation, Owner
from safepark.home.notes import Session, write_note
from safepark.host.processes.identity import identify


class OpenConversation(LocalAgent):
    """One whose client can die, and whose model API can fail."""

    def __init__(self, world, headless=False):
        self.client = world.spawn(["sleep", "3600"])
        known, process = f"talk-{self.client.pid}", identify(self.client.pid)
        self._transcript = world.folder / known
        write_note(world.home, known, Session(known, process=process, headless=headless))
        conversation = Conversation(client="claude-code", id=known, process=process, transcript=str(self._transcript))
        owner = Owner(kind="conversation", id=known, process=process)
        super().__init__(world, Caller(Actor(kind="agent"), owner, conversation))
        self.can_work = True

    def call(self, tool, /, **arguments):
        self._record(type="assistant")
        self.can_work = True
        return super().call(tool, **arguments)

    def fail(self, error):
        self._record(type="assistant", isApiErrorMessage=True, error=error, message={"content": [{"text": error}]})
        self.can_work = False

    def die(self):
        self.client.kill(), self.client.wait()
        self.can_work = False

    def _record(self, **entry):
        self._transcript.write_text(json.dumps(entry | {"timestamp": self.world.clock.now().isoformat()}))
