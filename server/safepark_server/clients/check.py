"""One line of `safepark doctor`."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    status: Literal["ok", "note", "FAULT"]
    subject: str
    detail: str
    remedy: str = ""
