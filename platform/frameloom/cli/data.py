"""`frameloom data`, and its commands `show`, `verify` and `select`"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from ..api.shard import facts
from ..errors import UserError, suggest
from .common import Json, emit, listed, parse, table
from .erase import erase, prune

if TYPE_CHECKING:
    from ..datasets.dataset import Dataset

Several = UseAppendAction[tuple[str, ...]]
USAGE = """usage: frameloom data {show,verify,select,erase,prune} DATASET [--help]

  show     Counts, splits, refused files, the presets it suits, and a contact sheet
  verify   Check every shard's checksum, and that no recording is in two splits
  select   Make a dataset from some of the videos of others
  erase    Remove videos from every version, for good
  prune    Drop the old versions that no unfinished run needs"""


@dataclass(frozen=True)
class ShowArguments:
    """Counts, splits, refused files, the presets that the data suits, and a contact sheet."""

    dataset: Positional[str]
    """A path or URL, with @VERSION for an earlier version."""
    sheet: str | None = None
    """Where to write the contact sheet, a .png file or URL. Under FRAMELOOM_HOME if not given."""
    json: bool = False
    """Print the result as JSON, with every source."""


@dataclass(frozen=True)
class VerifyArguments:
    """Check every shard's checksum, and that no recording is in two splits."""

    dataset: Positional[str]
    """A path or URL, with @VERSION for an earlier version."""
    json: Json = False


@dataclass(frozen=True)
class SelectArguments:
    """Make a dataset from some of the videos of others, without decoding them. Videos keep their splits.

    A video must meet every kind of condition. Repeat a flag to allow any of several values.
    """

    datasets: Annotated[Positional[tuple[str, ...]], arg(metavar="DATASET...")]
    """Paths or URLs, with @VERSION for an earlier version."""
    output: Annotated[str, arg(aliases=["-o"], metavar="NEW")]
    """A new folder or URL."""
    match: Annotated[Several, arg(metavar="GLOB")] = ()
    """A pattern for a source's path, such as 'dogs/*'."""
    label: Annotated[Several, arg(metavar="LABEL")] = ()
    """A source's label."""
    caption: Annotated[Several, arg(metavar="TEXT")] = ()
    """Text that a source's caption holds, in any case."""
    min_motion: float | None = None
    """The least mean change from frame to frame, in grey levels. `data show` gives a dataset's range."""
    json: Json = False


def main(argv: list[str]) -> None:
    action, *rest = argv or ["--help"]
    commands = {"show": _show, "verify": _verify, "select": _select, "erase": erase, "prune": prune}
    if action in ("-h", "--help"):
        print(USAGE)
    elif action in commands:
        commands[action](rest)
    else:
        raise UserError(f"There is no command data {action}. {suggest(action, commands)}")


def describe(dataset: "Dataset") -> list[str]:
    from ..datasets.totals import counts, totals_in

    totals = totals_in(dataset)
    known, sizes = vars(facts(dataset)), counts(totals, "size")
    width, height = sizes.most_common(1)[0][0]
    shape = f"{width}×{height}" if dataset.kind == "video" else f"{width} joints"
    shape += f" and {len(sizes) - 1} other sizes" if len(sizes) > 1 else ""
    rows = [[name, *(f"{count:,}" for count in split.values())] for name, split in known["splits"].items()]
    lines = [
        dataset.pinned,
        f"Sources: {known['videos']:,}. Frames: {known['frames']:,} of {shape}, at about {dataset.fps:g} a second.",
        f"Shards: {known['shards']:,}, {known['bytes'] / 1e6:,.1f} MB, {'JPEG' if dataset.lossy else 'lossless'}.",
        "",
        *table(["split", "sources", "samples", "frames"], rows),
        "",
        "Scene cuts: {cuts:,}. Near-duplicates: {duplicates:,}. Enlarged sources: {enlarged:,}.".format(**known),
        *(_treatment(dataset, known, totals["lost_their_top", None]) if dataset.kind == "video" else []),
        *known["notes"],
    ]
    return lines + listed("Refused", [f"{each['source']}: {each['reason']}" for each in known["rejected"]])


