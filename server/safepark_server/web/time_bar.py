"""A run's time as a bar."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from safepark.records.history import Span

_NARROWEST = 0.4  # so that a short stretch of work can be seen


class Piece(NamedTuple):
    spent: str
    start: float  # in hundredths of the bar
    width: float


class Axis(NamedTuple):
    began: datetime
    ended: datetime

    @staticmethod
    def around(spans: Sequence[Span], not_before: datetime | None = None) -> "Axis | None":
        spans = [each for each in spans if not_before is None or each.ended >= not_before]
        if not spans:
            return None
        began = min(each.began for each in spans)
        return Axis(max(began, not_before or began), max(each.ended for each in spans))

    def pieces(self, spans: Sequence[Span]) -> list[Piece]:
        """The widest first, so that the narrow ones are drawn over them."""
        pieces = set()
        for span in (each for each in spans if each.ended >= self.began):
            start = min(self._place(span.began), 100 - _NARROWEST)
            pieces.add(Piece(span.spent, round(start, 1), round(max(self._place(span.ended) - start, _NARROWEST), 1)))
        return sorted(pieces, key=lambda piece: (-piece.width, piece.start, piece.spent))

    def _place(self, moment: datetime) -> float:
        return max(
            0, 100 * (moment - self.began).total_seconds() / max((self.ended - self.began).total_seconds(), 0.001)
        )
