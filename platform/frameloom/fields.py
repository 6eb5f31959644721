"""Configurations as flat mappings from dotted names, such as `model.beta`, to values."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .errors import UserError, suggest

C = TypeVar("C", bound=BaseModel)


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Hyphens become underscores, so that a name may be written as its flag is."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = prefix + str(key).replace("-", "_")
        entries = flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
        if twice := flat.keys() & entries.keys():
            raise UserError(f"{min(twice)} is set twice.")
        flat |= entries
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, last = name.split(".")
        functools.reduce(lambda holder, parent: holder.setdefault(parent, {}), parents, nested)[last] = value
    return nested


def fields_of(config: BaseModel) -> dict[str, Any]:
    return flatten(config.model_dump(mode="json"))


def require_field(config: BaseModel, name: str) -> None:
    if name not in (known := fields_of(config)):
        misplaced = [field for field in known if field.rpartition(".")[2] == name.rpartition(".")[2]]
        raise UserError(f"There is no setting {name}. {suggest(misplaced[0] if misplaced else name, known)}")


def with_fields(config: C, changes: Mapping[str, Any]) -> C:
    """A validated copy."""
    nested = config.model_dump()
    for name, value in changes.items():
        require_field(config, name)
        *parents, last = name.split(".")
        holder = nested
        for parent in parents:
            holder = holder[parent]
        if isinstance(value, bool) and not isinstance(holder[last], bool):  # pydantic would read `yes` as 1
            raise UserError(f"{name} is not a switch, so it cannot be {value}.")
        holder[last] = value
    try:
        return type(config).model_validate(nested)
    except ValidationError as error:
        raise UserError(describe(error)) from None


def with_new_fields(kind: type[BaseModel], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings that an earlier release stored, as this one would store them.

    A field that was added since gets its default, which must therefore be the earlier behaviour.
    """
    nested = nest(stored)
    try:
        return {**stored, **fields_of(kind.model_validate({k: v for k, v in nested.items() if k in kind.model_fields}))}
    except ValidationError:  # they are another network's
        return dict(stored)


def describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        name, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        shown = name if isinstance(problem["input"], Mapping) else f"{name} is {problem['input']!r}"
        problems.append(f"{shown}: {cause[0].lower()}{cause[1:]}." if name else f"{cause}.")
    return " ".join(problems)


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} was {before.get(name)}, now {now.get(name)}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]
