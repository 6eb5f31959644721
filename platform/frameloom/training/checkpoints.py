"""A run's checkpoints: one safetensors file each, named after its step and its checksum."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError
from ..storage import PARTIAL, explained, is_local, open_url, write_whole
from .events import Event

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
KEEP = 3
_NAME = re.compile(r"step-(\d+)-([0-9a-f]{16})\.safetensors$")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Mapping[str, "Tensor"]
    events: list[Event]
    """All the run's metrics so far, in case it died, or MLflow was away, before they were logged."""


class Checkpoints:
    def __init__(self, url: str) -> None:
        self.url = url
        self._fs, self._folder = open_url(url)

    def newest_step(self) -> int:
        """0 if there is none. Reads no checkpoint, and needs no PyTorch."""
        return max((step for step, _, _ in self._files()), default=0)

    def save(self, checkpoint: Checkpoint) -> None:
        import safetensors.torch

        from ..models.store import portable

        described = {"format": FORMAT, "events": [(event.step, event.metrics) for event in checkpoint.events]}
        data = safetensors.torch.save(portable(checkpoint.state), {"frameloom": json.dumps(described)})
        path = f"{self._folder}/step-{checkpoint.step:09d}-{_checksum(data)}.safetensors"
        with explained(self.url):
            write_whole(self._fs, path, data)
            # Files at this step or beyond are damaged ones that the run fell back from.
            others = [(step, other) for step, _, other in self._files() if other != path]
            kept = [other for step, other in others if step < checkpoint.step][: KEEP - 1]
            for _, other in others:
                if other not in kept:
                    self._fs.rm_file(other)
            if is_local(self.url):  # what a killed run was writing
                for partial in Path(self._folder).glob(f".*{PARTIAL}"):
                    partial.unlink(missing_ok=True)

    def load(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest one that is whole."""
        import safetensors.torch

        files = self._files()
        for step, checksum, path in files:
            with explained(self.url):
                data = self._fs.cat_file(path)
            if _checksum(data) != checksum:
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
        with explained(self.url):
            paths = self._fs.find(self._folder, maxdepth=1)
        return sorted(((int(m[1]), m[2], path) for path in paths if (m := _NAME.search(path))), reverse=True)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
