"""Who may use a server, and how much. Free of PyTorch and FastAPI, so that a mistake is told at once."""

import hashlib
import os
import re
from dataclasses import dataclass

from ..errors import UserError

TOKEN = "FRAMELOOM_SERVE_TOKEN"
MIB = 2**20


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    frames: int
    pixels: int
    queue: int
    result_bytes: int = 4096 * MIB


@dataclass(frozen=True, kw_only=True)
class LimitFlags:
    queue: int = 8
    """Requests that may wait for each replica. More are answered with 503 at once."""
    max_upload_mb: float = 1024
    """The largest request, in MiB."""
    max_result_mb: float = Limits.result_bytes // MIB
    """The largest answer, in MiB."""
    max_frames: int = 20_000
    """The most frames that a request reads from a file, or makes."""
    max_pixels: int = 25_000_000
    """The largest picture or frame."""

    def limits(self) -> Limits:
        sizes = self.queue + 1, self.max_upload_mb, self.max_result_mb, self.max_frames, self.max_pixels
        if not all(0 < size < 2**40 for size in sizes):
            raise UserError("The limits must be above 0, and --queue at least 0.")
        upload, result = int(self.max_upload_mb * MIB), int(self.max_result_mb * MIB)
        return Limits(upload, self.max_frames, self.max_pixels, self.queue, result)


def digest(token: str) -> bytes:
    """A server keeps only this, so that a cluster's store and logs never hold the token."""
    return hashlib.sha256(token.encode()).digest()


def token_digest(*, required: bool) -> bytes | None:
    """The token comes from the environment, because other users can read a command's flags."""
    token, advice = os.environ.get(TOKEN, "").strip(), f"export {TOKEN}=$(openssl rand -hex 32)"
    if not token and required:
        raise UserError(f"A server that other machines can reach needs a token. Make one with: {advice}")
    if token and not re.fullmatch("[!-~]{16,}", token):
        raise UserError(f"{TOKEN} must be 16 or more ASCII characters without spaces. Make one with: {advice}")
    return digest(token) if token else None
