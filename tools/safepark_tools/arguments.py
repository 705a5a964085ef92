"""Arguments that several tools share."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from safepark.canonical import fingerprint
from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.entry.locate import Target, locate, named
from safepark_tools.cleaning import Exact, Input, Text

_ACTION_CHARACTERS = 65_536
_ACTION_DEPTH = 32


def _depth(value: Any, level: int = 0) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if level > _ACTION_DEPTH or not isinstance(value, list):
        return level
    return max((_depth(each, level + 1) for each in value), default=level)


def _reviewable(action: dict[str, Any]) -> dict[str, Any]:
    if _depth(action) > _ACTION_DEPTH:
        raise PydanticCustomError("too_long", "an action nests 32 levels at most")
    if len(json.dumps(action, ensure_ascii=False, allow_nan=False).encode()) > _ACTION_CHARACTERS:
        raise PydanticCustomError("too_long", "an action has 64 KiB at most, since a person must read it")
    return action


Action = Annotated[dict[str, Any], AfterValidator(_reviewable)]


class Changing(Input):
    attempt: int | None = Field(None, ge=1)  # the server supplies it, and a refusal says when it must be given


class OnRun(Changing):
    run_id: str

    async def target(self, engine: Engine, caller: Caller) -> Target:
        return await named(engine, caller, self.run_id, self.attempt)


class OnAnyRun(Changing):
    run_id: str | None = Field(None, description="Default: yours, or the workspace's, or a new one.")
    objective: Text | None = Field(None, description="Needed if there is no run yet.")
    workspace: Exact | None = Field(None, description="Default: the project folder.")

    async def target(
        self, engine: Engine, caller: Caller, seal_objective: str | None = None, if_there_is_none: str | None = None
    ) -> Target:
        return await locate(
            engine,
            caller,
            self.run_id,
            self.attempt,
            objective=self.objective or seal_objective,
            workspace=self.workspace,
            call="" if self.run_id else fingerprint(self),
            only_for_seal=seal_objective is not None,
            default_objective=if_there_is_none,
        )
