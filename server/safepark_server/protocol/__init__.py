"""The MCP server, assembled from the tools and resources."""
