"""A run's or a sweep's folder: the record that lets the same command resume, and holding it while work goes on."""

import contextlib
import json
import logging
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from ..config import storage_root
from ..datasets.dataset import Dataset, open_dataset
from ..datasets.manifest import split_version, versions
from ..datasets.removals import read_removals
from ..errors import Stopped, UserError
from ..evaluation.lineage import Seen
from ..fields import nest
from ..models.catalog import config_of
from ..models.spec import TrainConfig
from ..storage.files import absolute_url, is_local, open_url, read_if_there
from ..storage.lease import Lease, LeaseLost, leased
from ..storage.retry import retrying

log = logging.getLogger(__name__)
FORMAT = 1
RECORD = "record.json"
DELETED = {"format": FORMAT, "deleted": True}
"""Takes the place of the record as the first step of deleting."""
LEFT_OVER = "Use another --name, or `frameloom runs delete`."
SECONDS_BETWEEN_PROBES, SLOW_SECONDS = 3, 1.5


@dataclass(frozen=True)
class RunRecord:
    settings: dict[str, Any]
    """By dotted name: all that must stay the same, the dataset's version among it."""
    dataset_url: str
    run_id: str | None = None
    progress: dict[str, Any] = field(default_factory=dict)
    """A sweep's `trials`; the `holder` of the lease that wrote it; and, once that ends, its `state` and any `cause`."""

    def config(self) -> TrainConfig:
        """For a sweep, that of its first trial."""
        others = ("family", "dataset", "init_from", "search")
        return config_of(self.settings["family"], {k: v for k, v in nest(self.settings).items() if k not in others})


class Damaged(UserError):
    """A file was read, and is not what Frameloom wrote."""


@dataclass(frozen=True)
class BaseRecord:
    """The model that a run or a sweep started from. It is kept at the start, since it may be gone by the end."""

    model: str
    seen: list[Seen]


@dataclass(frozen=True)
class Origin:
    """What a run learns from. It is kept at the start, so that a checkpoint's lineage needs no dataset or MLflow."""

    tags: dict[str, str]
    seen: list[Seen]
    left_out: dict[str, Any]

    def after(self, base: BaseRecord) -> "Origin":
        return Origin(self.tags | {"base": base.model}, self.seen + base.seen, self.left_out)


def folder_of(kind: str, name: str, storage: str | None) -> str:
    """`kind` is `runs` or `sweeps`."""
    check_name(name)
    return f"{absolute_url(storage or storage_root())}/{kind}/{name}"


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise UserError(f"The name {name!r} must be up to 100 letters, digits, dots, hyphens and underscores.")


@contextlib.contextmanager
def working_on(folder: str, dataset: Dataset) -> Iterator[Lease]:
    """Takes the folder's lease, and from then on waits for storage that is away."""
    done = threading.Event()
    with leased(folder, "Wait for it, or use another --name.") as lease, retrying():
        if remote := next((url for url in (dataset.url, folder) if not is_local(url)), None):
            threading.Thread(target=_watch, args=(remote, done), daemon=True).start()
        try:
            yield lease
        except Exception as error:
            with contextlib.suppress(UserError, LeaseLost), retrying(0):  # the first error is the one to tell
                if not isinstance(error, Stopped):
                    _note_failure(lease, error)
            raise
        else:
            if (record := read_record(folder)) and record.progress.get("state") != "finished":
                write_record(lease, record, state="finished")
        finally:
            done.set()


def _note_failure(lease: Lease, error: Exception) -> None:
    """Unless the command was refused before it wrote the record, which leaves the run as it was."""
    if (record := read_record(lease.url)) and record.progress.get("holder") == lease.token:
        write_record(lease, record, state="failed", cause=str(error).partition("\n")[0] or type(error).__name__)


def read_record(folder: str) -> RunRecord | None:
    if (stored := _read_json(f"{folder}/{RECORD}", "format")) in (None, DELETED):
        return None
    if (found := stored.pop("format")) > FORMAT:
        raise UserError(f"{folder} has run format {found}; this Frameloom reads up to {FORMAT}.")
    return RunRecord(**stored)


def is_deleted(folder: str) -> bool:
    return _read_json(f"{folder}/{RECORD}", "format") == DELETED


def write_record(lease: Lease, record: RunRecord, **ending: str) -> None:
    progress = {key: value for key, value in record.progress.items() if key not in ("state", "cause")}
    stored = {"format": FORMAT, **asdict(record), "progress": progress | {"holder": lease.token, **ending}}
    lease.write(f"{lease.url}/{RECORD}", json.dumps(stored, indent=1).encode())


def read_base(folder: str) -> BaseRecord | None:
    stored = _read_json(f"{folder}/base.json", "model")
    return None if stored is None else BaseRecord(stored["model"], [Seen(*row) for row in stored["seen"]])


def write_base(lease: Lease, base: BaseRecord) -> None:
    lease.write(f"{lease.url}/base.json", json.dumps(vars(base)).encode())


def read_origin(folder: str) -> Origin | None:
    stored = _read_json(f"{folder}/origin.json", "seen")
    return None if stored is None else Origin(**stored | {"seen": [Seen(*row) for row in stored["seen"]]})


def write_origin(lease: Lease, origin: Origin) -> None:
    lease.write(f"{lease.url}/origin.json", json.dumps(vars(origin)).encode())


def _read_json(url: str, key: str) -> Any:
    """An object that has `key`."""
    if (data := read_if_there(url)) is None:
        return None
    with contextlib.suppress(ValueError):
        if isinstance(stored := json.loads(data), dict) and key in stored:
            return stored
    raise Damaged(f"{url} is damaged. Use another --name to start again.")


def version_in_use(asked: Dataset, data: str, record: RunRecord) -> Dataset:
    """A run stays on the version that it began with, unless `data` names another one outright."""
    began_with = record.settings["dataset"]
    if asked.version != began_with and (why := read_removals(asked.url).why_gone(asked.url, began_with)):
        raise UserError(
            f"This run cannot go on. {why} Use another --name, with --init-from run:NAME to keep its weights."
        )
    if asked.version == began_with or split_version(data)[1] or began_with not in versions(asked.url):
        return asked
    log.info("Staying on dataset version %s. Use another --name to train on the latest.", began_with)
    return open_dataset(f"{asked.url}@{began_with}")


def _watch(url: str, done: threading.Event) -> None:
    """Tells the user when storage is away or slow. Workers wait for it too, but their logs are not shown."""
    slow_in_a_row = 0
    while not done.wait(SECONDS_BETWEEN_PROBES):
        began = time.monotonic()
        with contextlib.suppress(Exception):  # the client itself announces an outage; a missing key is the usual answer
            fs, root = open_url(url)
            fs.cat_file(f"{root}/.probe", start=0, end=1)
        seconds = time.monotonic() - began
        slow_in_a_row = slow_in_a_row + 1 if seconds > SLOW_SECONDS else 0
        if slow_in_a_row % 20 == 2:
            log.warning("Storage is slow: a request took %.1f s. Training waits for it where it must.", seconds)


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether Ctrl-C or SIGTERM came. A second signal interrupts at once."""
    asked = threading.Event()

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()
        log.info("Stopping. Interrupt again to leave at once.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield asked.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
