"""The HTTP interface of one model: files in, video out. uvicorn and Ray Serve both run this application."""

import socket
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import prometheus_client
import uvicorn
from fastapi import FastAPI, Form, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response

from .. import __version__
from ..errors import UserError
from ..media import limits
from ..models.contract import VideoModel
from .allowance import Limits
from .answer import PROGRESS, Answer
from .form import MEDIA_TYPES, complaint, form_of, page_uses, worded
from .gate import PUBLIC, Access, Admission
from .job import Job, Replicas
from .monitor import Metrics, Monitor

REFUSALS = {
    400: "A file or a value that the model cannot use",
    401: "The token is missing or wrong",
    403: "A foreign Host or Origin",
    408: "The upload stood still",
    413: "Past a limit on bytes, frames or pixels",
    422: "A field is missing, unknown or of the wrong type",
    503: "The queue is full",
}
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_POLICY = "default-src 'self'; img-src blob: data:; media-src blob: data:; frame-ancestors 'none'"


def make_app(
    name: str,
    models: Sequence[VideoModel],
    allowed: Limits,
    threads: int = 1,
    token_digest: bytes | None = None,
    replica: str = "",
) -> FastAPI:
    """`models` are copies of one. The caps hold for the whole process. `replica` names this one among a cluster's."""
    limits.caps = limits.Caps(allowed.pixels, allowed.frames)
    config = models[0].config
    kind, command = config.task, config.task.command
    replicas = Replicas(models, min(threads, config.max_threads or threads))
    metrics = Metrics(replica, lambda: len(replicas.jobs), len(models))
    # FastAPI's own documentation pages would load their scripts from the internet.
    app = FastAPI(title=name, version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Admission, max_bytes=allowed.upload_bytes, max_requests=len(models) * (1 + allowed.queue))
    app.add_middleware(Access, token_digest=token_digest)
    app.add_middleware(Monitor, metrics=metrics)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(UserError, _refuse)
    for path in PUBLIC:
        app.add_route(path, _page_file(path[1:] or "page.html"), ["GET"], include_in_schema=False)

    @app.get("/page.json", include_in_schema=False)
    async def page() -> dict[str, Any]:
        return {"model": name, "command": command, "limits": asdict(allowed), "uses": page_uses(config)}

    @app.get("/health", summary="Whether the model is loaded, and the limits on a request")
    async def health() -> dict[str, Any]:
        about = {"model": name, "family": config.family, "endpoint": f"/{command}"}
        return {"status": "ok", **about, "limits": asdict(allowed)}

    @app.get("/metrics", summary="Metrics for Prometheus", response_class=Response)
    async def exposition() -> Response:
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def answer(form: Any) -> Response:
        return Answer(Job(config, form, allowed), replicas)

    answer.__annotations__["form"] = Annotated[form_of(kind), Form(media_type="multipart/form-data")]
    responses: dict[int | str, dict[str, Any]] = {code: {"description": text} for code, text in REFUSALS.items()}
    responses[200] = {"description": "The clip", "content": {media: {} for media in (*MEDIA_TYPES.values(), PROGRESS)}}
    summary = kind.summary()
    app.post(f"/{command}", summary=summary, operation_id=command, response_class=Response, responses=responses)(answer)
    return app


def serve(app: FastAPI, listener: socket.socket) -> None:
    """On SIGINT or SIGTERM it gives the requests that it has taken 20 s, and then raises that signal again."""
    config = uvicorn.Config(app, loop="asyncio", http="h11", ws="none", log_level="error", timeout_graceful_shutdown=20)
    uvicorn.Server(config).run([listener])


def _page_file(name: str) -> Any:
    file = Path(__file__).with_name("page") / name
    headers = {"Content-Security-Policy": PAGE_POLICY, "Cache-Control": "no-cache"}
    return lambda request: Response(file.read_bytes(), 200, headers, PAGE_TYPES[file.suffix])


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        refusal: dict[str, Any] = {"status": 422, **worded(" ".join(map(complaint, error.errors()[:5])))}
    else:
        refusal = {"status": 400, **worded(str(error))}
    request.scope["outcome"].update(refusal)
    return JSONResponse(refusal, refusal["status"])
