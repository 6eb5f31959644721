"""The HTTP interface of one model: files in, video out."""

import asyncio
import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
from fastapi import FastAPI, Form, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.background import BackgroundTask

from .. import __version__
from ..errors import UserError
from ..media import limits
from ..models.contract import VideoModel
from .files import apply
from .form import MEDIA_TYPES, form_of, save_uploads
from .options import chosen
from .request_limits import Door

REFUSALS = {
    400: "A file or a value that the model cannot use",
    408: "The upload stood still",
    413: "Past a limit on bytes, frames or pixels",
    422: "A field is missing, unknown or of the wrong type",
    503: "The queue is full",
}


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    frames: int
    pixels: int
    queue: int


def make_app(name: str, model: VideoModel, allowed: Limits, threads: int = 1) -> FastAPI:
    """It caps the whole process's reading and writing, and computes one request at a time."""
    limits.caps = limits.Caps(allowed.pixels, allowed.frames)
    kind, command = model.config.task, model.config.task.command
    # FastAPI's own documentation pages would load their scripts from the internet.
    app = FastAPI(title=name, version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Door, max_bytes=allowed.upload_bytes, max_requests=1 + allowed.queue)
    app.add_exception_handler(RequestValidationError, _name_the_fields)
    threads = min(threads, model.config.max_threads or threads)
    worker, turn = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,)), asyncio.Lock()

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("page.html").read_bytes())

    @app.get("/health", summary="Whether the model is loaded, and the limits on a request")
    async def health() -> dict[str, Any]:
        about = {"model": name, "family": model.config.family, "endpoint": f"/{command}"}
        return {"status": "ok", **about, "limits": asdict(allowed)}

    def compute(form: Any, folder: Path) -> tuple[str, dict[str, Any]]:
        (task, encoding), output = chosen(kind, dict(form)), str(folder / f"result.{form.format}")
        return output, apply(task, model.config, lambda: model, save_uploads(kind, form, folder), output, encoding)

    async def answer(request: Request, form: Any) -> Response:
        scratch = tempfile.TemporaryDirectory(prefix="frameloom-")
        try:
            async with turn:
                if await request.is_disconnected():
                    raise UserError("The client left while it waited.")
                output, facts = await asyncio.wrap_future(worker.submit(compute, form, Path(scratch.name)))
        except BaseException as error:
            scratch.cleanup()
            if not isinstance(error, UserError):
                raise
            raise HTTPException(
                413 if isinstance(error, limits.OverCap) else 400, _as_fields(error, scratch.name)
            ) from None
        headers = {"X-Frameloom-Result": json.dumps({key: value for key, value in facts.items() if key != "output"})}
        return FileResponse(output, 200, headers, MEDIA_TYPES[form.format], BackgroundTask(scratch.cleanup))

    answer.__annotations__["form"] = Annotated[form_of(kind), Form(media_type="multipart/form-data")]
    responses: dict[int | str, dict[str, Any]] = {code: {"description": text} for code, text in REFUSALS.items()}
    responses[200] = {"description": "The clip", "content": {media: {} for media in MEDIA_TYPES.values()}}
    summary = kind.summary()
    app.post(f"/{command}", summary=summary, operation_id=command, response_class=Response, responses=responses)(answer)
    return app


def _as_fields(error: UserError, folder: str) -> str:
    """A command's message, with fields in place of flags and without the server's paths."""
    return re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), str(error).replace(f"{folder}/", ""))


async def _name_the_fields(request: Request, error: Any) -> JSONResponse:
    problems = (f"{'.'.join(map(str, one['loc'][1:])) or 'body'}: {one['msg']}." for one in error.errors()[:5])
    return JSONResponse({"detail": " ".join(problems)}, 422)
