"""safepark as programs meet it: MCP, the command line, client hooks and HTTP."""
