"""The MCP resources and prompts."""
