"""A command's arguments as an HTTP form, so that the two cannot drift apart."""

import dataclasses
import shutil
import types
import typing
from pathlib import Path
from typing import Any, Literal

import pydantic
from fastapi import UploadFile
from tyro._docstrings import get_field_docstring

from ..errors import UserError

NOT_OFFERED = ("model", "output", "json", "trajectory")
"""They name places on the server, or belong to the command line."""
MEDIA_TYPES = {"mp4": "video/mp4", "gif": "image/gif", "npy": "application/octet-stream"}
MAX_FILES = 64


def form_of(use: types.ModuleType) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    hints = typing.get_type_hints(use.Arguments)
    for field in dataclasses.fields(use.Arguments):
        if field.name in NOT_OFFERED:
            continue
        kind, default = hints[field.name], ... if field.default is dataclasses.MISSING else field.default
        is_many = typing.get_origin(kind) is tuple
        if field.name in use.FILES:
            kind = list[UploadFile] if is_many else UploadFile if default is ... else UploadFile | None
        elif is_many:
            kind, default = list[typing.get_args(kind)[0]], list(default)  # type: ignore[misc, arg-type]
        described = get_field_docstring(use.Arguments, field.name, ())
        fields[field.name] = kind, pydantic.Field(default, description=described)
    fields["format"] = Literal["mp4", "gif", "npy"], pydantic.Field("mp4", description="Of the answer.")
    strict = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.create_model("Request", __config__=strict, **fields)


def arguments_of(use: types.ModuleType, form: Any, folder: Path) -> Any:
    """Uploads are written into `folder`, named after their field: a client's file name is never used as a path."""

    def saved(name: str, upload: UploadFile) -> str:
        ending = Path(upload.filename or "").suffix.lower()
        path = folder / (name + ending * (ending[1:].isalnum() and ending.isascii() and len(ending) < 8))
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        return str(path)

    values = {name: value for name, value in form if name != "format"}
    for name in use.FILES:
        if isinstance(value := values[name], list):
            if len(value) > MAX_FILES:
                raise UserError(f"{name} takes at most {MAX_FILES} files.")
            values[name] = [saved(f"{name}-{number}", upload) for number, upload in enumerate(value, 1)]
        elif value is not None:
            values[name] = saved(name, value)
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    return use.Arguments(model=str(folder / "model"), output=str(folder / f"result.{form.format}"), **values)
