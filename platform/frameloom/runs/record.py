"""What a name stands for in storage, so that the same command resumes and a different one is refused."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from ..config import storage_root
from ..datasets.dataset import Dataset, open_dataset
from ..datasets.manifest import split_version, versions
from ..errors import UserError
from ..storage.files import absolute_url, read_if_there
from ..storage.lease import Lease, leased
from ..storage.retry import retrying
from ..storage.watch import watching

log = logging.getLogger(__name__)
FORMAT = 1


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    """By dotted name: all that must stay the same, the dataset's version among it."""
    dataset_url: str
    run_id: str | None = None
    progress: dict[str, Any] = field(default_factory=dict)


def folder_of(kind: str, name: str, storage: str | None) -> str:
    """`kind` is `runs` or `sweeps`."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise UserError(f"The name {name!r} must be up to 100 letters, digits, dots, hyphens and underscores.")
    return f"{absolute_url(storage or storage_root())}/{kind}/{name}"


@contextlib.contextmanager
def working_on(folder: str, dataset: Dataset) -> Iterator[Lease]:
    """Takes the folder's lease, and from then on waits for storage that is away."""
    with leased(folder, "Wait for it, or use another --name.") as lease, retrying(), watching(dataset.url, folder):
        yield lease


def read_record(folder: str) -> Record | None:
    if (data := read_if_there(f"{folder}/record.json")) is None:
        return None
    try:
        stored = json.loads(data)
    except ValueError:
        raise UserError(f"{folder}/record.json is damaged. Use another --name to start again.") from None
    if (found := stored.pop("format")) > FORMAT:
        raise UserError(f"{folder} has run format {found}; this Frameloom reads up to {FORMAT}.")
    return Record(**stored)


def write_record(lease: Lease, record: Record) -> None:
    lease.write(f"{lease.url}/record.json", json.dumps({"format": FORMAT, **asdict(record)}, indent=1).encode())


def version_in_use(asked: Dataset, data: str, record: Record) -> Dataset:
    """A run stays on the version that it began with, unless `data` names another one outright."""
    began_with = record.settings["dataset"]
    if asked.version == began_with or split_version(data)[1] or began_with not in versions(asked.url):
        return asked
    log.info("Staying on dataset version %s. Use another --name to train on the latest.", began_with)
    return open_dataset(f"{asked.url}@{began_with}")
