"""A real client set up as a user would for the night, with a scripted model and a person's notifications."""

import json
import subprocess
import time
from pathlib import Path

from harness import ROOT, SAFEPARK, until
from real_clients import LOOPING
from scripted_model import Model
from terminal import Terminal

STRAY = "sleep 777"
START = ("start_run", {"run_id": "r", "objective": "migrate"})
HALF_THE_WORK = [("shell", "echo half > a"), ("job", STRAY)]


def put_clients_on_the_path(world):
    installed = ROOT / ".tools" / "clients"
    folders = [installed / "node_modules/.bin", installed / "node/bin", Path(SAFEPARK).parent, world.env["PATH"]]
    world.env["PATH"] = ":".join(map(str, folders))


def the_rest(run_id="r"):
    finish = {"run_id": run_id, "outcome": "succeeded", "summary": "done"}
    return [("resume_run", {"run_id": run_id}), ("shell", "echo whole > a"), ("finish_run", finish)]


class Night:
    def __init__(self, world, client, wake=True, installed=True):
        self.world, self.client = world, client
        self.model = Model(world.cleanup, client)
        self.model.resets_at = int(time.time()) + 7200
        self.command = LOOPING[client](world, self.model)
        (world.folder / "tmp").mkdir(exist_ok=True)
        world.env["TMPDIR"] = str(world.folder / "tmp")
        world.last_words.append(lambda: [world.events(run.id) for run in world.do(lambda engine: engine.log.runs())])
        self._switch_retries_off()
        world.commit({"a": "1"})
        world.configure(notify={"command": ["sh", "-c", "cat >> ../notices"]}, wake={"retry_seconds": 1})
        if installed:
            world.cli("install", client, *(["--wake"] if wake else []))

    def _switch_retries_off(self):
        world = self.world
        if self.client == "claude-code":
            world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": world.env.pop("ANTHROPIC_API_KEY"), "CLAUDE_CODE_MAX_RETRIES": "1"}
        elif self.client == "codex":
            self.command[self.command.index("danger-full-access")] = "workspace-write"
            with open(world.user_home / ".codex/config.toml", "a") as config:
                config.write("request_max_retries = 0\nstream_max_retries = 0\n")
        elif self.client == "gemini":
            file = world.user_home / ".gemini/settings.json"
            settings = json.loads(file.read_text())
            settings["general"]["maxAttempts"] = 1
            file.write_text(json.dumps(settings))

    def start(self, *script, via=(), env=None):
        self.model.script = list(script)
        with open(self.world.folder / "said", "a") as said:
            return self.world.spawn([*via, *self.command], env, stdout=said, stderr=subprocess.STDOUT)

    def supervise(self, *script, options=()):
        return self.start(*script, via=[SAFEPARK, "run", "--id", "r", *options, "--"])

    def ended(self, process):
        status = process.wait(timeout=180)
        print((self.world.folder / "said").read_text())
        return status

    def open(self, *options):
        """Interactive, and ready for a prompt."""
        world = self.world
        if self.client == "codex":
            terminal = Terminal(world, ["codex", *options])
            terminal.chooses("Trust and continue")
            terminal.chooses("Trust all", "Down")
            terminal.sees("OpenAI Codex")
            return terminal
        file = world.user_home / ".claude.json"
        trusted = {str(world.workspace): {"hasTrustDialogAccepted": True}}
        seeded = {"hasCompletedOnboarding": True, "bypassPermissionsModeAccepted": True, "projects": trusted}
        file.write_text(json.dumps(json.loads(file.read_text()) | seeded))
        terminal = Terminal(
            world, ["claude", *(options or ["--permission-mode", "acceptEdits", "--allowedTools", "Bash"])]
        )
        terminal.sees("shift+tab to cycle")
        while not any("mcp__safepark__park_run" in turn for turn in self.model.turns):  # it does not wait for servers
            self._greet(terminal)
        return terminal

    def _greet(self, terminal):
        """A greeting that was still on its way would take the first steps of the next script."""
        greeting = f"hello {len(self.model.service.requests)}"
        self.prompt(terminal, text=greeting)
        until(lambda: any(greeting in turn for turn in self.model.turns))
        terminal.sees("Done.")

    def prompt(self, terminal, *script, text="migrate"):
        self.model.script = list(script)
        terminal.types(text)
        until(lambda: not self.model.script)

    def run(self):
        """The one that changed last, once there is one."""
        return until(lambda: self.world.do(lambda engine: engine.log.runs()))[0]

    def reaches(self, state, patience=90):
        return until(lambda: (run := self.run()).state == state and run, patience)

    def is_told(self, words):
        file = self.world.folder / "notices"
        until(lambda: file.exists() and words in file.read_text())

    def is_quiet(self):
        """No model is asked while the watcher takes several turns."""
        requests = len(self.model.service.requests)
        time.sleep(4)
        return len(self.model.service.requests) == requests

    def saved_patch(self, work):
        return self.world.do(lambda engine: engine.snapshots.get(work.patch))

    def is_done(self):
        run = self.reaches("finished")
        assert (run.outcome, (self.world.workspace / "a").read_text()) == ("succeeded", "whole\n")
        until(lambda: not self.world.processes("safepark.supervision"))
        return run
