"""safepark as programs meet it: MCP, the command line, client hooks and HTTP."""

import safepark  # noqa: F401 - it serves the import paths that have moved
