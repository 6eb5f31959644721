"""The S3 client, which waits out an outage while work is under way."""

import asyncio
import functools
import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import botocore.exceptions
import s3fs

from .retry import retry_seconds

log = logging.getLogger(__name__)
CONNECT_SECONDS, READ_SECONDS, RETRYING_READ_SECONDS = 3, 10, 60
SECONDS_BETWEEN_NOTICES = 20
_BROKEN = (
    botocore.exceptions.ConnectionError,
    botocore.exceptions.HTTPClientError,
    botocore.exceptions.IncompleteReadError,
    aiohttp.ClientError,
    ConnectionError,
    TimeoutError,
)


@functools.lru_cache(maxsize=4)
def client(pid: int, variables: tuple[tuple[str, str], ...], is_retrying: bool) -> "RetryingS3":
    """One for each process and set of AWS variables. It never trusts an old listing."""
    config = {
        "connect_timeout": CONNECT_SECONDS,
        "read_timeout": RETRYING_READ_SECONDS if is_retrying else READ_SECONDS,
        "max_pool_connections": 32,
        "retries": {"mode": "standard", "total_max_attempts": 3},
    }
    return RetryingS3(use_listings_cache=False, skip_instance_cache=True, config_kwargs=config)


class RetryingS3(s3fs.S3FileSystem):
    retries = 1  # s3fs would multiply botocore's attempts by five
    _noticed_at = 0.0
    _is_down = False

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        return await self._until_answered(functools.partial(super()._call_s3, *arguments, **options))

    async def _cat_file(self, *arguments: Any, **options: Any) -> Any:
        """A connection may also break in the middle of a body."""
        return await self._until_answered(functools.partial(super()._cat_file, *arguments, **options))

    async def _until_answered(self, request: Callable[[], Awaitable[Any]]) -> Any:
        began, pause = time.monotonic(), 0.25
        while True:
            try:
                answer = await request()
            except Exception as error:
                if not (cause := _passing(error)) or time.monotonic() - began >= retry_seconds():
                    raise
                if time.monotonic() > self._noticed_at + SECONDS_BETWEEN_NOTICES:
                    self._noticed_at, self._is_down = time.monotonic(), True
                    log.warning("S3 %s. Waiting for it, for up to %g s.", cause, retry_seconds())
                await asyncio.sleep((pause := min(4, 2 * pause)) * random.uniform(0.5, 1))
            else:
                if self._is_down:
                    self._is_down = False
                    log.info("S3 answers again.")
                return answer


def _passing(error: Exception) -> str | None:
    """What is wrong, if it may mend by itself."""
    if isinstance(error, _BROKEN):
        return "does not answer"
    answer = getattr(error.__cause__, "response", None) or {}
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return f"answers {status}" if status in (408, 429, 500, 502, 503, 504) else None
