"""A run's configuration, from a preset, then a YAML file, then flags."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro
from pydantic import BaseModel

from ..errors import UserError
from ..fields import flatten, with_fields
from ..models import catalog
from ..models.spec import TrainConfig
from .common import Json, flags_in, parse, record

if TYPE_CHECKING:
    from ..runs.request import RunRequest

T = TypeVar("T", bound="PresetOptions")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PresetOptions:
    preset: tyro.conf.Positional[str] = ""
    """One of `frameloom presets`. It comes first; put --help after it to see its settings."""
    data: str
    """The dataset: a path or URL, with @VERSION for an earlier version."""
    config: Path | None = None
    """A YAML file of settings. They replace the preset's, and flags replace them."""
    compile: bool = False
    """Run the networks through torch.compile. It is meant for GPUs, and adds minutes to the start."""
    micro_batch: int | None = None
    """The most clips that a worker takes in one pass. Fewer need less memory, and only batch norm notices."""
    json: Json = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(PresetOptions):
    name: str = ""
    """Names the run and the registered model. By default, the preset's name."""
    workers: str | None = None
    """Training processes: N, or MIN:MAX for as many as can be had. By default, one for each free GPU, or one."""
    init_from: str | None = None
    """A model to start from, such as models:/NAME/latest."""
    storage: str | None = None
    """Path or URL for checkpoints. By default FRAMELOOM_STORAGE, or else FRAMELOOM_HOME."""
    dry_run: bool = False
    """Check the settings and the data, print the configuration, and stop."""

    def request(self, config: TrainConfig, checkpoint_every: int | None = None) -> "RunRequest":
        from ..runs.request import RunRequest, WorkerRange

        return RunRequest(
            preset=self.preset,
            config=config,
            data=self.data,
            name=self.name or self.preset,
            workers=None if self.workers is None else WorkerRange.parse(self.workers),
            init_from=self.init_from,
            storage=self.storage,
            compiled=self.compile,
            micro_batch=self.micro_batch,
            checkpoint_every=checkpoint_every,
        ).on_its_base()


def parse_run(options: type[T], argv: list[str], command: str) -> tuple[T, TrainConfig, Any]:
    """Gives the command's own options, the configuration, and the file's `search` section."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--config", nargs="?")
    path = early.parse_known_args(argv)[0].config
    written = {}
    if path:
        from .yaml_file import read_yaml

        written = read_yaml(Path(path))
    search, named = written.pop("search", None), written.pop("preset", None)
    name = argv[0] if argv and not argv[0].startswith("-") else named
    if name is None:
        if {"-h", "--help"} & set(argv):
            parse(options, argv, command)
        raise UserError(
            f"Name a preset first, as in `frameloom {command} p2p-small ...`. `frameloom presets` lists them."
        )
    preset = catalog.preset(str(name))
    flags = _flags_of(preset)
    settings: Any = Annotated[type(flags), tyro.conf.arg(name="", help="")]
    parsed = parse(record(options.__doc__, [("settings", settings, flags)], options), argv, command, both_ways=True)
    # A flag replaces the file's value even where it repeats the preset's.
    typed = {re.sub(r"(^|\.)no-", r"\1", flag[2:]).replace("-", "_") for flag, _ in flags_in(argv)}
    defaults, values = (flatten(dataclasses.asdict(one)) for one in (flags, parsed.settings))
    given = {field: value for field, value in values.items() if field in typed or value != defaults[field]}
    try:
        config = with_fields(preset, flatten(written) | given)
    except UserError as error:
        if not written:
            raise
        raise UserError(f"{path}{', with the flags' * bool(given)}: {error}") from None
    return dataclasses.replace(parsed, preset=str(name)), config, search


def _flags_of(config: BaseModel) -> Any:
    """The same fields and help without the checks, whose messages `with_fields` words better than tyro would."""
    fields = []
    for name, info in type(config).model_fields.items():
        value = getattr(config, name)
        value, kind = (
            (group := _flags_of(value), type(group)) if isinstance(value, BaseModel) else (value, info.annotation)
        )
        fields.append((name, Annotated[kind, tyro.conf.arg(help=info.description or "")], value))
    return record(" ", fields)()
