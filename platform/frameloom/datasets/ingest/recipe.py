"""How a source becomes a dataset. A YAML file in `shards/` holds one; flags change its fields."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError, field_validator, model_validator

from ...config import Config
from ...errors import UserError, suggest
from ...fields import describe
from ...media.fitting import Fit, Point
from ...media.limits import MAX_PIXELS
from ...sizes import sides_of
from ..manifest import EARLIER_SETTINGS

MAX_STORED_SIDE = 16384
CROP_PLACES = {"centre": (0.5, 0.5), "top": (0.5, 0), "bottom": (0.5, 1), "left": (0, 0.5), "right": (1, 0.5)}

Split = Literal["train", "val", "test"]
Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]


def _number(value: Any) -> Any:
    """Also takes a fraction, such as 30000/1001."""
    return float(Fraction(value)) if isinstance(value, str) and re.fullmatch(r"\d+/[1-9]\d*", value) else value


Positive = Annotated[float, BeforeValidator(_number), Field(gt=0, le=1000)]


class SplitMembers(Config):
    """The sources of one split: those that any of these picks."""

    match: Patterns = ()
    """Patterns, such as `test/*`."""
    names: Patterns = ()
    """Paths, or their last parts. The ending may be left off."""
    lists: Patterns = ()
    """Patterns for text files in the source that hold one name a line."""
    mark: str | None = Field(default=None, coerce_numbers_to_str=True)
    """Take only the lines of the lists that end in this word."""


class Generated(Config):
    """The clips to generate for one split."""

    file: str | None = None
    """For `moving-digits`, a pattern for the MNIST image file."""
    clips: PositiveInt
    frames: PositiveInt


class Recipe(Config):
    layout: Literal["auto", "frames", "strips", "tuples", "human36m", "moving-digits", "moving-shapes"] = "auto"
    include: Patterns = ()
    """Only the files that match one of these."""
    files: Patterns = ()
    """For `tuples`: the path of each frame, with `{name}` for the part that varies."""
    cameras: str | None = None
    """For frame folders: a RealEstate10K camera file's path, with `{name}` and `{parent}` for the folder's."""
    generate: dict[Split, Generated] = Field(default_factory=dict)
    """For `moving-digits` and `moving-shapes`."""
    label: Literal["none", "folder"] = "none"
    """`folder` labels each source with the name of the folder that holds it."""
    limit: PositiveInt | None = None
    """Only this many sources, spread over all; of each of `splits`, if there are any."""

    size: str = "256x256"
    fit: Fit = "crop"
    crop_at: str = "centre"
    keep_bars: bool = False
    draw_dead: bool = False
    fps: Positive | None = None
    lossless: bool = False
    cuts: bool = True

    splits: dict[Split, SplitMembers] = Field(default_factory=dict)
    """A published split. A source in several goes to the first of test, val and train; one in none is left out."""
    time_split: dict[Split, Positive] = Field(default_factory=dict)
    """Cut every source in time, in these proportions."""

    @field_validator("size", mode="before")
    @classmethod
    def _canonical_size(cls, value: object) -> str:
        if str(value).strip().lower() == "native":
            return "native"
        try:
            width, height = sides_of(value, MAX_STORED_SIDE)
        except ValueError as error:
            raise ValueError(f"{error}, or native") from None
        if width * height > MAX_PIXELS:
            raise ValueError("must be from 1×1 to 8192×8192 pixels")
        return f"{width}x{height}"

    @field_validator("crop_at", mode="before")
    @classmethod
    def _canonical_place(cls, value: object) -> str:
        text = str(value).lower().replace(" ", "").replace("center", "centre")
        if text in CROP_PLACES:
            return text
        if not re.fullmatch(r"{0},{0}".format(r"(0|0?\.[0-9]+|1|1\.0+)"), text):
            raise ValueError(f"must be {', '.join(CROP_PLACES)}, or X,Y from 0,0 to 1,1")
        x, y = map(float, text.split(","))
        return next((name for name, point in CROP_PLACES.items() if point == (x, y)), text)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.layout == "tuples") != bool(self.files) or any(file.count("{name}") != 1 for file in self.files):
            raise ValueError("the layout `tuples` goes with `files`, each of which holds {name} once")
        if self.layout.startswith("moving") != bool(self.generate):
            raise ValueError("the layouts `moving-digits` and `moving-shapes` go with `generate`")
        if self.fit != "crop" and self.crop_at != "centre":
            raise ValueError(f"`crop_at` goes with the fit crop, and the fit {self.fit} keeps the whole picture")
        if self.splits and self.time_split:
            raise ValueError("give `splits` or `time_split`, not both")
        return self

    @property
    def frame_size(self) -> tuple[int, int] | None:
        return None if self.size == "native" else sides_of(self.size, MAX_STORED_SIDE)

    @property
    def crop_point(self) -> Point:
        x, y = CROP_PLACES.get(self.crop_at) or map(float, self.crop_at.split(","))
        return x, y

    @property
    def has_split_rules(self) -> bool:
        return bool(self.splits or self.time_split)

    def sample_settings(self) -> dict[str, Any]:
        """What decides how a source is stored, and so is the same for every version of a dataset.

        Stored results are found by a hash of these, so a later setting is left out while it does what 0.2.0 did.
        """
        as_earlier = {name for name, value in EARLIER_SETTINGS.items() if getattr(self, name) == value}
        return self.model_dump(mode="json", exclude={"include", "limit", "splits", "time_split", *as_earlier})


def recipe_of(fields: Mapping[Any, Any]) -> Recipe:
    """From what a user wrote."""
    try:
        return Recipe.model_validate({str(name).replace("-", "_"): value for name, value in fields.items()})
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "extra_forbidden":
                where = problem["loc"]
                parts: dict[object, type[Config]] = {"splits": SplitMembers, "generate": Generated}
                known = parts.get(where[0], Recipe).model_fields
                raise UserError(f"A recipe has no key {where[-1]}. {suggest(str(where[-1]), known)}") from None
        raise UserError(describe(error)) from None
