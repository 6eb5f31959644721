"""The record of what `data erase` and `data prune` have removed from a dataset.

Nothing is deleted until it is listed here, and a listed name is never given to a file or a version again. So a request
to delete, however late it arrives, cannot hit anything that is in use.
"""

import functools
import hashlib
import json
from dataclasses import dataclass, field
from typing import Literal

from ..errors import UserError
from ..storage.files import read_if_there
from ..storage.lease import Lease

REMOVED = "REMOVED"


def token(text: str) -> str:
    """Stands for an erased video's name or digest, so that the record holds neither."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def nameless(name: str, digest: str) -> tuple[str, str]:
    """How a version knows a source that has left. It does not hold that video, so erasing it leaves the version be."""
    return ("", token(name + digest)) if name else (name, digest)


@dataclass(frozen=True)
class Removals:
    erased: dict[str, list[str]] = field(default_factory=dict)
    """For each name that was erased, the digests that it had; all as tokens."""
    replaced: dict[str, str | None] = field(default_factory=dict)
    """For each version that held an erased video, the same without it; None if nothing was left."""
    pruned: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    unfinished: Literal["erase", "prune", ""] = ""
    """The command that may still have something to delete."""

    @functools.cached_property
    def versions(self) -> set[str]:
        return {*self.replaced, *self.pruned}

    @functools.cached_property
    def digests(self) -> set[str]:
        return {digest for digests in self.erased.values() for digest in digests}

    def covers(self, name: str, digest: str = "") -> bool:
        return bool(self.erased) and (token(name) in self.erased or token(digest) in self.digests)

    def successor(self, version: str | None) -> str | None:
        """What stands for a version now, which may be itself."""
        while version is not None and version in self.replaced:
            version = self.replaced[version]
        return None if version in self.pruned else version

    def why_gone(self, url: str, version: str) -> str:
        """Empty unless it was removed."""
        if version in self.replaced:
            rest = f" The rest of it is {url}@{successor}." if (successor := self.successor(version)) else ""
            return f"{url}@{version} held a video that `frameloom data erase` has removed, so it is gone.{rest}"
        return f"{url}@{version} was dropped by `frameloom data prune`." if version in self.pruned else ""


def read_removals(url: str) -> Removals:
    if (data := read_if_there(f"{url}/{REMOVED}")) is None:
        return Removals()
    try:
        fields = json.loads(data)
        return Removals(**{name: fields[name] for name in Removals.__dataclass_fields__})
    except (ValueError, TypeError, KeyError):
        raise UserError(f"{url}/{REMOVED} is damaged. Restore it: it keeps erased videos from coming back.") from None


def write_removals(lease: Lease, removals: Removals) -> None:
    fields = {name: getattr(removals, name) for name in Removals.__dataclass_fields__}
    lease.write(f"{lease.url}/{REMOVED}", json.dumps(fields, indent=1).encode())
