"""What HTTP probes cost the watcher, when they answer and when they hang."""

import os
import resource
import threading
import time

from benchmarks.measuring import Figure
from benchmarks.waiting import register
from harness import ok, until
from web_service import Service, certified


def start_watcher(world):
    world.cli("list")
    return until(lambda: world.processes("safepark.watcher"))[0]


def secure_service(world, keep_alive):
    tls, certificate = certified(world.folder)
    os.environ["SSL_CERT_FILE"] = world.env["SSL_CERT_FILE"] = certificate
    return Service(world.cleanup, tls, keep_alive)


def cost(world, what, service):
    register(world, 200, [{"kind": "http", "target": service.url}])
    watcher = start_watcher(world)
    time.sleep(5)
    cpu, requests = sum(watcher.cpu_times()[:2]), len(service.requests)
    time.sleep(20)
    each = (sum(watcher.cpu_times()[:2]) - cpu) * 1000 / (len(service.requests) - requests)
    yield Figure(f"CPU for {what}", each)


def http(world):
    yield from cost(world, "an HTTP check", Service(world.cleanup))


def https(world):
    yield from cost(world, "an HTTPS check", secure_service(world, keep_alive=True))


def handshake(world):
    yield from cost(
        world, "an HTTPS check whose server closes each connection", secure_service(world, keep_alive=False)
    )


def hanging(world):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    service = Service(world.cleanup)
    register(world, 1000, [{"kind": "http", "target": service.url}])
    service.pages["/"] = lambda _: threading.Event().wait()
    timers = [f"timer{number}" for number in range(60)]
    for number, run_id in enumerate(timers):  # through the start of the probes, two time-outs and their retries
        timer = {"kind": "time", "target": f"{3 + number // 2}s"}
        ok(world.started(run_id, False).call("register_waiter", operation="t", condition=timer, on_wake="go on"))
    asked = len(service.requests)
    start_watcher(world)
    until(lambda: time.sleep(1) or world.run(timers[-1]).wake)
    assert len(service.requests) - asked >= 1000
    late = [(run.wake.at - run.fired_waiters[0].condition.at).total_seconds() for run in map(world.run, timers)]
    yield Figure("the latest of 60 wakes, with 1,000 probes hanging", max(late), unit="s")
