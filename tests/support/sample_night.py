"""This is a night of five separate runs, each of which ends in another way."""

import os
import sys
from datetime import timedelta
from pathlib import Path

from harness import DECISION, PERSON, RECOVERY, ok, parking
from safepark.control.decide import answer_question

SOURCE = "def total(lines, tax=0.19):\n    return sum(round(cents * (1 + tax)) for cents in lines)\n"
ROUNDED = "def total(lines, tax=0.19):\n    return round(sum(lines) * (1 + tax))\n"
TEST = "from invoice import total\n\n\ndef test_{}():\n    assert total({}) == {}\n"
PROJECT = {
    "invoice.py": SOURCE,
    "tests/test_empty.py": TEST.format("no_lines", [], 0),
    "tests/test_total.py": TEST.format("small_lines", [2, 2, 2], 7),
}


class Job:
    def __init__(self, world, began, run_id, repository, objective):
        self.world, self.id, self.folder = world, run_id, world.folder / run_id / repository
        self.agent = world.agent()
        self.folder.mkdir(parents=True)
        world.commit(PROJECT, self.folder), world.git("checkout", "-b", f"agent/{run_id}", cwd=self.folder)
        self.at(began).call("start_run", objective=objective, workspace=str(self.folder))

    def at(self, hours_ago):
        self.world.clock.shift = -timedelta(hours=hours_ago)
        return self

    def call(self, tool, **arguments):
        return ok(self.agent.call(tool, run_id=self.id, **arguments))

    def commit(self, subject, files):
        self.world.write(files, self.folder), self.world.git("add", "-A", cwd=self.folder)
        self.world.git("commit", "-m", subject, cwd=self.folder)

    def gate(self):
        return self.agent.call("seal_artifact", run_id=self.id, path=".", gate="tests")


def proven_after_a_wait(world):
    job = Job(world, 9, "tax-rounding", "billing", "Round tax once for each invoice")
    asked = job.at(8).call(
        "ask_person", question="Round half up, or half to even?", choices=["half up", "half to even"]
    )
    job.call("register_waiter", operation="the answer", condition=DECISION, on_wake="go on")
    job.at(7.5), world.do(answer_question, asked["request_id"], "half up", PERSON)
    job.call("resume_run"), job.at(7).gate()
    job.commit("Round the total, not each line", {"invoice.py": ROUNDED, "uv.lock": "pin\n" * 900})
    job.at(6).call("park_run", **parking())
    job.at(3), world.signal(job.id), job.call("resume_run")
    job.commit("Test the rounding", {"tests/test_rounding.py": TEST.format("odd_lines", [3, 3], 7)})
    ok(job.at(2).gate())
    job.call("finish_run", outcome="succeeded", summary="Tax is now rounded once, on the total. All tests pass.")


def live_a_night(world):
    world.configure(gate_reply_seconds=600)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{world.env['PATH']}"
    proven_after_a_wait(world)

    job = Job(world, 8.5, "retry-webhooks", "gateway", "Retry failed webhooks with backoff")
    job.commit("Retry webhooks", {"retry.py": "TRIES = 5\n", "tests/test_empty.py": ""}), job.at(5.5).gate()
    job.at(5).call("finish_run", outcome="succeeded", summary="Added the retries. All tests pass.")

    job = Job(world, 8, "node-24", "storefront", "Move the build to Node 24")
    job.at(6.6).gate()
    job.at(6.5).call("finish_run", outcome="failed", summary="The image library has no build for Node 24.")

    job = Job(world, 7, "orders-index", "billing", "Add the missing index on orders")
    job.commit("Index orders by customer", {"migrations/0042.sql": "CREATE INDEX ON orders (customer_id);\n"})
    action = {"command": "./migrate production 0042"}
    job.at(5).call("request_approval", question="Run the migration on production?", action=action, expires="9h")
    job.call("park_run", **parking(DECISION, recovery=RECOVERY))

    job = Job(world, 6, "search-ci", "storefront", "Speed up product search")
    job.commit("Cache the facets", {"search.py": "CACHE = {}\n"})
    job.at(1.5).call(
        "register_waiter",
        operation="the nightly load test",
        condition={"kind": "signal", "target": "load"},
        on_wake="go on",
    )
    job.at(0)
