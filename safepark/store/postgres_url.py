"""Reading `database_url` as libpq would, for a driver that sends the options it does not know to the server."""

import os
import re
import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from safepark.errors import Refusal
from safepark.remedies import Remedy

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_HOSTS = re.compile(rf"{_HOST}(?:,{_HOST})*")
# safepark has its own time limits, and these change nothing else.
_WITHOUT_EFFECT = re.compile(
    r"keepalives\w*|tcp_user_timeout|fallback_application_name|load_balance_hosts|sslcompression|sslsni"
    r"|client_encoding|pgbouncer"
)
_ONLY_IF_OPTIONAL = ("channel_binding", "gssencmode")
_UNSUPPORTED = ("hostaddr", "require_auth", "requirepeer", "replication", "sslcertmode")
_CONNECT_SECONDS = 10
_LAST_PORT = 65535


@dataclass(frozen=True)
class Address:
    shown: str  # with no secret
    for_libpq: str  # with every option, but no password
    password: str | None
    arguments: dict[str, Any]  # for asyncpg
    names_a_schema: bool


def read_url(url: str) -> Address:
    user, password, rest = _split(url.partition("://")[2])
    place, _, query = rest.partition("?")
    hosts = place.partition("/")[0]
    if not _HOSTS.fullmatch(hosts) or any(int(port) > _LAST_PORT for port in re.findall(r":(\d+)(?:,|$)", hosts)):
        raise _unusable("its host and port cannot be read")
    options = dict(parse_qsl(query.replace("+", "%2B")))
    password = options.pop("password", password)
    base = f"postgresql://{quote(user, safe='') + '@' if user else ''}{place}"
    arguments = _arguments(kept := dict(options))
    arguments |= {"dsn": f"{base}?{urlencode(kept, quote_via=quote)}", "password": password}
    return Address(
        shown=base,
        for_libpq=f"{base}?{urlencode(options, quote_via=quote)}".rstrip("?"),
        password=password,
        arguments=arguments,
        names_a_schema="search_path" in options or "search_path" in options.get("options", ""),
    )


def _split(text: str) -> tuple[str, str | None, str]:
    """The user, the password and the rest. A password is often pasted in as it is, with a `/` or an `@`."""
    before_the_query, _, query = text.partition("?")
    # An `@` in the query is no separator, if what stands before that is a whole address.
    hosts = before_the_query.rpartition("@")[2].partition("/")[0]
    has_query = bool(_HOSTS.fullmatch(hosts) and re.match(r"[a-z_]{4,}=", query))
    credentials, _, rest = (before_the_query if has_query else text).rpartition("@")
    user, has_password, password = credentials.partition(":")
    return unquote(user), unquote(password) if has_password else None, f"{rest}?{query}" if has_query else rest


def _arguments(options: dict[str, str]) -> dict[str, Any]:
    """Takes out of `options` all that the driver would not understand."""
    for name in list(options):
        if name in _UNSUPPORTED:
            raise _unusable(f"safepark's driver does not support the option {name}")
        if name in _ONLY_IF_OPTIONAL and options[name] == "require":
            raise _unusable(f"safepark's driver cannot do {name}=require; leave it out, and use sslmode=verify-full")
        if name in _ONLY_IF_OPTIONAL or _WITHOUT_EFFECT.fullmatch(name):
            del options[name]
    seconds = options.pop("connect_timeout", "0")
    if not (seconds.isascii() and seconds.isdecimal()):
        raise _unusable("connect_timeout must be a whole number of seconds")
    return {"timeout": int(seconds) or _CONNECT_SECONDS, **_certificates(options)}


def _certificates(options: dict[str, str]) -> dict[str, Any]:
    arguments = {}
    if options.get("sslrootcert") == "system":
        del options["sslrootcert"]
        arguments["ssl"] = ssl.create_default_context()
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in options and not os.path.isfile(options[name]):
            raise _unusable(f"{name} names {options[name]}, which is no file")
    return arguments


def _unusable(problem: str) -> Refusal:
    return Refusal("bad_settings", f"database_url: {problem}.", Remedy("correct_the_settings"))
