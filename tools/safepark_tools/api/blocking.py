"""safepark for a Python program without an event loop."""

import functools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from safepark_tools.api.asynchronous import Folder, Safepark

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def _blocking(
    method: Callable[Concatenate[Safepark, _P], Awaitable[_Result]],
) -> Callable[Concatenate["BlockingSafepark", _P], _Result]:
    @functools.wraps(method)
    def call(self: "BlockingSafepark", /, *arguments: _P.args, **options: _P.kwargs) -> _Result:
        running = self._portal.start_task_soon(functools.partial(method, self._twin, *arguments, **options))
        try:
            return running.result()
        finally:
            running.cancel()  # after Ctrl-C, or closing would wait for it

    return call


class BlockingSafepark:
    """`Safepark`, with methods that block. Its event loop runs in a thread of its own."""

    def __init__(self, portal: BlockingPortal, twin: Safepark) -> None:
        self._portal = portal
        self._twin = twin

    @classmethod
    @contextmanager
    def open(cls, home: Folder | None = None, workspace: Folder | None = None) -> Iterator["BlockingSafepark"]:
        """`home` defaults to SAFEPARK_HOME or ~/.safepark, and `workspace`, for new runs, to the working directory."""
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Safepark.open(home, workspace)) as twin,
        ):
            yield cls(portal, twin)

    park_run = _blocking(Safepark.park_run)
    register_waiter = _blocking(Safepark.register_waiter)
    seal_artifact = _blocking(Safepark.seal_artifact)
    resume_run = _blocking(Safepark.resume_run)
    start_run = _blocking(Safepark.start_run)
    record_progress = _blocking(Safepark.record_progress)
    evaluate_recovery = _blocking(Safepark.evaluate_recovery)
    request_approval = _blocking(Safepark.request_approval)
    claim_action = _blocking(Safepark.claim_action)
    freeze_instrument = _blocking(Safepark.freeze_instrument)
    verify_seal = _blocking(Safepark.verify_seal)
    wait_for_run = _blocking(Safepark.wait_for_run)
    cancel_waiter = _blocking(Safepark.cancel_waiter)
    finish_run = _blocking(Safepark.finish_run)
    list_runs = _blocking(Safepark.list_runs)
    ask_person = _blocking(Safepark.ask_person)
    withdraw_request = _blocking(Safepark.withdraw_request)
    runs = _blocking(Safepark.runs)
    show = _blocking(Safepark.show)
    signal = _blocking(Safepark.signal)
    wait = _blocking(Safepark.wait)
