from safepark.checks.kind import Context, Kind
from safepark.checks.permits import permit_command
from safepark.core.model.conditions import Condition, Observation, Pinned, Status
from safepark.errors import invalid
from safepark.host.processes.commands import run_bounded
from safepark.text import masked_arguments, within


class Command(Kind):
    fields = ("argv", "pending_codes", "failed_codes")
    reading = (
        "The command is run in the workspace, for 15 s at most. Exit 0 is met, `failed_codes` are failed and "
        "`pending_codes` (default 1) are pending. Any other code, or a failure to start, is ambiguous."
    )

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        if not spec.argv:
            raise invalid("argv", "a command condition needs the command as a list of arguments")
        if masked_arguments(spec.argv) != spec.argv:
            raise invalid("argv", "it holds a credential, which would be stored; let the command read it from a file")
        await permit_command(context.engine, context.run, spec.argv, "probe")
        return Pinned(spec=spec)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        spec = pinned.spec
        assert spec.argv is not None
        await permit_command(context.engine, context.run, spec.argv, "probe")
        ended = await run_bounded(
            spec.argv, context.run.workspace or context.engine.home, 15, env=context.engine.workspace_environment
        )
        if ended.code is None:
            return context.saw("ambiguous", f"the command {ended.problem}")
        read_as: dict[int, Status] = {
            **dict.fromkeys(spec.pending_codes or [1], "pending"),
            **dict.fromkeys(spec.failed_codes or [], "failed"),
            0: "met",
        }
        output = ended.output.strip()[-400:]
        return context.saw(read_as.get(ended.code, "ambiguous"), f"exit {ended.code}" + within(": ", output))


KIND = Command()
