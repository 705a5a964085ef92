"""Commands that start containers, as the hooks and `safepark exec` see them.

A container that an engine's daemon starts has no tie to the process that asked for it. So it is known by a command
that names it, and that was running at that moment.
"""
