import json
from typing import Any

from safepark.checks import web
from safepark.checks.kind import Context, Kind, target_of
from safepark.core.model.conditions import Condition, Observation, Pinned, Status
from safepark.errors import invalid

_ABSENT = object()


class Http(Kind):
    fields = (
        *("target", "token_env", "status", "failed_status", "needs_input_status"),
        *("field", "met", "failed", "needs_input"),
    )
    reading = (
        "GET. The listed statuses, then the listed values of `field`, give failed, needs_input or met; other values "
        "and 404 are pending. 429 waits. 5xx and network errors are retried, and ambiguous if they last, "
        "as are other 4xx and a missing field."
    )

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        if bool(spec.field) != bool(spec.met) or (not spec.field and (spec.failed or spec.needs_input)):
            raise invalid("field", "a JSON test needs both `field` and the values in `met`")
        url = target_of(spec, "a URL")
        await web.check_url(context, url, spec.token_env)
        return Pinned(spec=spec.model_copy(update={"target": url}))

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        credential = web.Credential.from_variable(pinned.spec.token_env)
        try:
            page = await web.get(context, pinned.target, credential, {"Accept": "application/json, */*"})
            seen = _read(pinned.spec, page, context)
        except web.NoPage as failure:
            return failure.observed
        return seen.model_copy(update={"not_before": web.retry_after(page, context.now) or seen.not_before})


def _read(spec: Condition, page: web.Page, context: Context) -> Observation:
    said = f"HTTP {page.status}"
    if page.status in (spec.failed_status or ()):
        return context.saw("failed", said)
    if page.status in (spec.needs_input_status or ()):
        return context.saw("needs_input", said)
    if page.status in (spec.status or range(200, 300)):
        if spec.field:
            return _read_field(spec, page.json(context), context)
        return context.saw("met", said)
    if page.status == 429:
        return web.rate_limited(context, None)
    if page.status >= 500 or page.status == 408:
        return context.could_not_look(said)
    return context.saw("pending" if page.status < 400 or page.status == 404 else "ambiguous", said)


def _read_field(spec: Condition, value: Any, context: Context) -> Observation:
    for key in (spec.field or "").removeprefix("$.").split("."):
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        elif value is not None:
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    if value is _ABSENT:
        return context.saw("ambiguous", f"the response has no field {spec.field}")
    text = value if isinstance(value, str) else json.dumps(value)
    tests: dict[Status, list[str] | None] = {"failed": spec.failed, "needs_input": spec.needs_input, "met": spec.met}
    status: Status = next((status for status, values in tests.items() if text in (values or ())), "pending")
    return context.saw(status, f"{spec.field} is {json.dumps(value)[:200]}")


KIND = Http()
