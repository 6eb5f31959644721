"""What is turned away before it costs anything: uploads that are too large or too slow, and requests past the queue."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SILENT_SECONDS = 30


class Door:
    def __init__(self, app: ASGIApp, max_bytes: int, max_requests: int) -> None:
        self._app, self._max_bytes, self._max_requests = app, max_bytes, max_requests
        self._inside = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        too_large = f"The upload is larger than this server's limit of {self._max_bytes / 2**20:g} MiB."
        if int(Headers(scope=scope).get("content-length", 0)) > self._max_bytes:
            return await JSONResponse({"detail": too_large}, 413)(scope, receive, send)
        if self._inside >= self._max_requests:
            busy = f"The server is busy with {self._inside} requests. Try again shortly."
            return await JSONResponse({"detail": busy}, 503, {"Retry-After": "1"})(scope, receive, send)
        received, is_whole = 0, False

        async def counted() -> Message:
            nonlocal received, is_whole
            try:
                message = await asyncio.wait_for(receive(), None if is_whole else SILENT_SECONDS)
            except TimeoutError:
                raise HTTPException(408, f"The upload stood still for {SILENT_SECONDS} s.") from None
            received, is_whole = received + len(message.get("body", b"")), not message.get("more_body")
            if received > self._max_bytes:  # a chunked upload states no length
                raise HTTPException(413, too_large)
            return message

        self._inside += 1
        try:
            return await self._app(scope, counted, send)
        finally:
            self._inside -= 1
