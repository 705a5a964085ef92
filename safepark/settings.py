"""config.toml. It lives outside every workspace, so it speaks for the user and not for the agent."""

import difflib
import os
import re
import shlex
import tomllib
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from safepark.clock import parse_duration
from safepark.errors import Refusal
from safepark.remedies import Remedy

PROJECT_GATE = "tests"  # With no command, this gate is the project's own test command.


def _pattern(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("a pattern cannot be empty")
    return text


def _absolute(text: str) -> str:
    path = os.path.expanduser(text)
    if path.startswith("~"):
        raise ValueError(f"{text!r} names the home folder of no known user; your own is ~/")
    if not os.path.isabs(path):
        raise ValueError(f"{text!r} must be an absolute path")
    return os.path.realpath(path)


def _glob(pattern: str) -> str:
    if "{" in pattern:
        import bracex

        try:
            bracex.expand(pattern)
        except bracex.ExpansionLimitException:
            raise ValueError("its braces give too many alternatives") from None
    return pattern


def _relative(pattern: str) -> str:
    if not pattern.strip() or pattern.startswith(("/", "~", "!")) or ".." in pattern.split("/"):
        raise ValueError("must be a path or glob within the project, such as tests/**")
    return _glob(pattern)


def _readable(path: str) -> str:
    return _absolute(path) if path.startswith("~") or os.path.isabs(path) else _relative(path)


def _host(text: str) -> str:
    if "/" in text:
        raise ValueError("must be a host name such as api.github.com, with no scheme or path")
    return text.strip().lower()


def _expression(text: str) -> str:
    try:
        if re.search(text, ""):
            raise ValueError("would match any output")
    except (re.error, OverflowError) as error:
        raise ValueError(f"is no regular expression: {error}") from None
    return text


def _duration(value: object) -> timedelta:
    with suppress(Refusal):
        duration = parse_duration(str(value), "wait")
        if duration and duration <= timedelta(days=30):
            return duration
    raise ValueError('must be a duration such as "30m", of 30 days at most')


Argv = Annotated[list[str], Field(min_length=1)]
Seconds = Annotated[float, Field(ge=0, le=30 * 86400)]
Megabytes = Annotated[float, Field(ge=0, le=2**30)]
Sentence = Annotated[str, Field(pattern=r"\S")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]
Host = Annotated[str, AfterValidator(_host)]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]


_EMPTY_TABLE: Any = Field({}, validate_default=True)  # a default instance would build a second validator


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class GateSettings(_Table):
    command: Argv | None = None
    person: bool = False
    timeout_seconds: Seconds | None = None
    protect: list[Annotated[str, AfterValidator(_relative)]] = []
    junit: Annotated[str, AfterValidator(_relative)] | None = None
    hidden: Annotated[str, AfterValidator(_absolute)] | None = None
    network: bool = False
    readable: list[Annotated[str, AfterValidator(_readable)]] = []
    pass_env: list[Variable] = []
    sandbox: bool = True

    @model_validator(mode="after")
    def _one_authority(self) -> Self:
        if self.person and self.command:
            raise ValueError("takes either `command` or `person = true`")
        return self


class WakeSettings(_Table):
    command: Argv | None = None
    webhook: Url | None = None
    conversation: bool = False
    permissions: Literal["none", "same"] = "none"
    pass_env: list[Variable] = []
    max_per_run: int = Field(10, ge=0)
    retry_seconds: Seconds = 10
    timeout_seconds: Seconds = 6 * 3600
    work_seconds: Seconds = 12 * 3600


class LimitSettings(_Table):
    pattern: Annotated[str, AfterValidator(_expression)]
    wait: Annotated[timedelta, BeforeValidator(_duration)] = timedelta(minutes=30)


class NotifySettings(_Table):
    command: Argv | None = None
    webhook: Url | None = None
    urls: list[Annotated[str, Field(pattern=r"^\w+://\S*$")]] = []
    finishes: bool = False

    @property
    def is_on(self) -> bool:
        return bool(self.command or self.webhook or self.urls)


class HookSettings(_Table):
    hold: bool = True
    remind: bool = True
    presence: bool = True
    journal: bool = True
    idle_seconds: Seconds = 600


class HttpSettings(_Table):
    roots: list[Annotated[str, AfterValidator(_absolute)]] = []
    hosts: list[Host] = []
    public_url: Url | None = None
    session_hours: Annotated[float, Field(gt=0, le=24 * 365)] = 24


class ProjectSettings(_Table):
    """The keys that a project can have of its own."""

    mandate: list[Sentence] = []
    done_when: list[Sentence] = []
    gates: dict[str, GateSettings] = {}
    allow_commands: list[Annotated[str, AfterValidator(_pattern)]] = []
    allow_hosts: list[Host] = []
    allow_paths: list[Annotated[str, AfterValidator(_absolute)]] = []
    volatile: list[Annotated[str, AfterValidator(_glob)]] = []

    @field_validator("gates")
    @classmethod
    def _each_with_an_authority(cls, gates: dict[str, GateSettings]) -> dict[str, GateSettings]:
        for name, gate in gates.items():
            if not (gate.command or gate.person or name == PROJECT_GATE):
                raise ValueError(f"{name} needs either `command` or `person = true`")
        return gates


