"""What a tool is, and how its arguments are read."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.text import name_some, printable
from safepark_tools.advice import advised
from safepark_tools.cleaning import Input, Tagger, bare_type, plain_json
from safepark_tools.unknown_arguments import meant, refuse_swallowed, set_unknown_aside

MAX_CALL_BYTES = 1 << 20
Result = dict[str, Any]
ArgumentsT = TypeVar("ArgumentsT", bound=Input)


@dataclass(frozen=True)
class Tool(Generic[ArgumentsT]):
    name: str
    title: str
    description: str
    arguments: type[ArgumentsT]
    run: Callable[[Engine, Caller, ArgumentsT], Awaitable[Mapping[str, Any]]]
    main: bool = False  # one of the four that suffice by themselves
    read_only: bool = False
    destructive: bool = False
    open_world: bool = False
    idempotent: bool = True
    may_ask: bool = False  # a person in the chat may be asked for what it lacks

    async def call(self, engine: Engine, caller: Caller, given: dict[str, Any]) -> Result:
        """A success or a refusal, as the contract shapes them."""
        try:
            _require_plain_and_small(given)
            taken, ignored = set_unknown_aside(self.arguments, given)
            result = dict(await self.run(engine, caller, _validated(self.arguments, taken, engine.keys.tag)))
        except (Refusal, OSError) as error:
            return advised(error).as_result()
        if ignored:
            names = name_some([printable(name[:60]) for name in ignored])
            result["next"] += f" Ignored, since {self.name} has no such argument: {names}."
        return result


def read_arguments(model: type[ArgumentsT], given: dict[str, Any], tag: Tagger | None = None) -> ArgumentsT:
    _require_plain_and_small(given)
    return _validated(model, given, tag)


def _require_plain_and_small(given: dict[str, Any]) -> None:
    try:
        size = len(plain_json(given))
    except ValueError as error:
        raise invalid("arguments", f"they are not plain JSON: {error}") from None
    if size > MAX_CALL_BYTES:
        raise Refusal(
            "too_large",
            f"The arguments take {size} bytes; a call may have {MAX_CALL_BYTES}. Nothing was stored.",
            "Call again with a summary, and name long output by its file (account.logs).",
        )


def _validated(model: type[ArgumentsT], given: dict[str, Any], tag: Tagger | None) -> ArgumentsT:
    refuse_swallowed(model, given)
    try:
        return model.model_validate(given, context=tag)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)
    too_large = all(each["type"] in ("too_long", "string_too_long") for each in errors)
    raise Refusal(
        "too_large" if too_large else "invalid_input",
        "; ".join(_describe(model, each) for each in errors[:8]) + ". Nothing was stored.",
        "Correct those arguments and call again.",
    )


def _describe(model: type[Input], error: ErrorDetails) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in error["loc"])[1:]
    if error["type"] == "extra_forbidden":
        holder = _model_at(model, error["loc"][:-1])
        close = meant(holder, str(error["loc"][-1]))
        if close:
            return f"{place}: unknown argument (did you mean {close}?)"
        return f"{place}: unknown argument (it takes {_fields(holder)})"
    if error["type"] == "model_type":
        return f"{place}: must be an object with {_fields(_model_at(model, error['loc']))}"
    if error["type"] == "missing":
        return f"{place}: required, and must not be empty"
    problem = error["msg"]
    return f"{place or 'arguments'}: {problem.removeprefix('Value error, ')}"


def _model_at(model: type[Input], location: Sequence[int | str]) -> type[Input]:
    kind: Any = model
    for part in location:
        kind = bare_type(get_args(kind)[0] if isinstance(part, int) else kind.model_fields[part].annotation)
    inner: type[Input] = kind
    return inner


def _fields(model: type[Input]) -> str:
    return name_some(list(model.model_fields), 12)
