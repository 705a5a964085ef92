"""Whether a recovery step says anything. The bar is low: it stops filler, and lets any short honest reason through."""

import re

from safepark.core.model.reports import Step

_FILLER_WORDS = """
a above again already an applicable apply are asdf available because before below blah cannot can t does done dummy
exhausted foo bar i idk is it n na nil no none nope not nothing null ok okay options placeholder possible reason
reauthorize replan reroute same see skip skipped step tbd test the this todo tried unknown viable yes
"""
_FILLER = frozenset(_FILLER_WORDS.split())


def gives_a_reason(step: Step) -> bool:
    words = re.findall(r"[^\W\d_]+", " ".join([step.reason, *step.considered, step.request or ""]).casefold())
    return any(len(set(word)) > 1 and word not in _FILLER for word in words)
