"""The S3 client, which waits out an outage while work is under way."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import botocore.exceptions
import s3fs

from .retry import Backoff, retry_seconds

CONNECT_SECONDS, READ_SECONDS, RETRYING_READ_SECONDS = 3, 10, 60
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
    """botocore's own retries count attempts, not seconds, are silent, and do not cover a body that breaks off.

    So this overrides two of s3fs's methods, and pyproject.toml caps its version. tests/faults/test_outages.py checks.
    """

    retries = 1  # s3fs would multiply botocore's attempts by five

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        return await self._until_answered(functools.partial(super()._call_s3, *arguments, **options))

    async def _cat_file(self, *arguments: Any, **options: Any) -> Any:
        return await self._until_answered(functools.partial(super()._cat_file, *arguments, **options))

    async def _until_answered(self, request: Callable[[], Awaitable[Any]]) -> Any:
        backoff = Backoff("S3", retry_seconds())
        while True:
            try:
                answer = await request()
            except Exception as error:
                if not (cause := _transient_cause(error)):
                    raise
                await asyncio.sleep(backoff.pause_after(error, f"S3 {cause}."))
            else:
                backoff.answered()
                return answer


def _transient_cause(error: Exception) -> str | None:
    """What is wrong, if it may mend by itself."""
    if isinstance(error, _BROKEN):
        return "does not answer"
    answer = getattr(error.__cause__, "response", None) or {}
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return f"answers {status}" if status in (408, 429, 500, 502, 503, 504) else None
