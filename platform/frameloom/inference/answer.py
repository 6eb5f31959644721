"""The answer to a POST. A job lives as long as its connection, so no replica needs to know another's."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from .form import MEDIA_TYPES
from .job import Job, Replicas

PROGRESS = "application/x-frameloom-progress"
"""Lines of JSON. The last one has a `status`, and if that is 200, the result's bytes follow."""
SECONDS_BETWEEN_LINES = 0.5
CHUNK_BYTES = 2**18


class Answer(Response):
    def __init__(self, job: Job, replicas: Replicas) -> None:
        super().__init__()
        self._job, self._replicas, self._media_type = job, replicas, MEDIA_TYPES[job.output.suffix[1:]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._with_progress if PROGRESS in Headers(scope=scope).get("accept", "") else self._plain
        work = asyncio.create_task(self._replicas.do(self._job))
        answering = asyncio.create_task(answer(work, scope, receive, send))
        leaving = asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
        finally:  # Ray Serve, and a server that is stopping, cancel this call instead
            for task in (work, answering, leaving):
                task.cancel()
            self._job.close()

    async def _plain(self, work: asyncio.Task[None], scope: Scope, receive: Receive, send: Send) -> None:
        await work
        scope["outcome"].update(self._job.failure or self._job.facts)
        if failure := self._job.failure:
            return await JSONResponse(failure, failure["status"])(scope, receive, send)
        size, facts = self._job.output.stat().st_size, json.dumps(self._job.facts)
        await _begin(send, {"Content-Type": self._media_type, "Content-Length": str(size), "X-Frameloom-Result": facts})
        return await self._send_file(send)

    async def _with_progress(self, work: asyncio.Task[None], scope: Scope, receive: Receive, send: Send) -> None:
        async def tell(line: Mapping[str, Any], *, more: bool = True) -> None:
            await _body(send, json.dumps(line).encode() + b"\n", more=more)

        job = self._job
        await _begin(send, {"Content-Type": PROGRESS, "X-Accel-Buffering": "no"})  # or nginx would hold lines back
        while True:  # even the quickest work has a line of progress
            await tell({"ahead": self._replicas.ahead_of(job), "done": job.done, "total": job.total})
            await asyncio.wait([work], timeout=SECONDS_BETWEEN_LINES)
            if work.done():
                break
        await work
        scope["outcome"].update(job.failure or job.facts)
        if job.failure:
            return await tell(job.failure, more=False)
        about = {"type": self._media_type, "bytes": job.output.stat().st_size, "source": job.source}
        await tell({"status": 200, **about, "result": job.facts, "notes": job.notes})
        return await self._send_file(send)

    async def _send_file(self, send: Send) -> None:
        """The last bytes end the answer. A client that has them all may hang up at once, and has not left early."""
        left = self._job.output.stat().st_size
        with self._job.output.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                left -= len(chunk)
                await _body(send, chunk, more=left > 0)


async def _begin(send: Send, headers: Mapping[str, str]) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": Headers(headers).raw})


async def _body(send: Send, data: bytes, *, more: bool) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": more})


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
