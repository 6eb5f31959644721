"""The request log, and Prometheus metrics."""

import logging
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import one_line

log = logging.getLogger(__name__)
CLIENT_LEFT = 499
"""As nginx logs it."""
CRASHED = "The server failed on this request. Its log has the cause."
SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


class Metrics:
    """`replica` keeps the series of a cluster's processes apart. Prometheus ignores an empty label."""

    def __init__(self, replica: str, jobs: Callable[[], int], places: int) -> None:
        self.registry, self._replica = (registry := CollectorRegistry()), replica
        labels = ["replica"]
        self._requests = Counter("frameloom_requests", "POST requests", [*labels, "status"], registry=registry)
        self._seconds = Histogram(
            "frameloom_request_seconds", "Time of successful requests", labels, registry=registry, buckets=SECONDS
        ).labels(replica)
        self._frames = Counter("frameloom_frames", "Frames delivered", labels, registry=registry).labels(replica)
        gauge = Gauge("frameloom_jobs", "Requests in work or waiting", [*labels, "state"], registry=registry)
        gauge.labels(replica, "working").set_function(lambda: min(jobs(), places))
        gauge.labels(replica, "waiting").set_function(lambda: max(jobs() - places, 0))
        if not replica:  # its series take no label
            ProcessCollector(registry=registry)

    def count(self, status: int, seconds: float, frames: int) -> None:
        self._requests.labels(self._replica, status).inc()
        if status == 200:
            self._seconds.observe(seconds)
            self._frames.inc(frames)


class Monitor:
    """Logs no header and no query, since a client may put a secret in either.

    An answer may fill in `scope["outcome"]`: its `frames`, its `detail`, and a `status` that came after the headers.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        outcome = scope["outcome"] = {}
        began, status, is_whole, has_left = time.monotonic(), 0, False, False

        async def received() -> Message:
            nonlocal has_left
            message = await receive()
            has_left |= message["type"] == "http.disconnect" and not is_whole
            return message

        async def sent(message: Message) -> None:
            nonlocal status, is_whole
            status = message.get("status", status)
            is_whole = message["type"] == "http.response.body" and not (message.get("more_body") or has_left)
            await send(message)

        try:
            await self._app(scope, received, sent)
        except Exception:
            log_crash()
            if not status:
                await JSONResponse({"detail": CRASHED}, 500)(scope, receive, sent)
            outcome["status"], is_whole = 500, True
        finally:
            status = outcome.get("status", status) if is_whole else CLIENT_LEFT
            self._record(scope, status, time.monotonic() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        frames, detail = scope["outcome"].get("frames", 0), scope["outcome"].get("detail", "")
        if scope["method"] == "POST":
            self._metrics.count(status, seconds, frames)
        elif status == 200 and scope["path"] in ("/health", "/metrics"):  # asked every few seconds
            return
        now, client = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", (scope.get("client") or "-")[0]
        line = f"{now} {client} {scope['method']} {scope['path'][:100]} {status} {seconds:.2f} s"
        log.info("%s", one_line(f"{line} {f'{frames} frames' if frames else detail}".rstrip()))


def log_crash() -> None:
    """Line by line, because the command's log keeps each record to one."""
    for line in traceback.format_exc().splitlines():
        log.error("%s", line)
