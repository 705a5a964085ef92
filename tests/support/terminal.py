"""An interactive client under a tmux server of the test's own."""

import shlex
import subprocess

from harness import until


class Terminal:
    def __init__(self, world, command):
        self._world = world
        world.last_words.append(lambda: self.screen)
        self._tmux = ["tmux", "-S", str(world.folder / "tmux"), "-f", "/dev/null"]
        self.tmux("new-session", "-d", "-x", "170", "-y", "60", "-c", str(world.workspace), "sh")
        self.start(command)

    def tmux(self, *arguments):
        environment = self._world.env | {"LANG": "C.UTF-8"}
        return subprocess.run([*self._tmux, *arguments], env=environment, capture_output=True, text=True).stdout

    def start(self, command):
        self.tmux("send-keys", f"clear; {shlex.join(command)}; echo CLOSED$?", "Enter")

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def sees(self, text):
        until(lambda: text in self.screen)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def chooses(self, choice, *keys):
        self.sees(choice)
        self.tmux("run-shell", "sleep 1")  # a dialog ignores the keys that come at once
        self.press(*keys, "Enter")

    def types(self, text):
        """A client takes an Enter that comes with the text for part of a paste."""
        self.tmux("send-keys", "-l", text)
        self.sees(text)
        self.tmux("run-shell", "sleep 0.5")
        self.press("Enter")
