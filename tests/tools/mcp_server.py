"""An MCP server for the tests. With the argument "http" it prints its port, and otherwise it speaks stdio."""

import atexit
import gc
import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

atexit.register(gc.freeze)  # Or a third of its time goes on collecting modules as it exits.

server = MCPServer("test", log_level="CRITICAL")
cancelled = anyio.Event()


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refuse() -> str:
    raise ToolError("No such city.")


@server.tool()
def draw():
    return ["A chart.", Image(data=b"\x89PNG\r\n\x1a\n", format="png")]


@server.tool()
async def count(context: Context) -> str:
    for step in range(1, 4):
        await context.report_progress(step, 3, f"asked kim{step}@example.com")
    return "lee@example.com"


@server.tool()
async def hang(context: Context) -> str:
    try:
        await context.report_progress(0)
        await anyio.sleep_forever()
    finally:
        cancelled.set()


@server.tool()
async def await_cancellation() -> str:
    global cancelled
    await cancelled.wait()
    cancelled = anyio.Event()
    return "cancelled"


@server.tool()
def identify(context: Context) -> str:
    """Gives the server's process id, and the secret that it was given."""
    request = context.request_context.request
    return f"{os.getpid()} {request.headers['x-secret'] if request else os.environ['SECRET']}"


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
else:
    server.run()
