"""What is turned away before it costs anything: strangers, and requests that are too large, too slow or too many."""

import asyncio
import hmac
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .allowance import MIB, digest

SILENT_SECONDS = 30
LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")
PUBLIC = ("/", "/page.css", "/page.js")
"""The page's files say nothing of the model. The page asks for the token."""


class Access:
    """With a token, only its bearer is served. Without, only programs on this machine and the server's own page."""

    def __init__(self, app: ASGIApp, token_digest: bytes | None) -> None:
        self._app, self._digest = app, token_digest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._turned_away(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send)

    def _turned_away(self, headers: Headers, path: str) -> JSONResponse | None:
        if self._digest:  # a browser never sends a bearer token by itself, so other sites gain nothing here
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if path in PUBLIC or (scheme.lower() == "bearer" and hmac.compare_digest(digest(token), self._digest)):
                return None
            if path == "/health":  # for probes
                return JSONResponse({"status": "ok"})
            detail = "Send the server's token, in the header `Authorization: Bearer TOKEN`."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # Any site that the user visits can post to loopback, or point its own name there.
        host = headers.get("host", "").lower()
        if not LOOPBACK.fullmatch(host):
            return JSONResponse({"detail": "Without a token, the Host must be localhost or a loopback address."}, 403)
        if headers.get("origin") not in (None, f"http://{host}"):
            return JSONResponse({"detail": "This server does not answer pages from another Origin."}, 403)
        return None


class Admission:
    """A client that stops sending or reading loses its place, so that it cannot hold it for ever."""

    def __init__(self, app: ASGIApp, max_bytes: int, max_requests: int) -> None:
        self._app, self._max_bytes, self._max_requests = app, max_bytes, max_requests
        self._inside = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        too_large = f"The upload is larger than this server's limit of {self._max_bytes / MIB:g} MiB."
        if int(Headers(scope=scope).get("content-length", 0)) > self._max_bytes:
            return await JSONResponse({"detail": too_large}, 413)(scope, receive, send)
        if self._inside >= self._max_requests:
            busy = "The server's queue is full. Try again shortly."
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
            return await self._app(scope, counted, lambda message: asyncio.wait_for(send(message), SILENT_SECONDS))
        except TimeoutError:
            return None
        finally:
            self._inside -= 1
