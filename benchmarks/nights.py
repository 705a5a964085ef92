"""What a night costs at the model API: a six-hour wait and then a usage limit of two hours, in real Claude Code.

The hours do not pass. The agent that polls is given as many turns as would fit in them.
"""

import time
from contextlib import closing

from benchmarks.measuring import Figure
from harness import World, until
from night import START, Night, put_clients_on_the_path, the_rest

POLLS = 6 * 12  # one each five minutes
RETRIES = 2 * 12
THE_WORK = ("shell", "echo half > a")


def with_safepark(world):
    night = Night(world, "claude-code")
    night.model.resets_at = int(time.time()) + 45
    waiting = {"operation": "ci", "condition": {"kind": "file", "target": "ci.done"}, "on_wake": "merge the branch"}
    night.ended(night.start(START, THE_WORK, ("register_waiter", waiting)))
    assert night.is_quiet()
    night.model.script = [the_rest()[0], ("fail", "limit")]
    world.write({"ci.done": ""})
    night.reaches("parked")
    night.model.failure, night.model.script = None, the_rest()
    until(lambda: not night.model.script, 180)
    night.is_done()
    return night.model.service.requests


def by_polling(world):
    night = Night(world, "claude-code", wake=False)
    world.cli("uninstall", "claude-code")
    night.model.marker = b"migrate"
    night.ended(night.start(THE_WORK, *[("shell", "ls ci.done")] * POLLS, ("fail", "limit")))
    night.command = ["claude", "-p", "go on", "--continue", "--allowedTools", "Bash"]
    for _ in range(RETRIES - 1):
        night.ended(night.start())
    night.model.failure = None
    night.ended(night.start(("shell", "echo whole > a")))
    assert (world.workspace / "a").read_text() == "whole\n"
    return night.model.service.requests


def night(world):
    sent = {}
    for way in (with_safepark, by_polling):
        with closing(World(world.folder / way.__name__)) as own:
            put_clients_on_the_path(own)
            sent[way] = [request.body.decode() for request in way(own) if request.body]
    what, beside = "a night with a six-hour wait and a usage limit", "polling and blind retries"
    ours, theirs = sent.values()
    yield Figure(what, len(ours), beside, len(theirs), "requests")
    yield Figure(what, sum(map(len, ours)), beside, sum(map(len, theirs)), "characters")
