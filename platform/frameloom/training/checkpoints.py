"""A run's checkpoints: one safetensors file each, named after its step and its checksum."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..errors import UserError
from ..models.spec import Objective
from ..storage.files import list_folder, read_if_there
from ..storage.lease import Lease
from .timeline import Event

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
KEEP = 3
NAME = re.compile(r"step-(\d+)-([0-9a-f]{16})\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Mapping[str, "Tensor"]
    events: list[Event]
    """All the run's metrics so far, in case it died, or MLflow was away, before they were logged."""


class _File(NamedTuple):
    step: int
    checksum: str
    url: str
    size: int


def scores_of(events: Iterable[Event], objective: Objective) -> dict[int, float]:
    """By step."""
    return {event.step: event.validation[objective.metric] for event in events if objective.metric in event.validation}


def best_step(events: Iterable[Event], objective: Objective, among: Collection[int] | None = None) -> int | None:
    """A tie goes to the later step: a stage that leaves the score as it was has trained something else."""
    sign = 1 if objective.higher_is_better else -1
    ranks = [(sign * score, at) for at, score in scores_of(events, objective).items() if among is None or at in among]
    return max(ranks)[1] if ranks else None


class Checkpoints:
    """Anyone may read them, also while they are being replaced. Saving takes the lease.

    Nothing marks the best one. It follows from the metrics in the newest, so no kill can leave the two at odds.
    """

    def __init__(self, url: str, lease: Lease | None = None) -> None:
        self.url, self._lease = url, lease
        self._damaged: set[str] = set()

    def steps(self) -> list[int]:
        """Newest first. Reads no checkpoint, and needs no PyTorch."""
        return [file.step for file in self._files()]

    def newest_step(self) -> int:
        """0 if there is none."""
        return max(self.steps(), default=0)

    def save(self, checkpoint: Checkpoint, objective: Objective | None = None) -> None:
        """Deletes only older ones: those that were found damaged, and all but the newest few and the best."""
        import safetensors.torch

        from ..models.weights import portable

        described = {"format": FORMAT, "events": [(event.step, event.metrics) for event in checkpoint.events]}
        data = safetensors.torch.save(portable(checkpoint.state), {"frameloom": json.dumps(described)})
        assert self._lease, "saving takes the lease"
        self._lease.write(url := f"{self.url}/step-{checkpoint.step:09d}-{_checksum(data)}.safetensors", data)
        self._damaged.discard(url)  # a step that is trained again may give the same name
        older = [file for file in self._files() if file.step < checkpoint.step]
        whole = [file for file in older if file.url not in self._damaged]
        best = objective and best_step(checkpoint.events, objective, {checkpoint.step, *(one.step for one in whole)})
        kept = whole[: KEEP - 1] + [file for file in whole if file.step == best]
        for file in older:
            if file not in kept and not self._lease.remove(file.url):
                break

    def load(
        self, warn: Callable[[str], None], *, best_by: Objective | None = None, step: int | None = None
    ) -> Checkpoint | None:
        """Of those that are whole: the newest, the best, or that of `step`. None if there is no such one."""
        import safetensors.torch

        while True:
            listed = self._files()
            whole = [file for file in listed if file.url not in self._damaged]
            if listed and not whole:
                raise UserError(f"Every checkpoint in {self.url} is damaged. Use another --name to start again.")
            wanted = best_step(self.events(), best_by, {file.step for file in whole}) or 0 if best_by else step
            if not (file := next((file for file in whole if wanted in (None, file.step)), None)):
                return None
            data = read_if_there(file.url)
            if data is None and file not in self._files():
                continue  # the run has replaced it since
            if data is not None and _checksum(data) == file.checksum:
                return Checkpoint(file.step, safetensors.torch.load(data), _events(file.url, data))
            self._damaged.add(file.url)
            warn(f"The checkpoint of step {file.step} is damaged, and is passed over: {file.url}")

    def events(self) -> list[Event]:
        """The newest one's. Reads only its header, which no checksum covers, and needs no PyTorch."""
        while True:
            listed = self._files()
            for file in (file for file in listed if file.size):  # S3 refuses any range of an empty object
                length = int.from_bytes(read_if_there(file.url, 8) or b"", "little")
                header = read_if_there(file.url, min(8 + length, file.size))
                if header is None and self._files() != listed:
                    break
                with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError):  # it is damaged
                    return _events(file.url, header or b"")
            else:
                return []

    def _files(self) -> list[_File]:
        """Newest first."""
        found = filter(None, map(NAME.fullmatch, sizes := list_folder(self.url)))
        files = [_File(int(name[1]), name[2], f"{self.url}/{name[0]}", sizes[name[0]]) for name in found]
        return sorted(files, reverse=True)


def _events(url: str, data: bytes) -> list[Event]:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    described = json.loads(header["__metadata__"]["frameloom"])
    if described["format"] > FORMAT:
        raise UserError(f"{url} has checkpoint format {described['format']}; this Frameloom reads {FORMAT}.")
    return [Event(at, metrics, is_replay=True) for at, metrics in described["events"]]


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
