"""The HTTP interface of one model: files in, video out."""

import asyncio
import json
import re
import shutil
import socket
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import torch
import uvicorn
from fastapi import FastAPI, Form, HTTPException, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.background import BackgroundTask
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import __version__
from ..errors import UserError
from ..media import limits
from ..models.contract import VideoModel
from ..models.task import Task
from .files import apply
from .options import chosen, offered

REFUSALS = {
    400: "A file or a value that the model cannot use",
    408: "The upload stood still",
    413: "Past a limit on bytes, frames or pixels",
    422: "A field is missing, unknown or of the wrong type",
    503: "The queue is full",
}
MEDIA_TYPES = {"mp4": "video/mp4", "mkv": "video/x-matroska", "gif": "image/gif", "npy": "application/octet-stream"}
MAX_FILES = 64
SILENT_SECONDS = 30


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    frames: int
    pixels: int
    queue: int


def make_app(name: str, replicas: Sequence[VideoModel], allowed: Limits, threads: int = 1) -> FastAPI:
    """Each copy of the model computes one request at a time. The caps hold for the whole process."""
    limits.caps = limits.Caps(allowed.pixels, allowed.frames)
    config = replicas[0].config
    kind, command = config.task, config.task.command
    # FastAPI's own documentation pages would load their scripts from the internet.
    app = FastAPI(title=name, version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(RequestLimits, max_bytes=allowed.upload_bytes, max_requests=len(replicas) * (1 + allowed.queue))
    app.add_exception_handler(RequestValidationError, _name_the_fields)
    threads = min(threads, config.max_threads or threads)
    workers = ThreadPoolExecutor(len(replicas), initializer=torch.set_num_threads, initargs=(threads,))
    idle = asyncio.Queue[VideoModel]()
    for replica in replicas:
        idle.put_nowait(replica)

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("page.html").read_bytes())

    @app.get("/health", summary="Whether the model is loaded, and the limits on a request")
    async def health() -> dict[str, Any]:
        about = {"model": name, "family": config.family, "endpoint": f"/{command}"}
        return {"status": "ok", **about, "limits": asdict(allowed)}

    def compute(model: VideoModel, form: Any, folder: Path) -> tuple[str, dict[str, Any]]:
        (task, encoding), output = chosen(kind, dict(form)), str(folder / f"result.{form.format}")
        return output, apply(task, config, lambda: model, save_uploads(kind, form, folder), output, encoding)

    async def answer(request: Request, form: Any) -> Response:
        scratch, model = tempfile.TemporaryDirectory(prefix="frameloom-"), await idle.get()
        try:
            if await request.is_disconnected():
                raise UserError("The client left while it waited.")
            output, facts = await asyncio.wrap_future(workers.submit(compute, model, form, Path(scratch.name)))
        except BaseException as error:
            scratch.cleanup()
            if not isinstance(error, UserError):
                raise
            raise HTTPException(
                413 if isinstance(error, limits.OverCap) else 400, _as_fields(error, scratch.name)
            ) from None
        finally:
            idle.put_nowait(model)
        headers = {"X-Frameloom-Result": json.dumps({key: value for key, value in facts.items() if key != "output"})}
        return FileResponse(output, 200, headers, MEDIA_TYPES[form.format], BackgroundTask(scratch.cleanup))

    answer.__annotations__["form"] = Annotated[form_of(kind), Form(media_type="multipart/form-data")]
    responses: dict[int | str, dict[str, Any]] = {code: {"description": text} for code, text in REFUSALS.items()}
    responses[200] = {"description": "The clip", "content": {media: {} for media in MEDIA_TYPES.values()}}
    summary = kind.summary()
    app.post(f"/{command}", summary=summary, operation_id=command, response_class=Response, responses=responses)(answer)
    return app


def listen(host: str, port: int) -> socket.socket:
    """Connections wait on it until `serve` answers them."""
    try:
        listener = socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0])
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Try another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's last bytes may wait 40 ms
    return listener


def serve(app: FastAPI, listener: socket.socket) -> None:
    """On SIGINT or SIGTERM it answers the requests that it has taken, and then raises that signal again."""
    config = uvicorn.Config(app, loop="asyncio", http="h11", log_level="error", timeout_graceful_shutdown=20)
    uvicorn.Server(config).run([listener])


def _as_fields(error: UserError, folder: str) -> str:
    """A command's message, with fields in place of flags and without the server's paths."""
    return re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), str(error).replace(f"{folder}/", ""))


async def _name_the_fields(request: Request, error: Any) -> JSONResponse:
    problems = (f"{'.'.join(map(str, one['loc'][1:])) or 'body'}: {one['msg']}." for one in error.errors()[:5])
    return JSONResponse({"detail": " ".join(problems)}, 422)


def form_of(task: type[Task]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for one in task.inputs:
        kind: Any = list[UploadFile] if one.many else UploadFile
        default: Any = None if one.optional else ...
        fields[one.name] = kind | None if one.optional else kind, pydantic.Field(default, description=one.help)
    for option in offered(task):
        default = list(option.plain_default) if option.is_list else option.plain_default
        fields[option.names[0]] = option.annotation(list), pydantic.Field(default, description=option.help)
    fields["format"] = Literal["mp4", "mkv", "gif", "npy"], pydantic.Field("mp4", description="Of the answer.")
    strict = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.create_model("Request", __config__=strict, **fields)


def save_uploads(task: type[Task], form: Any, folder: Path) -> dict[str, list[str]]:
    """Each is named after its field: a client's file name is never used as a path."""

    def saved(name: str, upload: UploadFile) -> str:
        ending = Path(upload.filename or "").suffix.lower()
        path = folder / (name + ending * (ending[1:].isalnum() and ending.isascii() and len(ending) < 8))
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        return str(path)

    files = {}
    for one in task.inputs:
        if isinstance(uploads := getattr(form, one.name), list):
            if len(uploads) > MAX_FILES:
                raise UserError(f"{one.name} takes at most {MAX_FILES} files.")
            files[one.name] = [saved(f"{one.name}-{number}", upload) for number, upload in enumerate(uploads, 1)]
        elif uploads is not None:
            files[one.name] = [saved(one.name, uploads)]
    return files


class RequestLimits:
    """Turns away uploads that are too large or too slow, and requests past the queue, before they cost anything."""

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
