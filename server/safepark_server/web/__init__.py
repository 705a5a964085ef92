"""HTTP: MCP, the plain routes and the inbox."""
