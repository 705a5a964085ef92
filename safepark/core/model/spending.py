"""These records hold what a run has spent, as its clients have recorded it."""

from collections.abc import Iterable

from safepark.core.model.record import Record
from safepark.text import name_some, within

COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
LIST_PRICE = "Under a subscription, that is the list price and not a bill."


class Spent(Record):
    input_tokens: int = 0  # The cache's are not among these.
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None  # It is known only if every model's price is.
    priced_usd: float = 0  # This is the cost of those that have one.
    unpriced: list[str] = []

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def as_a_sentence(self) -> str:
        return within("Spent: ", self.describe(), f". {LIST_PRICE * bool(self.priced_usd)}").strip()

    def describe(self) -> str:
        if not self.tokens:
            return ""
        cost = within("at least " * bool(self.unpriced), self.priced_usd and dollars(self.priced_usd), " for ")
        return f"{cost}{self.tokens:,} tokens{within(' (no price is known for ', name_some(self.unpriced), ')')}"


class Bill(Record):
    """This is what one conversation has spent for the run, with its sub-agents."""

    client: str
    transcript: str | None = None
    spent: Spent = Spent()


def total_of(parts: Iterable[Spent]) -> Spent:
    parts = list(parts)
    total = Spent.model_validate({name: sum(getattr(each, name) for each in parts) for name in COUNTS})
    total.priced_usd = round(sum(each.priced_usd for each in parts), 6)
    total.unpriced = sorted({model for each in parts for model in each.unpriced})
    total.cost_usd = total.priced_usd if total.tokens and not total.unpriced else None
    return total


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 else f"${amount:.6f}".rstrip("0")
