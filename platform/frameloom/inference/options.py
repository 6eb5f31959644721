"""A task's options as its command and its HTTP form offer them: its own, and those of the file that is written."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, ValidationError

from ..config import Config
from ..models.task import Option, Task, option_error, options_of


class Encoding(Config):
    crf: int = Field(default=17, ge=0, le=51)
    """Quality of an .mp4 or .mkv, from 0 (lossless) to 51."""
    mute: bool = False
    """Leave the sound out. Only an .mp4 or .mkv has any."""


def offered(task: type[Task]) -> list[Option]:
    has_sound = any(one.kind == "video" for one in task.inputs)
    return [option for option in options_of(task) + options_of(Encoding) if has_sound or option.names != ("mute",)]


def chosen(task: type[Task], values: Mapping[str, Any]) -> tuple[Task, Encoding]:
    """`values` may hold other things too."""
    given = {name: values[name] for option in offered(task) if (name := option.names[0]) in values}
    try:
        encoding = Encoding(**{name: given.pop(name) for name in Encoding.model_fields if name in given})
    except ValidationError as error:
        raise option_error(error) from None
    return task.parse(given), encoding
