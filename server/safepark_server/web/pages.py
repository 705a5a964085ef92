"""Turning templates into pages, in which every text stays text."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from safepark.clock import stamp
from safepark.records import night, report_text, words
from safepark.records.history import last_lines
from safepark.text import counted, printable
from safepark_server.web.prefix import root_of
from safepark_server.web.principals import is_known, principal_of

_INSTANT = re.compile(r"(?<![\w/=])(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")
_OWN_TERMS = re.compile(
    r"(?<![\w/.-])(?:not_(?:proven|clean|applicable)|safe_stop|timed_out|needs_input|allowed_pattern|approved_command)(?![\w/(])"
)


def _visible(value: Any) -> Any:
    """Beyond escaping HTML: characters that would hide or reorder text are spelled out."""
    if type(value) is str:
        return printable(" ".join(value.split()))
    return value


def _code(text: str) -> Markup:
    return escape(printable(text.expandtabs(4)))


def _written(text: str) -> Markup:
    """A person's or an agent's words, with their lines as they wrote them."""
    return Markup("<br>").join(map(_code, text.strip().replace("\r\n", "\n").split("\n")))


def _time(moment: datetime | str, style: str = "at") -> Markup:
    """The page's script puts it in the reader's zone: `at` a time, or `near` to now."""
    instant = moment if isinstance(moment, str) else stamp(moment)
    return Markup('<time class="{}" datetime="{}">{}</time>').format(style, instant, instant)


def _plainly(line: str) -> Markup:
    """A line of the record, with plain words and the reader's times."""
    pieces = _INSTANT.split(_OWN_TERMS.sub(lambda found: found[0].replace("_", " "), _visible(line)))
    return Markup().join(_time(piece) if number % 2 else piece for number, piece in enumerate(pieces))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "code": _code,
    "written": _written,
    "time": _time,
    "plainly": _plainly,
    "counted": counted,
    "last_lines": last_lines,
}
_TEMPLATES.globals |= {"told": report_text, "words": words, "nights": night}


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    who = principal_of(request).token.name if is_known(request) else None
    return HTMLResponse(_TEMPLATES.get_template(template).render(**values, who=who, root=root_of(request)), status)


async def form_of(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


def number_in(request: Request, name: str) -> int | None:
    given = request.query_params.get(name, "")
    return int(given) if given.isascii() and given.isdecimal() and len(given) < 8 else None
