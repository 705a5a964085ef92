"""Time: an injectable clock, and instants and durations as people write them."""

import re
from datetime import UTC, datetime, timedelta

from safepark.errors import invalid

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_PART = rf"(\d{{1,9}}(?:\.\d+)?) *({'|'.join(sorted(_UNITS, key=len, reverse=True))}) *"
_TIME_OF_DAY = r"([01]?\d|2[0-3]):[0-5]\d"
_LONGEST = timedelta(days=3650)


class Clock:
    """Wall time. Schedules compare against it, so a suspend shows as one late check."""

    def now(self) -> datetime:
        return datetime.now(UTC)


def parse_duration(text: str, argument: str) -> timedelta | None:
    """`90m` or `1h 30m` as a duration; None if the text is something else."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))
    if seconds > _LONGEST.total_seconds():
        raise invalid(argument, "a duration may be ten years at most")
    return timedelta(seconds=seconds)


def parse_span(text: str, argument: str) -> timedelta:
    """A duration on the command line, where a bare number means seconds."""
    span = parse_duration(f"{text}s" if re.fullmatch(r"[\d.]+", text) else text, argument)
    if span is None:
        raise invalid(argument, f"{text[:80]!r} is not a duration such as 45, 90m or 7d")
    return span


def parse_moment(text: str, now: datetime, argument: str) -> datetime:
    """An instant with its zone, or a duration from now."""
    duration = parse_duration(text, argument)
    if duration is not None:
        return now + duration
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise invalid(
            argument, f"{text[:80]!r} is neither an instant (2030-01-31T09:00:00+01:00) nor a duration (90m)"
        ) from None
    if moment.tzinfo is None:
        raise invalid(argument, f"{text!r} has no time zone; add Z or an offset such as +01:00")
    if abs(moment - now) > _LONGEST * 10:
        raise invalid(argument, f"{text!r} is more than a century away")
    return moment.astimezone(UTC)


def parse_deadline(text: str, now: datetime, argument: str) -> datetime:
    """On the command line also seconds, or the next time that the local clock shows `07:00`."""
    if re.fullmatch(_TIME_OF_DAY, text):
        hour, minute = map(int, text.split(":"))
        today = datetime.fromtimestamp(now.timestamp()).replace(hour=hour, minute=minute, second=0, microsecond=0)
        return next(moment for days in (0, 1) if (moment := (today + timedelta(days)).astimezone(UTC)) > now)
    if re.fullmatch(r"[\d.]+", text):
        return now + parse_span(text, argument)
    if parse_duration(text, argument) is None and not re.match(r"\s*\d{4}", text):
        raise invalid(argument, f"{text[:80]!r} is no time of day (07:00), duration (8h) or instant with its zone")
    return parse_moment(text, now, argument)


def parse_since(text: str, now: datetime, argument: str) -> datetime:
    """A duration ago, the last time that the local clock showed `22:00`, or a date or instant, by default local."""
    text = text.strip().lower().removesuffix(" ago")
    local = datetime.fromtimestamp(now.timestamp())
    if text in ("today", "yesterday"):
        text = (local.date() - timedelta(days=text == "yesterday")).isoformat()
    if re.fullmatch(_TIME_OF_DAY, text):
        hour, minute = map(int, text.split(":"))
        today = local.replace(hour=hour, minute=minute, second=0, microsecond=0)
        return (today if today <= local else today - timedelta(days=1)).astimezone(UTC)
    if re.fullmatch(r"[\d.]+", text) or parse_duration(text, argument) is not None:
        return now - parse_span(text, argument)
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise invalid(argument, f"{text[:80]!r} is no duration (12h), time (22:00) or date (2030-01-31)") from None


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def spell(duration: timedelta) -> str:
    """A duration in its largest whole unit or two: `4h`, `1h 30m`, `12s`."""
    seconds = max(0, round(duration.total_seconds()))
    counts = {"d": seconds // 86400, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    parts = [f"{count}{unit}" for unit, count in counts.items() if count]
    return " ".join(parts[:2]) or "0s"
