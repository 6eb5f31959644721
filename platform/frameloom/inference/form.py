"""A task as an HTTP form: its fields, what the page shows of them, and messages that name them."""

import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

import pydantic
from fastapi import UploadFile

from ..errors import one_line
from ..models.spec import TrainConfig
from ..models.task import Ask, Task, Use
from .options import offered

MEDIA_TYPES = {"mp4": "video/mp4", "mkv": "video/x-matroska", "gif": "image/gif", "npy": "application/octet-stream"}
FLAG = re.compile(r"--([a-z][a-z\d_-]*)")
FORMAT = Ask("format", "Format", choices={"mp4": "MP4", "mkv": "Matroska", "gif": "GIF", "npy": "NumPy array"})
QUALITY = Ask("crf", "Compression", "From 0, which is lossless, to 51. For MP4 and Matroska.")
MUTE = Ask("mute", "Leave the sound out")
MUST_BE = {"int": "a whole number", "float": "a number", "finite": "a number", "bool": "true or false"}
"""By the first word of pydantic's name for the error."""


def form_of(task: type[Task]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for one in task.inputs:
        kind: Any = list[UploadFile] if one.many else UploadFile
        default: Any = None if one.optional else ...
        fields[one.name] = kind | None if one.optional else kind, pydantic.Field(default, description=one.help)
    for option in offered(task):
        default = list(option.plain_default) if option.is_list else option.plain_default
        fields[option.names[0]] = option.annotation(list), pydantic.Field(default, description=option.help)
    fields["format"] = Literal["mp4", "mkv", "gif", "npy"], pydantic.Field("mp4", description="Of the answer.")
    strict = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.create_model("Request", __config__=strict, **fields)


def worded(message: str, file_names: Mapping[str, str] = {}) -> dict[str, str]:
    """A command's message, for a client. `file_names` holds what the client calls each of the server's paths.

    `detail` has fields in place of flags. `template` has them in braces, where a page puts its labels.
    """

    def with_fields(form: str) -> str:
        text = FLAG.sub(lambda flag: form % flag[1].replace("-", "_"), message)
        if file_names:
            paths = "|".join(map(re.escape, sorted(file_names, key=len, reverse=True)))
            text = re.sub(paths, lambda path: file_names[path[0]], text)
        return one_line(text)

    return {"detail": with_fields("%s"), "template": with_fields("{%s}")}


def complaint(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a sentence."""
    if len(problem["loc"]) < 2:
        return "Send the files and options as multipart/form-data."
    flag, kind, given = f"--{str(problem['loc'][1])[:50]}", problem["type"], problem["input"]
    if kind == "missing":
        return f"{flag} is missing."
    if kind == "extra_forbidden":
        return f"There is no field {flag[2:]}."
    if "UploadFile" in problem["msg"]:
        return f"{flag} must be a file."
    wanted = problem.get("ctx", {}).get("expected") or MUST_BE.get(kind.partition("_")[0], "text")
    return f"{flag} must be {wanted}, not {given[:50] if isinstance(given, str) else 'a file'}."


def page_uses(config: TrainConfig) -> list[dict[str, Any]]:
    """All that the page needs to draw its form."""
    return [_described(use, config) for use in config.task.uses(config) or [_everything(config.task)]]


def _everything(task: type[Task]) -> Use:
    def ask(name: str, text: str) -> Ask:
        text = FLAG.sub(lambda flag: f"“{_label(flag[1])}”", re.sub(",? or a folder of frames", "", text))
        return Ask(name, _label(name), text)

    inputs = [ask(one.name, one.help)._replace(optional=one.optional) for one in task.inputs]
    options = [ask(one.names[0], one.help) for one in offered(task) if one.names[0] in task.model_fields]
    return Use(task.summary(), (*inputs, *options))


def _label(name: str) -> str:
    return re.sub("[_-]", " ", name).capitalize()


def _described(use: Use, config: TrainConfig) -> dict[str, Any]:
    options = {option.names[0]: option for option in offered(config.task)}
    inputs = {one.name: one for one in config.task.model_construct(**use.sets).inputs_for(config)}

    def as_input(ask: Ask) -> dict[str, Any]:
        return {**ask._asdict(), "kind": ask.kind or inputs[ask.name].kind, "many": inputs[ask.name].many}

    def as_option(ask: Ask) -> dict[str, Any]:
        if ask is FORMAT:
            return {**ask._asdict(), "type": "choice", "choices": list(ask.choices.items())}
        option = options[ask.name]
        start = use.sets.get(ask.name, option.plain_default)
        values = get_args(option.item) and dict.fromkeys([start, *get_args(option.item)])
        choices = list(ask.choices.items()) or [(value, "Automatic" if value is None else value) for value in values]
        kind = "choice" if choices else "switch" if option.item is bool else "list" if option.is_list else "text"
        return {**ask._asdict(), "type": kind, "choices": choices, "start": start, "is_main": ask.name in use.sets}

    files = [as_input(ask) for ask in use.asks if ask.name in inputs]
    has_sound = "mute" in options and any(one["kind"] == "video" for one in files)
    return {
        "title": use.title,
        "sets": {name: value for name, value in use.sets.items() if all(ask.name != name for ask in use.asks)},
        "inputs": files,
        "options": [as_option(ask) for ask in use.asks if ask.name not in inputs],
        "output": [as_option(ask) for ask in (FORMAT, QUALITY, *[MUTE] * has_sound)],
    }
