"""A run's checkpoints: one safetensors file each, named after its step and its checksum."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import UserError
from ..storage.files import list_folder, read_if_there
from ..storage.lease import Lease
from .timeline import Event

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
KEEP = 3
_NAME = re.compile(r"step-(\d+)-([0-9a-f]{16})\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Mapping[str, "Tensor"]
    events: list[Event]
    """All the run's metrics so far, in case it died, or MLflow was away, before they were logged."""


class Checkpoints:
    """Anyone may read them. Saving takes the lease."""

    def __init__(self, url: str, lease: Lease | None = None) -> None:
        self.url, self._lease = url, lease
        self._damaged: set[str] = set()

    def newest_step(self) -> int:
        """0 if there is none. Reads no checkpoint, and needs no PyTorch."""
        return max((step for step, _, _ in self._files()), default=0)

    def save(self, checkpoint: Checkpoint) -> None:
        """Deletes only older ones: those that were found damaged, and those beyond the newest few."""
        import safetensors.torch

        from ..models.weights import portable

        described = {"format": FORMAT, "events": [(event.step, event.metrics) for event in checkpoint.events]}
        data = safetensors.torch.save(portable(checkpoint.state), {"frameloom": json.dumps(described)})
        assert self._lease, "saving takes the lease"
        self._lease.write(url := f"{self.url}/step-{checkpoint.step:09d}-{_checksum(data)}.safetensors", data)
        self._damaged.discard(url)  # a step that is trained again may give the same name
        older = [path for step, _, path in self._files() if step < checkpoint.step]
        kept = [path for path in older if path not in self._damaged][: KEEP - 1]
        for path in older:
            if path not in kept and not self._lease.remove(path):
                break

    def load(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest one that is whole."""
        import safetensors.torch

        files = self._files()
        for step, checksum, path in files:
            data = read_if_there(path) or b""
            if _checksum(data) != checksum:
                self._damaged.add(path)
                warn(f"The checkpoint of step {step} is damaged, and is passed over: {path}")
                continue
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            described = json.loads(header["__metadata__"]["frameloom"])
            if described["format"] > FORMAT:
                raise UserError(f"{path} has checkpoint format {described['format']}; this Frameloom reads {FORMAT}.")
            events = [Event(at, metrics, is_replay=True) for at, metrics in described["events"]]
            return Checkpoint(step, safetensors.torch.load(data), events)
        if files:
            raise UserError(f"Every checkpoint in {self.url} is damaged. Use another --name to start again.")
        return None

    def _files(self) -> list[tuple[int, str, str]]:
        """Step, checksum and path, newest first."""
        found = filter(None, map(_NAME.fullmatch, list_folder(self.url)))
        return sorted(((int(name[1]), name[2], f"{self.url}/{name[0]}") for name in found), reverse=True)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
