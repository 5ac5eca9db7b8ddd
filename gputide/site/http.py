"""Serves the control plane's apps."""

import socket

import uvicorn
from starlette.types import ASGIApp


async def serve(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        # Longer than httpx keeps an idle connection, so that we never close one under a request.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    await uvicorn.Server(config).serve([listener])
