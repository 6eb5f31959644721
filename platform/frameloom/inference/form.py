"""A task as an HTTP form."""

import shutil
from pathlib import Path
from typing import Any, Literal

import pydantic
from fastapi import UploadFile

from ..errors import UserError
from ..models.task import Task
from .options import offered

MEDIA_TYPES = {"mp4": "video/mp4", "gif": "image/gif", "npy": "application/octet-stream"}
MAX_FILES = 64


def form_of(task: type[Task]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for one in task.inputs:
        kind: Any = list[UploadFile] if one.many else UploadFile
        default: Any = None if one.optional else ...
        fields[one.name] = kind | None if one.optional else kind, pydantic.Field(default, description=one.help)
    for option in offered(task):
        default = list(option.plain_default) if option.is_list else option.plain_default
        fields[option.names[0]] = option.annotation(list), pydantic.Field(default, description=option.help)
    fields["format"] = Literal["mp4", "gif", "npy"], pydantic.Field("mp4", description="Of the answer.")
    strict = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.create_model("Request", __config__=strict, **fields)


def save_uploads(task: type[Task], form: Any, folder: Path) -> dict[str, list[str]]:
    """Each is named after its field: a client's file name is never used as a path."""

    def saved(name: str, upload: UploadFile) -> str:
        ending = Path(upload.filename or "").suffix.lower()
        path = folder / (name + ending * (ending[1:].isalnum() and ending.isascii() and len(ending) < 8))
        with path.open("wb") as file:
            shutil.copyfileobj(upload.file, file)
        return str(path)

    files = {}
    for one in task.inputs:
        if isinstance(uploads := getattr(form, one.name), list):
            if len(uploads) > MAX_FILES:
                raise UserError(f"{one.name} takes at most {MAX_FILES} files.")
            files[one.name] = [saved(f"{one.name}-{number}", upload) for number, upload in enumerate(uploads, 1)]
        elif uploads is not None:
            files[one.name] = [saved(one.name, uploads)]
    return files
