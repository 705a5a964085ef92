"""What each event does to a run, beyond the move that `states.TRANSITIONS` gives it. Importing them registers them."""

from safepark.core.log.effects import authority, nights, parking, waiting, work
from safepark.core.log.effects.dispatch import take_effect

__all__ = ["authority", "nights", "parking", "take_effect", "waiting", "work"]
