"""A session's tools over MCP. The `mcp` package is slow to load and large, so it waits for its first use."""

import asyncio
from importlib import import_module

from fastapi import Response

from app.web.calls import Reading, ThreadName, ToolUser
from app.web.routing import json_router

router = json_router("Control over memory")


@router.post("/mcp", response_class=Response)
async def serve_mcp(call: Reading, thread: ThreadName = None, user_id: ToolUser = None) -> Response:
    """The tools of `GET /api/tools`, over MCP's streamable HTTP."""
    await asyncio.to_thread(import_module, "app.mcp.service")
    from app.mcp.service import McpExchange

    return McpExchange(call, thread, user_id)
