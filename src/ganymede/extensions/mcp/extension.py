from ganymede.config import require_mcp
from ganymede.http.context import Context
from ganymede.http.extension import Extension


def check() -> None:
    require_mcp()


def build(context: Context) -> Extension:
    from ganymede.extensions.mcp.endpoint import McpEndpoint

    tools = McpEndpoint(lambda: context.url)
    return Extension("mcp", [tools.route], tools.live)
