"""32 servers on one store: for a few rounds here, and for a minute under `make soak`."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ok, parking
from nursery import Nursery
from safepark.upkeep.audit import verify_log

SECONDS = 60 if "SAFEPARK_TEST_SOAK" in os.environ else 0


@pytest.mark.slow
def test_no_lock_error_reaches_a_client(either):
    nursery = Nursery(either)
    either.started("shared")
    give_up = time.monotonic() + SECONDS

    def work(number):
        run, rounds = {"run_id": f"r{number}"}, 0
        with nursery.fork("server") as server:
            ok(server.call("start_run", objective="x", workspace=str(either.user_home), **run))
            while rounds < 3 or time.monotonic() < give_up:
                ok(server.call("record_progress", run_id="shared", note=f"{number} {(rounds := rounds + 1)}"))
                ok(server.call("park_run", **parking(**run)))
                either.signal(run["run_id"])
                ok(server.call("resume_run", **run))
                ok(server.call("list_runs"))
        return rounds

    with ThreadPoolExecutor(32) as pool:
        rounds = sum(pool.map(work, range(32)))
    print(f"{rounds} rounds")
    assert either.run("shared").seq == 1 + rounds
    assert either.do(verify_log).problems == []
