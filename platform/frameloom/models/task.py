"""What a trained model does for its user. Free of NumPy and PyTorch, so that help is quick.

A family declares one `Task`. Its command, HTTP form, MLflow signature and card all derive from that.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError

from ..clips.retiming import ASSUMED_RATE, parse_rate
from ..config import Config
from ..errors import UserError, suggest
from ..sizes import sides_of, written

if TYPE_CHECKING:
    import numpy as np

    from ..clips.footage import Footage, Frame
    from .spec import TrainConfig

RESERVED_NAMES = ("model", "output", "trajectory", "json", "help", "format", "crf", "mute")
MAX_FRAMES = 5_000_000
Length = Annotated[int, Field(ge=1, le=MAX_FRAMES)]
"""An option that counts frames."""
Rate = Annotated[Fraction, BeforeValidator(parse_rate)]
"""An option such as 60, 59.94 or 60000/1001."""


@dataclass(frozen=True)
class Input:
    """A file on the command line and in HTTP, and an array in Python and MLflow."""

    name: str
    kind: Literal["picture", "video", "poses", "cameras"]
    """`run` gets uint8 H×W×3, a `Footage`, floats from a .npy file, or T×3×4 matrices from a KITTI file."""
    help: str
    many: bool = False
    """Several in order, which `run` gets as a list."""
    optional: bool = False
    flag: bool = False
    """On the command line it follows --NAME. MLflow has no optional arrays, so its signature leaves this one out."""
    array: str = ""
    """Its name in `predict`, where that differs."""
    shape: tuple[int, ...] = (16, 16, 3)
    """Of one picture or pose in MLflow's example."""

    @property
    def key(self) -> str:
        return self.array or self.name


class Ask(NamedTuple):
    """An input or an option as the page of `frameloom serve` shows it, in words that need no manual."""

    name: str
    label: str
    help: str = ""
    choices: Mapping[str, str] = {}
    """For a Literal, the values to offer and their labels. The first is chosen."""
    kind: str = ""
    """For an input that takes less here than in general, such as only a `picture`."""
    optional: bool = False
    """For an input."""


class Use(NamedTuple):
    """One thing that the page offers to do. `sets` are options that it always sends, or the start of one it asks."""

    title: str
    asks: tuple[Ask, ...]
    sets: Mapping[str, Any] = {}


ASK_SIZE = Ask("size", "Size", "256 for a square, or 1280x720. The picture's centre is cropped to that shape.")
ASK_FPS = Ask("fps", "Frames a second")


class Size(NamedTuple):
    """What `VideoModel.fitted` brings a picture to."""

    width: int
    height: int
    fit: Literal["crop", "stretch"] = "crop"


@dataclass(frozen=True)
class Result:
    frames: "Iterable[np.ndarray | Frame] | None"
    """Made as they are asked for. A `Frame` keeps its time; uint8 H×W×3 follows on, and lasts one tick of `rate`."""
    rate: Fraction = ASSUMED_RATE
    source: "Footage | None" = None
    """The input that the frames keep time with. An .mp4 or .mkv gets its sound, subtitles, chapters and tags."""
    slow: Fraction = Fraction(1)
    """How many times as long as in the source each moment lasts."""
    length: int | None = None
    """An estimate of the number of frames."""
    facts: Mapping[str, int] = field(default_factory=dict)
    """Counts to report. They are read after the last frame."""
    arrays: "Callable[[], dict[str, np.ndarray]] | None" = None
    """Computes what `predict` returns, where that is not the frames as `clip`."""
    poses: "np.ndarray | None" = None
    """What a .npy file gets, where the frames are only a drawing of it."""
    cameras: "Callable[[], np.ndarray] | None" = None
    """Computes the T×3×4 camera path, for a task that `has_cameras`."""