def _treatment(dataset: "Dataset", known: dict[str, Any], tall: int) -> list[str]:
    """What was measured in the videos, and what was done about it."""
    from ..datasets.manifest import SPLITS

    recipe, dead = dataset.manifest.recipe, sum(known["dead"].values())
    lines = (
        ["Motion: from {least:g} to {most:g}, median {median:g}.".format(**known["motion"])] if known["motion"] else []
    )
    if dead:
        kinds = ", ".join(f"{frames:,} {kind}" for kind, frames in known["dead"].items())
        lines.append(f"Dead frames, stored but not drawn: {dead:,} of {known['frames']:,} ({kinds}).")
    for number, split in enumerate(SPLITS):
        if len(own := dataset.classes["dead"][dataset.classes["split"] == number]) and own.all():
            lines.append(f"The {split} split has only dead frames, so they are drawn.")
    if known["bars"]:
        lines.append(f"Sources whose black bars were cropped: {known['bars']:,}.")
    settings = {"keep_bars": "keeps black bars", "draw_dead": "draws from dead stretches"}
    if kept := [text for name, text in settings.items() if recipe.get(name)]:
        lines.append(f"This dataset {' and '.join(kept)}, in videos that are added later too.")
    if recipe.get("crop_at") == "centre" and tall:
        lines.append(f"Portrait sources that lost their top: {tall:,}. --crop-at top or --fit pad would keep it.")
    return lines


def _show(argv: list[str]) -> None:
    arguments = parse(ShowArguments, argv, "data show")
    from PIL import Image

    from ..config import home
    from ..datasets.dataset import open_dataset
    from ..datasets.manifest import versions
    from ..datasets.sheet import contact_sheet
    from ..media.outputs import check_file, staged
    from ..storage.files import absolute_url

    if arguments.sheet:
        check_file(arguments.sheet, (".png",))
    dataset = open_dataset(arguments.dataset)
    sheet = absolute_url(arguments.sheet or home() / "sheets" / f"{dataset.version}.png")
    picture = Image.fromarray(contact_sheet(dataset))
    with staged(sheet) as partial:
        picture.save(partial, compress_level=1)

    unsuited = _why_unsuited(dataset)
    suited = [name for name, reason in unsuited.items() if not reason]
    known = versions(dataset.url)
    lines = [*describe(dataset), f"Suits the presets: {', '.join(suited) or 'none'}."]
    lines += listed("Does not suit", [f"{name}: {reason}" for name, reason in unsuited.items() if reason])
    lines += [f"Versions: {', '.join(known)}."] if len(known) > 1 else []
    sources = [
        {"source": source.source, **part._asdict(), "shots": source.shots, "group": source.group}
        | source.measures._asdict()
        | {"dead": [each._asdict() for each in source.measures.dead if each.overlaps(part)]}
        for source in dataset.sources
        for part in source.parts
    ]
    result = vars(facts(dataset)) | {"sources": sources, "presets": suited, "versions": known, "sheet": sheet}
    emit(result, [*lines, f"Contact sheet: {sheet}"], as_json=arguments.json)


def _why_unsuited(dataset: "Dataset") -> dict[str, str]:
    """For each preset, what `train` would refuse the data for; empty if nothing."""
    from ..evaluation.left_out import refuse_to_drop_most
    from ..models import catalog

    reasons = {}
    for name, preset in catalog.presets().items():
        try:
            refuse_to_drop_most(preset.config, dataset)
            dataset.clips(preset.config.validation().clips, "val")
            reasons[name] = ""
        except UserError as error:
            reasons[name] = (
                str(error).replace(f" of {dataset.url}", "").replace(dataset.url, "It").partition(". ")[0].rstrip(".")
            )
    return reasons


def _verify(argv: list[str]) -> None:
    arguments = parse(VerifyArguments, argv, "data verify")
    from ..datasets.dataset import faults, files_of, open_dataset
    from ..datasets.manifest import overlaps
    from ..progress import Progress

    dataset = open_dataset(arguments.dataset)
    with Progress("verifying", len(files_of(dataset))) as progress:
        found = [f"{file.path} is {how}" for file, how in faults(dataset, on_progress=progress.update)]
    if found:
        raise UserError(
            f"In {dataset.pinned}, {'; '.join(found)}. "
            "Restore these files, or delete them and run `frameloom shard` again, which remakes only what they held."
        )
    leaks = [{source.source: "+".join(source.splits) for source in group} for group in overlaps(dataset.sources)]
    shards = len(dataset.manifest.shards)
    lines = [f"{dataset.pinned}: all {shards} shards and their index are whole."]
    rows = [", ".join(f"{name} ({split})" for name, split in leak.items()) for leak in leaks]
    lines += listed("Recordings in more than one split", rows) or ["No recording is in more than one split."]
    result = {"dataset": dataset.url, "version": dataset.version, "shards": shards, "overlaps": leaks}
    emit(result, lines, as_json=arguments.json)


def _select(argv: list[str]) -> None:
    arguments = parse(SelectArguments, argv, "data select")
    if not arguments.datasets:
        raise UserError("Name a dataset to select from: frameloom data select DATASET... -o NEW.")
    from ..datasets.ingest.selection import Conditions, select

    conditions = Conditions(arguments.match, arguments.label, arguments.caption, arguments.min_motion)
    dataset = select(arguments.datasets, arguments.output, conditions)
    emit(vars(facts(dataset)), describe(dataset), as_json=arguments.json)
