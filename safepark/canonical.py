"""One spelling for a JSON value, and the digests and ids made from it."""

import hashlib
import json
from typing import Any

from pydantic_core import to_jsonable_python


def plain(value: Any) -> Any:
    """Models and instants as JSON values."""
    return to_jsonable_python(value, exclude_none=True)


def canonical(value: Any) -> str:
    return _ENCODER.encode(value)


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()


def derived_id(prefix: str, *parts: Any) -> str:
    """The same parts give the same id, which is what makes a re-sent call harmless."""
    return f"{prefix}-{fingerprint(*parts)[:12]}"


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=plain)
