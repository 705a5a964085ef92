"""Making arguments clean, as models really send them. This happens once, on the way in, and never on replay."""

import json
import re
import shlex
from collections.abc import Callable
from functools import cache, partial
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, ValidationInfo, model_validator
from pydantic.fields import FieldInfo

from safepark.core.model.record import Record
from safepark.text import mask

MAX_ITEMS = 1000
_NOTHING = (None, "", "null")

Tagger = Callable[[str], str]


def _sentence(text: str) -> str:
    text = text.strip()
    if not text:
        raise ValueError("must not be blank")
    return mask(text)


def _label(text: str, info: ValidationInfo) -> str:
    """Two labels that differ only in what is masked stay two, by a tag that gives nothing away."""
    masked = _sentence(text)
    tag: Tagger | None = info.context
    if masked == text.strip() or tag is None:
        return masked
    return f"{masked} #{tag(' '.join(text.split()))}"


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


Text = Annotated[str, AfterValidator(_sentence)]
Texts = Annotated[list[Text], Field(max_length=MAX_ITEMS)]
Label = Annotated[str, AfterValidator(_label)]  # text that something is later known by
Labels = Annotated[list[Label], Field(max_length=MAX_ITEMS)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300), AfterValidator(_no_nul)]
Exact = Annotated[str, StringConstraints(min_length=1, max_length=4096), AfterValidator(_no_nul)]
Argv = Annotated[list[Annotated[str, AfterValidator(_no_nul)]], Field(min_length=1, max_length=MAX_ITEMS)]


class Input(Record):
    """Arguments as models really send them, made clean before they are validated."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: Any) -> Any:
        given = _decoded(given)
        if not isinstance(given, dict):
            return cls.from_scalar(given)
        fields, cleaners = cls.model_fields, _cleaners(cls)
        meant = {}
        for name, value in given.items():
            if name in fields and _stands_for_nothing(value, fields[name]):
                continue
            if name in cleaners:
                value = cleaners[name](value)
            meant[name] = value
        return meant

    def __eq__(self, other: object) -> bool:
        """A clean input stands for the stored value that has the same fields."""
        return isinstance(other, Record) and vars(self) == vars(other)

    @classmethod
    def from_scalar(cls, given: Any) -> Any:
        """The object that a bare value stands for, where a model has a short form."""
        return given


def _stands_for_nothing(value: Any, field: FieldInfo) -> bool:
    """Some models must fill every field, and have their own ways to say that one does not apply."""
    if field.is_required():
        return value in (None, "")
    if value in _NOTHING:
        return True
    if value in (0, "0"):
        return any(getattr(limit, "ge", 0) > 0 or getattr(limit, "gt", -1) >= 0 for limit in field.metadata)
    if value == []:
        return Argv in get_args(field.annotation)
    return value == {} and is_input(bare_type(field.annotation))


def is_input(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Input)


def _decoded(value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip()[:1] in ("{", "[")):
        return value
    try:
        decoded = json.loads(value)
    except (ValueError, RecursionError):
        return value
    try:
        plain_json(decoded)
    except ValueError as error:
        raise ValueError(f"it is not plain JSON: {error}") from None
    return decoded


def plain_json(value: Any) -> bytes:
    """Raises ValueError for what Python's JSON takes and the store does not: NaN, and half a surrogate pair."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise ValueError("it nests too deep") from None


def _as_list(value: Any) -> Any:
    decoded = _decoded(value)
    if isinstance(decoded, list):
        return decoded
    return [value]


def _as_objects(value: Any) -> Any:
    return [each for each in _as_list(value) if each not in _NOTHING and each != {}]


def _as_argv(value: Any) -> Any:
    """A command in one string is split into words. No shell will run it, so one that needs a shell is refused."""
    decoded = _decoded(value)
    if not isinstance(decoded, str):
        return decoded
    words = shlex.split(decoded)
    if {"&&", "||", "|", ";", ">", ">>", "<", "2>&1"} & set(words):
        raise ValueError("a command is a list of arguments and runs without a shell, so it cannot chain or redirect")
    return words


def _as_choice(choices: tuple[str, ...], value: Any) -> Any:
    if not isinstance(value, str) or value in choices:
        return value
    choice = re.sub(r"[\s_-]+", "_", value.strip().lower())
    return re.sub(r"^re_(?=plan|authori|route)", "re", choice).replace("authorise", "authorize")


def bare_type(annotation: Any) -> Any:
    """A field's type without its constraints and its `| None`."""
    while get_origin(annotation) in (Union, UnionType, Annotated):
        annotation = get_args(annotation)[0]
    return annotation


@cache
def _cleaners(model: type[Input]) -> dict[str, Any]:
    cleaners: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        origin = get_origin(bare_type(field.annotation))
        if origin is Literal:
            cleaners[name] = partial(_as_choice, get_args(bare_type(field.annotation)))
        elif origin is dict:
            cleaners[name] = _decoded
        elif origin is list and is_input(get_args(bare_type(field.annotation))[0]):
            cleaners[name] = _as_objects
        elif origin is list:
            cleaners[name] = _as_argv if name in ("argv", "command") else _as_list
    return cleaners