_Terms = TypeVar("_Terms", bound=ProjectSettings)


class Settings(ProjectSettings):
    quiet_seconds: Annotated[float, Field(ge=0, le=600)] = 2
    stop_grace_seconds: Annotated[float, Field(ge=0, le=600)] = 3
    process_backend: Literal["auto", "psutil"] = "auto"
    snapshot_file_mb: Megabytes = 32
    snapshot_total_mb: Megabytes = 2048
    credentials: dict[str, list[Host]] = {}
    github_api: Url = "https://api.github.com"
    github_cli: bool = False
    containers: bool = True
    gate_timeout_seconds: Seconds = 3600
    gate_reply_seconds: Seconds = 25
    linger_seconds: Seconds = 60
    restart_limit: int = Field(3, ge=1)
    elicitation: bool = True
    database_url: Annotated[str, Field(pattern=r"^postgres(ql)?://")] | None = None
    host: Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")] | None = None
    limits: list[LimitSettings] = []
    wake: WakeSettings = _EMPTY_TABLE
    notify: NotifySettings = _EMPTY_TABLE
    hooks: HookSettings = _EMPTY_TABLE
    http: HttpSettings = _EMPTY_TABLE
    projects: dict[str, ProjectSettings] = {}

    @field_validator("projects")
    @classmethod
    def _by_real_folder(cls, given: dict[str, ProjectSettings]) -> dict[str, ProjectSettings]:
        """Tables that name one folder in two ways, such as `/p` and `/p/`, are merged."""
        projects: dict[str, ProjectSettings] = {}
        for written, table in given.items():
            folder = _absolute(written)
            earlier = projects.get(folder)
            if earlier and (twice := earlier.gates.keys() & table.gates.keys()):
                raise ValueError(f"two tables for {folder} each have the gate {min(twice)}; keep one")
            projects[folder] = _with_added(earlier, table) if earlier else table
        return projects

    @property
    def protected(self) -> list[str]:
        """The patterns of all its gates."""
        return [pattern for gate in self.gates.values() for pattern in gate.protect]

    def for_folders(self, *folders: str | None, came_from: str | None = None) -> "Settings":
        """With what the projects that hold those folders add. Of two gates with one name, the inner one's stands.

        An agent that `came_from` another project keeps that one's terms and gates, and none of its grants.
        """
        settings = self
        for root in self.projects_holding(came_from):
            if root not in self.projects_holding(*folders):
                own = self.projects[root]
                terms = ProjectSettings(mandate=own.mandate, done_when=own.done_when, gates=own.gates)
                settings = _with_added(settings, terms)
        for root in self.projects_holding(*folders):
            settings = _with_added(settings, self.projects[root])
        return settings

    def projects_holding(self, *folders: str | None) -> list[str]:
        """Return the outermost first."""
        places = [Path(folder) for folder in folders if folder]
        return [root for root in sorted(self.projects, key=len) if any(each.is_relative_to(root) for each in places)]


def _with_added(outer: _Terms, inner: ProjectSettings) -> _Terms:
    return outer.model_copy(update={name: _joined(getattr(outer, name), value) for name, value in inner})


def _joined(outer: Any, inner: Any) -> Any:
    return outer | inner if isinstance(outer, dict) else [*outer, *inner]


class SettingsFile:
    """Reads the file again whenever it has changed, so that long-lived servers follow it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._version: tuple[int, int] | None = None
        self._settings: Settings | None = None

    def current(self) -> Settings:
        try:
            status = self.path.stat()
            version = (status.st_ctime_ns, status.st_size)
        except FileNotFoundError:
            version = None
        if self._settings is None or version != self._version:
            self._settings, self._version = (self._read() if version else Settings()), version
        return self._settings

    def _read(self) -> Settings:
        try:
            return Settings.model_validate(tomllib.loads(self.path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            problem = "; ".join(_describe(each["loc"], each["type"], each["msg"]) for each in error.errors())
        except UnicodeDecodeError:
            problem = "it is not UTF-8 text; save it as UTF-8"
        except (tomllib.TOMLDecodeError, OSError) as error:
            problem = str(error)
        raise Refusal("bad_settings", f"{self.path}: {problem}", Remedy("correct_the_settings"))


def _describe(location: tuple[int | str, ...], kind: str, message: str) -> str:
    key = ".".join(map(str, location))
    if kind != "extra_forbidden":
        return f"{key}: {message.removeprefix('Value error, ')}"
    if len(location) > 1 and location[-1] in Settings.model_fields:
        return f"{key}: unknown key; `{location[-1]}` belongs above the first [table]"
    tables: list[type[BaseModel]] = [*_Table.__subclasses__(), Settings]
    known = [name for table in tables for name in table.model_fields if name != location[-1]]
    close = difflib.get_close_matches(str(location[-1]), known, 1)
    return f"{key}: unknown key" + (f"; did you mean `{close[0]}`?" if close else "")