class Task(Config):
    """The fields are the options, and their docstrings the help. A subclass's docstring describes its command."""

    command: ClassVar[str]
    inputs: ClassVar[tuple[Input, ...]]
    default_model: ClassVar[str] = ""
    """The MODEL of a command that is given only its one input."""
    has_cameras: ClassVar[bool] = False
    """Whether the command offers --trajectory."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Refuses an option that some interface could not offer, or would take for one of its own."""
        taken = {*RESERVED_NAMES, *(one.name for one in getattr(cls, "inputs", ()))}
        for option, info in zip(options_of(cls), cls.model_fields.values(), strict=True):
            if clashes := taken.intersection(option.names):
                raise TypeError(f"{cls.__name__} cannot have an option {clashes.pop()}: that name is taken.")
            is_plain = option.item in (bool, int, float, str, Fraction) or get_origin(option.item) is Literal
            has_default = not (info.is_required() or info.default_factory or (option.is_list and info.default is None))
            if not (is_plain and has_default) or isinstance(info.default, list):
                raise TypeError(
                    f"{cls.__name__}.{option.names[0]} must be a switch, a number, a Rate, a string, a Literal "
                    "or a tuple of those, with a default. A tuple's default is a tuple."
                )

    @abstractmethod
    def run(self, model: Any, *inputs: Any) -> Result:
        """Takes one argument for each of `inputs`. One that was left out is None."""

    @classmethod
    def network_size(cls, config: Any) -> Size | None:
        """The size that this model's network sees. None for one that takes pictures as they are."""
        return None

    def inputs_for(self, config: "TrainConfig") -> tuple[Input, ...]:
        """`inputs`, with any kind that depends on the model or the options settled."""
        return self.inputs

    def least_frames(self) -> int:
        """Frames that `run` computes before it returns, which a server weighs against its limit."""
        return 0

    def reads_to_the_end(self) -> bool:
        """Whether `run` reads all of each video, so that a server can refuse a long one from its header."""
        return True

    @classmethod
    def uses(cls, config: Any) -> tuple[Use, ...]:
        """What the server's page offers for this model. Without any, it shows every input and option."""
        return ()

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        names = [name for option in options_of(cls) for name in option.names]
        for name in values.keys() - names:
            raise UserError(f"There is no option {name}. {suggest(name, names)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise option_error(error) from None


class Option(NamedTuple):
    """A field of an options class, in the plain types that a flag, a form and a signature can hold."""

    names: tuple[str, ...]
    """Its own, and then any aliases."""
    item: Any
    """bool, int, float, str, Fraction or a Literal."""
    is_list: bool
    default: Any
    help: str

    @property
    def plain_default(self) -> Any:
        if self.is_list and not isinstance(self.default, tuple):
            return (self.default,)
        return str(self.default) if self.item is Fraction and self.default is not None else self.default

    def annotation(self, sequence: Any) -> Any:
        """For a parser that is to check nothing but the form. A rate stays text."""
        item = str if self.item is Fraction else self.item
        if self.is_list:
            return sequence[item, ...] if sequence is tuple else sequence[item]
        return item | None if self.default is None else item


def options_of(options: type[Config]) -> list[Option]:
    found = []
    for name, info in options.model_fields.items():
        item, is_list = info.annotation, False
        while get_origin(item) not in (None, Literal):  # through Optional, Annotated and tuple
            item, is_list = get_args(item)[0], is_list or get_origin(item) is tuple
        aliases = info.validation_alias.choices if isinstance(info.validation_alias, AliasChoices) else [name]
        found.append(Option(tuple(map(str, aliases)), item, is_list, info.default, info.description or ""))
    return found


def option_error(error: ValidationError) -> UserError:
    problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    cause = cause.replace("greater than or equal to", "at least").replace("less than or equal to", "at most")
    if not problem["loc"]:
        return UserError(cause)
    return UserError(f"--{str(problem['loc'][0]).replace('_', '-')} {cause}, not {problem['input']}.")


class SizedTask(Task):
    """A task that answers at the size of its picture."""

    size: Annotated[str, BeforeValidator(lambda size: str(written(*sides_of(size))))] | None = None
    """N for a square, or WxH. The picture's centre is cropped to that shape and scaled. By default its own size."""

    @property
    def output_size(self) -> tuple[int, int] | None:
        """Width and height, for `clips.footage.resized`."""
        return sides_of(self.size) if self.size else None
