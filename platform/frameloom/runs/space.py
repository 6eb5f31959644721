"""What a sweep searches: the model's own space, changed by a YAML section and by flags."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from ..errors import UserError, suggest
from ..fields import describe, fields_of, require_field, with_fields
from ..models.spec import Range, TrainConfig

Space = dict[str, Range | tuple[Any, ...]]
FORMS = "LOW:HIGH, LOW:HIGH:log, a list A,B,C, or off"


def search_space(config: TrainConfig, section: Any, flags: Iterable[str], *, only: bool) -> Space:
    """`only` leaves out the model's own space."""
    if not isinstance(section, Mapping | None):
        raise UserError("`search` must map settings to ranges, as in `model.beta: {low: 1e-6, high: 1e-2, log: true}`.")
    written = dict(_entries(section or {}))
    for flag in flags:
        name, equals, text = flag.partition("=")
        if not equals:
            raise UserError(f"--search takes NAME=VALUES, where VALUES is {FORMS}; not {flag}.")
        written[name.replace("-", "_")] = text

    space: Space = {} if only else dict(config.search_space())
    for name, value in written.items():
        require_field(config, name)
        if value is None or value is False or value == "off":
            space.pop(name, None)
        else:
            space[name] = _checked(config, name, _from_text(value) if isinstance(value, str) else value)
    if not space:
        raise UserError("There is nothing to search. Add --search NAME=LOW:HIGH.")
    return space


def describe_space(space: Space) -> dict[str, str]:
    """In the form that --search takes."""
    return {
        name: f"{values.low:g}:{values.high:g}{':log' * values.log}"
        if isinstance(values, Range)
        else ",".join(map(str, values))
        for name, values in space.items()
    }


def _entries(section: Mapping[Any, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in section.items():
        name = prefix + str(key).replace("-", "_")
        if name == "model" and isinstance(value, Mapping):
            yield from _entries(value, "model.")
        else:
            yield name, value


def _from_text(text: str) -> dict[str, Any] | list[str]:
    low, *rest = text.split(":")
    if len(rest) == 1 or rest[1:] == ["log"]:
        return {"low": low, "high": rest[0], "log": len(rest) == 2}
    return [choice.strip() for choice in text.split(",")]


def _checked(config: TrainConfig, name: str, value: Any) -> Range | tuple[Any, ...]:
    """Both ends, or every choice, must make a valid configuration: better refused now than in the fifth trial."""
    if isinstance(value, list) and value and not isinstance(fields_of(config)[name], list):
        return tuple(dict.fromkeys(fields_of(with_fields(config, {name: choice}))[name] for choice in value))
    if not isinstance(value, Mapping) or type(fields_of(config)[name]) not in (int, float):
        raise UserError(f"Cannot search {name} over {value!r}. Give {FORMS}.")
    for key in value.keys() - Range.model_fields.keys():
        raise UserError(f"The range of {name} has no {key}. {suggest(str(key), Range.model_fields)}")
    try:
        span = Range.model_validate(value)
    except ValidationError as error:
        raise UserError(f"In the range of {name}, {describe(error)}") from None
    if span.low >= span.high or (span.log and span.low <= 0):
        raise UserError(f"The range of {name} must have low below high and, on a log scale, above 0.")
    for end in (span.low, span.high):
        with_fields(config, {name: end})
    return span
