"""The command of a model's task, such as `frameloom interpolate`."""

import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, arg

from ..api.call import prepare_torch
from ..errors import UserError
from ..inference.options import chosen, offered
from ..models.task import Input, Task
from .common import Json, Model, emit, parse, record

if TYPE_CHECKING:
    from ..models.contract import VideoModel

OUTPUT = arg(aliases=["-o"], metavar="OUT", help="A path or URL. Ends in .mp4, .mkv, .gif, .npy, or / for PNG frames.")
TRAJECTORY = arg(metavar="FILE", help="Write the camera's path to this .txt file in KITTI format, and a plot as .png.")


def main(kind: type[Task], argv: list[str]) -> None:
    values = dataclasses.asdict(parse(_arguments(kind, "-h" in argv or "--help" in argv), argv, kind.command))
    if kind.default_model and values[name := kind.inputs[0].name] is None:
        if _is_model(values["model"]):
            raise UserError(f"Give the {name}, after the model if you name one. See `frameloom {kind.command} --help`.")
        values |= {"model": kind.default_model, name: values["model"]}
    task, encoding = chosen(kind, values)
    uri, output, trajectory = values["model"], values["output"], values.get("trajectory")
    files = {one.name: given if one.many else [given] for one in kind.inputs if (given := values[one.name])}
    _check_outputs(output, trajectory, [uri, *(path for paths in files.values() for path in paths)])
    from ..inference.files import apply, fetched
    from ..models.folder import read_config
    from ..runs.loading import load_folder, locate

    config = read_config(folder := locate(uri).folder)
    if config.task.command != kind.command:
        raise UserError(f"{uri} is a {config.family} model. Use it with `frameloom {config.task.command}`.")

    def load() -> "VideoModel":
        prepare_torch()
        return load_folder(folder)

    with fetched(files) as paths:
        facts = apply(task, config, load, paths, output, encoding, trajectory)
    emit(facts, _text(dict(facts)), as_json=values["json"])


def _is_model(word: str) -> bool:
    from ..models.folder import WEIGHTS

    return word.startswith(("models:", "run:", "builtin:")) or os.path.exists(
        os.path.join(os.path.expanduser(word), WEIGHTS)
    )


def _arguments(kind: type[Task], for_help: bool) -> type:
    """tyro cannot parse an optional word before a required one. So both are optional, and a lone word is the input."""
    fields: list[tuple[Any, ...]] = [("model", Model, kind.default_model) if kind.default_model else ("model", Model)]
    for number, one in enumerate(kind.inputs):
        fields.append(input_field(one, is_optional=bool(kind.default_model and not number and not for_help)))
    if kind.has_cameras:
        fields += [("output", Annotated[str | None, OUTPUT], None)]
        fields += [("trajectory", Annotated[str | None, TRAJECTORY], None)]
    else:
        fields += [("output", Annotated[str, OUTPUT])]
    return record(kind.__doc__, [*fields, *option_fields(kind), ("json", Json, False)])


def input_field(one: Input, *, is_optional: bool = False) -> tuple[Any, ...]:
    is_optional |= one.optional
    path: Any = tuple[str, ...] if one.many else str | None if is_optional else str
    about = arg(help=one.help, metavar="IN" if one.name == "input" else "FILE" if one.flag else one.name.upper())
    default = [() if one.many else None] * is_optional
    return one.name, Annotated[path, about] if one.flag else Annotated[path, about, Positional], *default


def option_fields(kind: type[Task]) -> Iterator[tuple[Any, ...]]:
    for option in offered(kind):
        name, *aliases = option.names
        about = arg(help=option.help, aliases=[f"--{alias}" for alias in aliases] or None)
        yield name, Annotated[option.annotation(tuple), about], option.plain_default


def _check_outputs(output: str | None, trajectory: str | None, inputs: list[str]) -> None:
    from ..media.outputs import check_file, check_output, plot_of

    if output is None and not trajectory:
        raise UserError("Give -o OUT, or --trajectory FILE.txt, or both.")
    if output is not None:
        check_output(output, inputs)
    if trajectory:
        check_file(trajectory, (".txt", ".kitti"), inputs)
        check_file(plot_of(trajectory), (".png",), inputs)


def _text(facts: dict[str, Any]) -> str:
    said = []
    if "output" in facts:
        timing = f": {facts.pop('seconds'):.2f} s at {facts.pop('fps'):.5g} a second" if "fps" in facts else ""
        said.append(f"Wrote {facts.pop('frames')} frames to {facts.pop('output')}{timing}.")
    if "trajectory" in facts:
        said.append(
            f"Wrote {facts.pop('cameras')} cameras to {facts.pop('trajectory')}, and a plot to {facts.pop('plot')}."
        )
    return " ".join([*said, *(f"{name.replace('_', ' ').capitalize()}: {count}." for name, count in facts.items())])
