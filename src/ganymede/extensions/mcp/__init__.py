"""MCP tools. They are clients of the HTTP API, so an agent can do only what the token can."""
