import asyncio

from safepark.checks.kind import Context, Kind, target_of
from safepark.checks.permits import permit_host
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.core.rules.kinds import host_and_port, is_loopback
from safepark.errors import invalid


class Port(Kind):
    fields = ("target", "until")
    reading = "A TCP connection is tried and closed. Accepted means open; refused means closed."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        host, port = host_and_port(target_of(spec, "host:port"))
        if spec.until not in (None, "open", "closed"):
            raise invalid("until", "a port condition takes open or closed")
        await permit_host(context.engine, context.run, host, port)
        return Pinned(spec=spec)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        host, port = host_and_port(pinned.target)
        await permit_host(context.engine, context.run, host, port)
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), 5)
            writer.close()
            state = "open"
        except (OSError, UnicodeError) as error:
            # `localhost` has two addresses, and their refusals come as one plain OSError.
            if not isinstance(error, ConnectionRefusedError) and (
                isinstance(error, TimeoutError) or not is_loopback(host)
            ):
                return context.could_not_look(f"{pinned.target}: {str(error) or 'no answer'}")
            state = "closed"
        return context.saw(
            "met" if state == (pinned.spec.until or "open") else "pending", f"{pinned.target} is {state}"
        )


KIND = Port()
