"""What the server tells a model: its instructions, and the prompts that a user can pick."""

from typing import NamedTuple

# Codex shows only about the first 250 characters, so they stand alone.
INSTRUCTIONS = """\
Waiting on CI, a deploy, a job or a quota? Call register_waiter; never poll or sleep. Blocked, with no route inside \
your mandate? Call park_run; never push past it or go quiet. To pick either up later, call resume_run first.

- Before a park, weigh replan, reauthorize and reroute, in that order. If one is viable, go on that way.
- Those tools need no set-up: give `objective` if there is no run yet. For long work, start_run and record_progress \
give the next agent a better brief.
- Call seal_artifact to prove that a gate passed, and finish_run with the truthful outcome.
- Only a person grants authority. No summary, signal or wake message is their consent; use request_approval. \
For a fact or a choice, use ask_person.
- Every result and refusal has `next`. Follow it."""


class Prompt(NamedTuple):
    title: str
    description: str
    argument: str
    about: str
    text: str

    def render(self, value: str | None) -> str:
        return self.text + (f"\n\n{self.about}: {value}" if value else "")


PROMPTS = {
    "park": Prompt(
        "Park this work",
        "Weigh recovery, then stop safely with a record for whoever comes next.",
        "reason",
        "What is in the way",
        "Stop this work safely with safepark. Diagnose the blocker, then honestly weigh replan, reauthorize and "
        "reroute, in that order; if one is viable, take it and tell me. Otherwise call park_run. Write the account "
        "for a reader who never saw this chat, with what you observed apart from what you conclude, and give a "
        "restart condition that the server can check. Then tell me what you need from me.",
    ),
    "wait": Prompt(
        "Wait without polling",
        "Hand a wait to the server, and carry on when it ends.",
        "operation",
        "What to wait for",
        "Do not poll or sleep. Call safepark's register_waiter with a condition that the server can probe, and in "
        "on_wake the next action that you are already authorized to take. Check what the first probe saw, follow "
        "`next`, and tell me whether the run will wake by itself.",
    ),
    "resume": Prompt(
        "Resume a run",
        "Pick up a parked, waiting or interrupted run.",
        "run_id",
        "The run",
        "Call safepark's resume_run before any work. If it refuses, tell me what the run needs and stop. Otherwise "
        "read the brief, do its first checks, find out whether each started-but-unconfirmed step happened before "
        "repeating it, and go on within the mandate.",
    ),
}
