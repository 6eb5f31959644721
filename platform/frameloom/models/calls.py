"""A task called on arrays, from Python or by MLflow."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ..clips.footage import Footage, Frame, as_rgb
from ..errors import UserError
from .spec import TrainConfig
from .task import Result, Task, options_of


def on_arrays(task: Task, model: Any, arrays: Iterable[Any]) -> Result:
    """`arrays` has an array or None for each input."""
    given = []
    for one, value in zip(task.inputs_for(model.config), arrays, strict=True):
        convert: Any = {"picture": as_rgb, "video": Footage}.get(one.kind, np.asarray)
        if value is None and not one.optional:
            raise UserError(f"Give {one.key}.")
        given.append(value if value is None else list(map(convert, value)) if one.many else convert(value))
    return task.run(model, *given)


def timed_frames(result: Result) -> Iterator[Frame]:
    """Each with its time, in the pixel format of the one before."""
    if result.frames is None:
        raise UserError("This mode makes no frames, so it can be written only as .npy or with --trajectory.")
    last = None
    for item in result.frames:
        if isinstance(item, Frame):
            last = item
        elif last is None:
            last = Frame(item, Fraction(0), 1 / result.rate)
        else:
            last = Frame(last.format.from_rgb(item), last.end, last.end + 1 / result.rate, last.format)
        yield last
    if last is None:
        raise UserError("The input has too few frames to make any.")


def signature_inputs(config: TrainConfig) -> dict[str, np.ndarray]:
    """Small arrays that `predict` accepts."""
    examples = {}
    for one in config.task().inputs_for(config):
        if not one.flag:
            two = np.random.default_rng(0).integers(0, 256, (2, *one.shape))
            two = two.astype(np.float32 if one.kind == "poses" else np.uint8)
            examples[one.key] = two if one.many or one.kind != "picture" else two[0]
    return examples


def signature_params(task: type[Task]) -> dict[str, tuple[type, Any]]:
    """The type and default of each of `predict`'s parameters.

    MLflow has no way to say None. For it stands an empty string, or 0, or -1 where 0 has a meaning of its own.
    """
    params: dict[str, tuple[type, Any]] = {one.key: (float, []) for one in task.inputs if one.kind == "cameras"}
    for option in options_of(task):
        kind = float if option.item is Fraction else option.item if isinstance(option.item, type) else str
        default = option.default
        if default is None and kind is not str:
            annotation: Any = task.model_fields[option.names[0]].annotation
            try:
                default = TypeAdapter(annotation).validate_python(0) - 1
            except ValidationError:
                default = 0
        default = list(default) if isinstance(default, tuple) else kind("" if default is None else default)
        params |= dict.fromkeys(option.names, (kind, default))
    return params


def predict(model: Any, inputs: Mapping[str, np.ndarray], params: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """MLflow fills in every parameter, so one that has its default counts as left out."""
    task: type[Task] = model.config.task
    unset = {name: default for name, (_, default) in signature_params(task).items()}
    plain = {name: np.asarray(value).tolist() for name, value in params.items()}
    given, arrays = {name: value for name, value in plain.items() if value != unset.get(name)}, dict(inputs)
    for one in task.inputs:
        if one.kind == "cameras" and one.key in given:
            if np.size(given[one.key]) % 12:
                raise UserError(f"`{one.key}` holds twelve numbers for each frame.")
            arrays[one.key] = np.reshape(given.pop(one.key), (-1, 3, 4))
    result = on_arrays(task.parse(given), model, [arrays.get(one.key) for one in task.inputs])
    if result.arrays:
        return result.arrays()
    return {"clip": np.stack([np.asarray(frame) for frame in timed_frames(result)])}
