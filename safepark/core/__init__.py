"""These are the pure rules: what a run is, what can happen to it, and what follows.

Nothing here touches a disk or a clock.
"""
