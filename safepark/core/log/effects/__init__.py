"""These functions say what each event does to a run, beyond its move in `states.TRANSITIONS`.

Importing their modules registers them with `take_effect`.
"""

from safepark.core.log.effects import authority, checkpoints, loop, night, parking, waiting
from safepark.core.log.effects.work import take_effect

__all__ = ["authority", "checkpoints", "loop", "night", "parking", "take_effect", "waiting"]
