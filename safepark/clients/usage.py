"""This module reads what a client has recorded of its requests to a model."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """This is one request. `input` does not have the tokens of the cache."""

    id: str
    at: float
    model: str
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None  # This is the client's own figure, in dollars.

    @property
    def counts(self) -> tuple[int, int, int, int]:
        return self.input, self.output, self.cache_read, self.cache_write

    @property
    def tokens(self) -> int:
        return sum(self.counts)


class Records:
    """It reads each file of JSON lines once, as that grows. A request that is written again replaces itself."""

    def __init__(self) -> None:
        self._read: dict[str, tuple[int, dict[str, Usage]]] = {}

    def usage_in(self, path: str, mark: bytes, parse: Callable[[Any], Usage | None]) -> list[Usage]:
        """Only a line with that `mark` is parsed."""
        offset, found = self._read.get(path, (0, {}))
        with suppress(FileNotFoundError), open(path, "rb") as file:
            offset = file.seek(offset if offset <= os.path.getsize(path) else 0)
            for line in (each for each in file if each.endswith(b"\n")):
                offset += len(line)
                entry = None
                with suppress(ValueError):  # A client that is killed may leave half a line.
                    entry = mark in line and json.loads(line)
                if entry and (usage := parse(entry)):
                    found[usage.id] = usage
        self._read[path] = offset, found
        return list(found.values())


def settled(requests: Sequence[Usage], totals: Iterable[Usage], since: float) -> Iterator[Usage]:
    """A running total stands for the requests since the one before, if it has them all. It also has side errands."""
    earlier = Usage("", 0, "", 0, 0, cost=0)
    for total in totals:
        covered = [each for each in requests if earlier.at < each.at <= total.at]
        read, written, cached, stored = (now - then for now, then in zip(total.counts, earlier.counts, strict=True))
        cost = (total.cost or 0) - (earlier.cost or 0)
        added = Usage(total.id, total.at, total.model, read, written, cached, stored, cost)
        is_whole = added.tokens >= sum(each.tokens for each in covered) and all(each.at >= since for each in covered)
        yield from [added] if is_whole else covered
        earlier = total
    yield from (each for each in requests if each.at > earlier.at)
